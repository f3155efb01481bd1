"""Random models, trained in random ways at random budgets, against eager.

Each runs on the CPU and in the CUDA simulator, with dead memory poisoned.
`--programs 1000:2000` chooses other seeds. A failure is cut down before it is shown.
"""

import itertools
import random
import re
from dataclasses import dataclass, replace

import pytest
import torch

import berth
from berth import _importer
from berth._matching import mismatches
from random_drafts import generate
from random_programs import Leaf, Line, Model, Program, shrink


def pytest_generate_tests(metafunc):
    if "number" in metafunc.fixturenames:
        bounds = metafunc.config.getoption("--programs").split(":")
        metafunc.parametrize("number", range(*map(int, bounds)))


@dataclass(frozen=True)
class Training:
    mode: str = "gradients"
    budget: str | float | None = None  # A number is a share of the way from "min" to none.
    threads: int = 1
    target: str = "cpu"

    @classmethod
    def drawn(cls, seed):
        draw = random.Random(f"training {seed}")
        return cls(
            draw.choice(["gradients", "gradients", "update", "update", "clipped", "function"]),
            draw.choice([None, "min", "min", round(draw.random(), 2)]),
            draw.choice([1, 2, 3]),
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
        loss = model(**model.inputs)
        loss.backward()
        if self.mode == "clipped":
            torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        if optimizer:
            optimizer.step()
        return results_of(model, optimizer, loss)

    def in_berth(self, program):
        model = Model(program, torch.float32)
        inputs, optimizer = model.inputs, self.optimizer_of(model)
        if self.mode == "function":
            budget = None if self.budget is None else "min"
            loss = berth.function(model, inputs, budget=budget, threads=self.threads)(**inputs)
            loss.backward()
            return results_of(model, None, loss)
        clip_norm = 0.5 if self.mode == "clipped" else None
        options = {"optimizer": optimizer, "clip_norm": clip_norm, "threads": self.threads}
        budget = self.budget
        if isinstance(budget, float):
            least, most = (
                berth.plan(model, inputs, budget=each, target=self.target, **options).total_bytes
                for each in ("min", None)
            )
            budget = round(least + budget * (most - least))
        step = berth.compile(model, inputs, budget=budget, **options)
        assert not isinstance(budget, int) or step.memory.total_bytes <= budget
        return results_of(model, optimizer, step(**inputs))


def results_of(model, optimizer, loss):
    """In groups, since each group's norm sets an allowance. No gradient counts as one of zeros."""
    gradients = {}
    for name, weight in model.named_parameters():
        found = optimizer.state[weight].get("momentum_buffer") if optimizer else weight.grad
        gradients[f"{name}.grad"] = torch.zeros_like(weight) if found is None else found
    return {"loss": loss.detach()}, gradients, model.state_dict()


def references_of(program, training, masks=None):
    """Eager's results in f32 and f64, or None if they are no standard to hold another to."""
    try:
        eager, exact = (
            training.in_eager(program, t, masks or {}) for t in (torch.float32, torch.float64)
        )
    except (AttributeError, RuntimeError, ValueError):  # Such as when no loss has a gradient.
        return None
    rounded, true = (torch.cat([x.flatten() for x in each[1].values()]) for each in (eager, exact))
    return (eager, exact) if (rounded - true).norm() < 1e-5 * true.norm() < torch.inf else None


def fault_in(program, training):
    if not references_of(program, training):
        return None
    try:
        actual = training.in_berth(program)
    except Exception as error:
        return f"raised: {type(error).__name__}: {error}"
    masks = {name: x for name, x in actual[2].items() if x.dtype == torch.bool}
    if not (references := references_of(program, training, masks)):
        return None
    found = [x for group in zip(actual, *references, strict=True) for x in mismatches(*group)]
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

    for change in ({"mode": "gradients"}, {"budget": None}):
        simpler = replace(training, **change)
        training = simpler if simpler != training and fails_alike(program, simpler) else training
    program = shrink(program, lambda smaller: fails_alike(smaller, training))
    pytest.fail(f"{fault_in(program, training)}\n{training}\n{program}", pytrace=False)


def test_a_random_program_matches_eager(number, request, monkeypatch):
    monkeypatch.setenv("BERTH_POISON_ARENA", "1")
    training = Training.drawn(number)
    programs = (generate(100 * number + attempt) for attempt in itertools.count())
    program = next(x for x in programs if references_of(x, training))

    # Tracing takes as long as a build, and depends on neither the target nor the budget.
    capture, captured = _importer.capture, []

    def capture_once(state, signature, select):
        if state.model.program is not program or training.mode == "function":
            return capture(state, signature, select)
        captured[:] = captured or [capture(state, signature, select)]
        return captured[0]

    monkeypatch.setattr(_importer, "capture", capture_once)
    assert_matches_eager(program, training)
    request.getfixturevalue("simulator")
    assert_matches_eager(program, replace(training, target="cuda"))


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
