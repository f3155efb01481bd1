"""Random models in the IR, each built once and run at several sizes, against eager.

Each runs with no budget, at `min`, and just above that, where pieces may stretch. It runs on the
CPU and in the CUDA simulator, with dead memory poisoned. `--bounded 1000:2000` chooses other seeds.
A failure is cut down before it is shown.
"""

import ctypes
import random
from contextlib import closing
from dataclasses import dataclass, replace

import pytest
import torch

from berth import BerthError, _driver
from berth._matching import mismatches
from berth._runtime.header import C, load
from bounded_ops import Draft, generate
from bounded_programs import Call, Program, Symbol
from random_programs import shrink
from test_random_programs import kind_of


def pytest_generate_tests(metafunc):
    if "number" in metafunc.fixturenames:
        bounds = metafunc.config.getoption("--bounded").split(":")
        metafunc.parametrize("number", range(*map(int, bounds)))


class Model:
    """A `berth_model` that owns all its tensors."""

    def __init__(self, library):
        self.api = load(library)
        self.api.model_program.restype = ctypes.c_void_p
        self.program, self.model = self.api.model_program(), ctypes.c_void_p()
        self._check(self.api.berth_model_create(self.program, None, ctypes.byref(self.model)))

    def close(self):
        self.api.berth_model_destroy(self.model)

    def has(self, name):
        return bool(self.api.berth_program_find_tensor(self.program, name.encode()))

    def call(self, verb, *arguments):
        arguments = (x.encode() if isinstance(x, str) else x for x in arguments)
        self._check(getattr(self.api, f"berth_model_{verb}")(self.model, *arguments))

    def write(self, name, tensor):
        self.call("write", name, tensor.data_ptr(), tensor.nbytes)

    def read(self, name, shape):
        tensor = torch.empty(shape)
        self.call("read", name, tensor.data_ptr(), tensor.nbytes)
        return tensor

    def _check(self, status):
        if status != C.BERTH_OK:
            raise BerthError(self.api.berth_last_error().decode())


@dataclass(frozen=True)
class Training:
    mode: str = "gradients"  # Or "update", in which the momentum holds them, or "split".
    budget: str | None = None
    threads: int = 1
    target: str = "cpu"

    @classmethod
    def drawn(cls, seed):
        draw = random.Random(f"training {seed}")
        return cls(draw.choice(["gradients", "update", "split"]), threads=draw.randint(1, 3))

    def build(self, program):
        optimizer = "momentum" if self.mode == "update" else "none"
        options = _driver.Options(optimizer, self.budget, self.target, self.threads, None)
        ir = program.ir("split" if self.mode == "split" else "train")
        if self.budget == "snug":
            least = _driver.plan(ir, replace(options, budget="min")).total_bytes
            options = replace(options, budget=least * 11 // 10)
        return Model(_driver.build(ir, options)[0])

    def run(self, model, program, call):
        """The loss and the gradients. What Berth has drawn is left in `call`."""
        for symbol in program.symbols:
            model.call("set_size", symbol.name, call(symbol))
            model.write(f"f.of_{symbol.name}", torch.zeros(call(symbol)))
        for node in program.with_role("input", "trainable", "frozen"):
            model.write("f." * (node.role == "input") + node.name, call.make(node))
        model.call("reset", C.BERTH_ROLE_GRADIENT | C.BERTH_ROLE_OPTIMIZER)

        loss, drawn = f"f.{next(reversed(program.nodes))}", program.with_role("drawn")
        model.call("run", "f.forward" if self.mode == "split" else "f")
        call.drawn = {x.name: model.read(f"f.{x.name}", call(x.shape)) for x in drawn}
        if self.mode == "split":
            model.write(f"{loss}.grad", torch.ones(()))
            model.call("run", "f.backward")

        gradients = {}
        for weight in program.with_role("trainable"):
            name = weight.name + (".momentum_buffer" if self.mode == "update" else ".grad")
            found = model.read(name, call(weight.shape)) if model.has(name) else None
            gradients[f"{weight.name}.grad"] = (
                torch.zeros(call(weight.shape)) if found is None else found
            )
        return {"loss": model.read(loss, ())}, gradients


def calls_of(program):
    """All sizes at their lowest, all at their bounds, and others between."""
    draw = random.Random(0)
    choices = [
        min,
        max,
        draw.choice,
        draw.choice,
        draw.choice,
        lambda sizes: sizes[draw.random() < 0.5],
    ]
    for seed, choose in enumerate(choices):
        yield Call({x: choose(range(x.lowest, x.highest + 1)) for x in program.symbols}, seed)


def fault_in(program, training):
    if not program.with_role("trainable"):
        return None
    try:
        with closing(training.build(program)) as model:
            results = [(call, training.run(model, program, call)) for call in calls_of(program)]
    except BerthError as error:
        return f"raised: {error}"
    for call, actual in results:
        references = (program.run(call, dtype) for dtype in (torch.float32, torch.float64))
        if found := [
            x for each in zip(actual, *references, strict=True) for x in mismatches(*each)
        ]:
            return f"wrong at {call.sizes}: " + "; ".join(map(str, found))
    return None


def assert_matches_eager(program, training):
    if not (fault := fault_in(program, training)):
        return
    program = shrink(program, lambda x: kind_of(fault_in(x, training) or "") == kind_of(fault))
    pytest.fail(f"{fault_in(program, training)}\n{training}\n{program.ir()}", pytrace=False)


@pytest.mark.parametrize("budget", [None, "min", "snug"])
def test_a_random_program_matches_eager_at_every_size(number, budget, target, monkeypatch):
    monkeypatch.setenv("BERTH_POISON_ARENA", "1")
    training = replace(Training.drawn(number), budget=budget, target=target)
    assert_matches_eager(generate(number), training)


def test_a_fault_at_only_some_sizes_is_found_and_cut_down():
    draft, length = Draft(0), Symbol("length", 1, 8)
    x = draft.binary("mul", draft.input((length,)), draft.add((), role="trainable"))
    # Eager is told to divide by the bound.
    mean = draft.op("mean {0} over [0] : {types}", lambda _, x: x.sum() / 8, (), x)
    draft.unary("sin", draft.unary("tanh", mean))
    with pytest.raises(pytest.fail.Exception, match=r"^wrong at \{length: 1\}") as failure:
        assert_matches_eager(Program(draft.nodes), Training())
    assert "graph.tanh" not in str(failure.value)
