"""Random models, trained in random ways at random budgets, against eager.

Each runs on the CPU and in the CUDA simulator, with dead memory poisoned.
`--programs 1000:2000` chooses other seeds, and `--varying` those of programs whose sizes vary.
A failure is cut down before it is shown.
"""

import itertools
import math
import random
import re
import tempfile
from collections import defaultdict
from dataclasses import dataclass, replace

import pytest
import torch

import berth
from berth._matching import differences, mismatches
from random_drafts import generate, generate_varying
from random_programs import Leaf, Line, Model, Program, shrink


def pytest_generate_tests(metafunc):
    for name, option in ("number", "--programs"), ("varying", "--varying"):
        if name in metafunc.fixturenames:
            bounds = metafunc.config.getoption(option).split(":")
            metafunc.parametrize(name, range(*map(int, bounds)))


@dataclass(frozen=True)
class Training:
    mode: str = "gradients"
    budget: str | float | None = None  # A number is a share of the way from "min" to none.
    threads: int = 1
    target: str = "cpu"
    offloads: bool = False

    @classmethod
    def drawn(cls, seed):
        draw = random.Random(f"training {seed}")
        return cls(
            draw.choice(["gradients", "gradients", "update", "update", "clipped", "function"]),
            draw.choice([None, "min", "min", round(draw.random(), 2)]),
            draw.choice([1, 2, 3]),
            offloads=draw.random() < 0.5,
        )

    def optimizer_of(self, model):
        """The momentum holds the gradient. The rate is large, so that an early update shows."""
        if self.mode in ("update", "clipped"):
            trained = [p for p in model.parameters() if p.requires_grad]
            return torch.optim.SGD(trained, lr=1, momentum=0.9)
        return None

    def in_eager(self, program, dtype, masks):
        model = Model(program, dtype)
        model.load_state_dict(masks, strict=False)
        optimizer = self.optimizer_of(model)
        with torch.autocast("cpu", enabled=program.bf16 == "products"):
            loss = model(**model.inputs)
        loss.backward()
        if self.mode == "clipped":
            torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        if optimizer:
            optimizer.step()
        return results_of(model, optimizer, loss)

    def in_berth(self, program):
        model = Model(program, program.dtype)
        inputs, optimizer = model.inputs, self.optimizer_of(model)
        largest = Model(replace(program, sizes={}), program.dtype).inputs
        options = {
            "dynamic": bool(program.sizes),
            "threads": self.threads,
            "precision": "bf16" if program.bf16 == "products" else None,
        }
        if self.mode == "function":
            budget = None if self.budget is None else "min"
            loss = berth.function(model, largest, budget=budget, **options)(**inputs)
            loss.backward()
            return results_of(model, None, loss)
        clip_norm = 0.5 if self.mode == "clipped" else None
        options |= {"optimizer": optimizer, "clip_norm": clip_norm}
        if self.offloads:
            to_host = self.target == "cuda" and self.threads > 1
            options["offload"] = "host" if to_host else tempfile.gettempdir()
        budget = self.budget
        if isinstance(budget, float):
            least, most = (
                berth.plan(model, largest, budget=each, target=self.target, **options).total_bytes
                for each in ("min", None)
            )
            budget = round(least + budget * (most - least))
        step = berth.compile(model, largest, budget=budget, **options)
        assert not isinstance(budget, int) or step.memory.total_bytes <= budget
        return results_of(model, optimizer, step(**inputs))


def results_of(model, optimizer, loss):
    """In groups, since each group's norm sets an allowance."""
    gradients = {}
    for name, weight in model.named_parameters():
        found = optimizer.state[weight].get("momentum_buffer") if optimizer else weight.grad
        if found is not None and found.numel():
            gradients[f"{name}.grad"] = found
    return {"loss": loss.detach()}, gradients, model.state_dict()


def references_of(program, training, masks=None):
    """Eager's results in f32 and f64, or None if they are no standard to hold another to."""
    try:
        eager, exact = (
            training.in_eager(program, t, masks or {}) for t in (program.dtype, torch.float64)
        )
    except (AttributeError, RuntimeError, ValueError):  # Such as when no loss has a gradient.
        return None
    if not exact[1]:
        return None
    rounded, true = (torch.cat([x.flatten() for x in each[1].values()]) for each in (eager, exact))
    limit = 0.03 if program.bf16 else 1e-5
    return (eager, exact) if (rounded - true).norm() < limit * true.norm() < torch.inf else None


def typical_errors(program, training):
    """Eager's, by name. In bf16 its error in one run of a small tensor is much a matter of luck."""
    runs = (references_of(replace(program, jitter=seed), training) for seed in range(1, 9))
    errors = defaultdict(list)
    for eager, exact in filter(None, runs):
        for group in zip(eager, eager, exact, strict=True):
            for each in differences(*group):
                errors[each.name].append(each.error)
    return {name: math.hypot(*each) / math.sqrt(len(each)) for name, each in errors.items()}


def fault_in(program, training):
    if not references_of(program, training):
        return None
    try:
        actual = training.in_berth(program)
    except Exception as error:
        # A slice such as `3:7` is cut short in eager, but narrows the sizes that a plan serves.
        if "but as it was traced the model needs" in str(error):
            return None
        return f"raised: {type(error).__name__}: {error}"
    masks = {name: x for name, x in actual[2].items() if x.dtype == torch.bool}
    if not (references := references_of(program, training, masks)):
        return None
    found = [x for group in zip(actual, *references, strict=True) for x in mismatches(*group)]
    if found and program.bf16:
        typical = typical_errors(program, training)
        found = [x for x in found if x.given_eager_error(typical.get(x.name, 0)).share > 1]
    return "wrong: " + "; ".join(map(str, found)) if found else None


def kind_of(fault):
    """What shrinking must keep: the words of an error, without its places and sizes."""
    if fault.startswith("wrong"):
        return "wrong"
    return re.findall(r"(?<= )[a-z]+(?= |$)", fault)[:16]


def assert_matches_eager(program, training):
    if not (fault := fault_in(program, training)):
        return

    def fails_alike(program, training):
        return kind_of(fault_in(program, training) or "") == kind_of(fault)

    for change in ({"mode": "gradients"}, {"offloads": False}, {"budget": None}):
        simpler = replace(training, **change)
        training = simpler if simpler != training and fails_alike(program, simpler) else training
    program = shrink(program, lambda smaller: fails_alike(smaller, training))
    pytest.fail(f"{fault_in(program, training)}\n{training}\n{program}", pytrace=False)


def bf16_of(number):
    return (None, None, "tensors", None, "tensors", "products")[number % 6]


@pytest.mark.cuda
def test_a_random_program_matches_eager(number, request, monkeypatch):
    monkeypatch.setenv("BERTH_POISON_ARENA", "1")
    training = Training.drawn(number)
    programs = (generate(100 * number + attempt, bf16_of(number)) for attempt in itertools.count())
    program = next(x for x in programs if references_of(x, training))
    assert_matches_eager(program, training)
    request.getfixturevalue("cuda")
    assert_matches_eager(program, replace(training, target="cuda"))


def test_a_random_program_matches_eager_at_smaller_sizes(varying, target, monkeypatch):
    monkeypatch.setenv("BERTH_POISON_ARENA", "1")
    training = replace(Training.drawn(varying), target=target)
    drawn = (generate_varying(100 * varying + x, bf16_of(varying)) for x in itertools.count())
    for program in next(calls for calls in drawn if references_of(calls[0], training)):
        assert_matches_eager(program, training)


def test_a_failure_is_cut_down_to_its_cause():
    # Its gradient is doubled, but only when it is traced.
    planted = "v1 + (v1 - v1.detach()) * torch.compiler.is_exporting()"
    texts = "w0.tanh()", "v0 * w1", planted, "v2.sin()"
    program = Program(
        0,
        {"w0": Leaf("trained", (3,)), "w1": Leaf("input", (3,))},
        tuple(Line(f"v{i}", text, (3,)) for i, text in enumerate(texts)),
        ("v0.sum()", "v2.sum()", "v3.mean()"),
    )
    with pytest.raises(pytest.fail.Exception, match=r"^wrong: v1\.grad") as failure:
        assert_matches_eager(program, Training())
    assert str(failure.value).count(" = ") == 3
