"""Steps with a torch.optim optimizer, whose state stays PyTorch's own."""

import copy
import signal
from functools import partial

import pytest
import torch
from torch import nn
from torch.optim import SGD, Adam, AdamW

import berth
from support import Classifier, Formula, assert_match, references

OPTIMIZERS = {
    "sgd": partial(SGD, lr=0.1, weight_decay=0.05),
    "momentum": partial(SGD, lr=0.1, momentum=0.8, dampening=0.3, weight_decay=0.05),
    "nesterov": partial(SGD, lr=0.1, momentum=0.8, nesterov=True),
    "adam": partial(Adam, lr=0.02, betas=(0.8, 0.9), eps=1e-3, weight_decay=0.05),
    "adamw": partial(AdamW, lr=0.02, eps=1e-3, weight_decay=0.3),
}


class Run:
    """A model, an optimizer with two groups, and a schedule."""

    def __init__(self, model, name, **second_group):
        self.model = model
        rest = [p for key, p in model.named_parameters() if not key.startswith("head")]
        head = {"params": model.head.parameters(), "lr": 0.05, "weight_decay": 0.0}
        self.optimizer = OPTIMIZERS[name]([{"params": rest}, head | second_group])
        self.schedule = torch.optim.lr_scheduler.ExponentialLR(self.optimizer, 0.7)

    def compile(self):
        return berth.compile(self.model, Classifier.batch(), optimizer=self.optimizer)

    def eager_step(self, *batch):
        self.model(*batch).backward()
        self.optimizer.step()
        self.optimizer.zero_grad()

    def tensors(self):
        state = self.optimizer.state_dict()["state"]
        slots = {f"{i}.{key}": x for i in state for key, x in state[i].items()}
        return copy.deepcopy(self.model.state_dict() | slots)


def assert_follows_eager(name, uses_berth, **second_group):
    model = Classifier()
    ours, *theirs = (Run(each, name, **second_group) for each in (model, *references(model)))
    step = ours.compile()
    for compiled in uses_berth:
        batch = Classifier.batch()
        (step if compiled else ours.eager_step)(*batch)
        for run in theirs:
            run.eager_step(*batch)
        for run in (ours, *theirs):
            run.schedule.step()
    assert_match(*(run.tensors() for run in (ours, *theirs)))
    assert all(parameter.grad is None for parameter in model.parameters())


@pytest.mark.filterwarnings("error:Detected call of `lr_scheduler")
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_weights_buffers_and_state_follow_eager(name):
    assert_follows_eager(name, [True] * 5)


def test_adamw_follows_eager_on_each_target(target):
    assert_follows_eager("adamw", [True] * 3)


@pytest.mark.parametrize("name", ["momentum", "adamw"])
def test_eager_steps_can_be_mixed_in(name):
    assert_follows_eager(name, [False, True, True, False, True])


def test_a_group_without_momentum_ignores_dampening():
    assert_follows_eager("momentum", [True] * 3, momentum=0.0)


def test_a_zero_gradient_decays_but_an_unreached_parameter_does_not():
    weights = {name: torch.ones(3) for name in ("zero", "unreached", "not_held")}
    model = Formula(lambda m, x: (m.zero * x + m.not_held).sum(), **weights)
    optimizer = AdamW([model.zero, model.unreached], lr=0.5, weight_decay=0.5)
    berth.compile(model, (torch.zeros(3),), optimizer=optimizer)(torch.zeros(3))
    assert model.zero.tolist() == [0.75] * 3
    assert model.unreached.tolist() == model.not_held.tolist() == [1.0] * 3
    assert model.unreached not in optimizer.state


def test_a_loaded_checkpoint_resumes_with_the_same_bits():
    run = Run(Classifier(), "adamw")
    step, batch = run.compile(), Classifier.batch()
    step(*batch)
    checkpoint = copy.deepcopy((run.model.state_dict(), run.optimizer.state_dict()))
    step(*batch)
    expected = run.tensors()

    run.model.load_state_dict(checkpoint[0])
    run.optimizer.load_state_dict(checkpoint[1])
    step(*batch)
    torch.testing.assert_close(run.tensors(), expected, rtol=0, atol=0)


@pytest.mark.parametrize("position, bad", [(0, 11), (0, -1), (1, 3)])
def test_an_index_out_of_range_changes_nothing(target, position, bad):
    run = Run(Classifier(), "adamw")
    step, good = run.compile(), Classifier.batch()
    batch = copy.deepcopy(good)
    batch[position][2] = bad
    for _ in ("with no optimizer state yet", "with some"):
        before = run.tensors()
        with pytest.raises(berth.BerthError, match=r"support\.py:\d+") as error:
            step(*batch)
        assert f" {bad}" in str(error.value)
        torch.testing.assert_close(run.tensors(), before, rtol=0, atol=0)
        step(*good)


@pytest.mark.parametrize(
    "make, message",
    [
        (torch.optim.RMSprop, "not RMSprop"),
        (partial(AdamW, amsgrad=True), "no amsgrad=True"),
        (partial(SGD, maximize=True), "no maximize=True"),
    ],
)
def test_other_optimizers_point_to_grad_mode(make, message):
    model = Classifier()
    with pytest.raises(berth.BerthError, match=rf"{message}.*\.grad"):
        berth.compile(model, Classifier.batch(), optimizer=make(model.parameters()))


def test_changes_to_the_optimizer_that_need_another_program_are_refused():
    run = Run(Classifier(), "sgd")
    step, batch = run.compile(), Classifier.batch()
    run.optimizer.param_groups[0]["momentum"] = 0.9
    with pytest.raises(berth.BerthError, match="changed from sgd to momentum"):
        step(*batch)
    run.optimizer.param_groups[0]["momentum"] = 0
    run.model.head.bias = torch.nn.Parameter(torch.zeros(3))
    with pytest.raises(berth.BerthError, match="parameters that the optimizer holds changed"):
        step(*batch)


def test_an_interrupt_waits_for_the_end_of_the_step(monkeypatch):
    run = Run(Classifier(), "adamw")
    step = run.compile()
    execute = step._instance._execute

    def interrupted(entry):
        execute(entry)
        signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(step._instance, "_execute", interrupted)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            step(*Classifier.batch())
    finally:
        signal.signal(signal.SIGINT, previous)
    assert run.optimizer.state[run.model.head.bias]["step"] == 1


def test_an_interrupt_in_forward_leaves_all_as_it_was(monkeypatch):
    layers = nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout(), nn.Flatten(0), nn.Linear(12, 1)
    model, x = nn.Sequential(*layers), torch.randn(3, 4)
    optimizer = AdamW(model.parameters())
    step = berth.compile(model, (x,), optimizer=optimizer)
    step(x)
    before = copy.deepcopy([model.state_dict(), optimizer.state_dict(), torch.get_rng_state()])
    execute = step._instance._execute

    def interrupted(entry):
        signal.raise_signal(signal.SIGINT)
        execute(entry)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with monkeypatch.context() as patch:
            patch.setattr(step._instance, "_execute", interrupted)
            with pytest.raises(KeyboardInterrupt):
                step(x)
    finally:
        signal.signal(signal.SIGINT, previous)
    after = [model.state_dict(), optimizer.state_dict(), torch.get_rng_state()]
    torch.testing.assert_close(after, before, rtol=0, atol=0)
    step(x)
    assert model[1].num_batches_tracked == 2


def test_a_schedule_may_move_momentum_and_tensor_rates():
    runs = []
    for model in (first := Classifier(), *references(first)):
        optimizer = AdamW(model.parameters(), lr=torch.tensor(0.01), eps=1e-3)
        runs.append((model, optimizer, torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.05, 6)))
    step = berth.compile(first, Classifier.batch(), optimizer=runs[0][1])
    for _ in range(5):
        batch = Classifier.batch()
        step(*batch)
        for model, optimizer, _schedule in runs[1:]:
            model(*batch).backward()
            optimizer.step()
            optimizer.zero_grad()
        for *_, schedule in runs:
            schedule.step()
    assert_match(*(model.state_dict() for model, *_ in runs))


def test_export_keeps_the_groups(tmp_path):
    run = Run(Classifier(), "adamw")
    berth.export(run.model, Classifier.batch(), tmp_path, optimizer=run.optimizer)
    grouped = [x for x in (tmp_path / "model.mlir").read_text().splitlines() if "group = 1" in x]
    assert [line.split('"')[1] for line in grouped] == ["head.weight", "head.bias"]


def test_uneven_step_counts_in_a_group_are_refused():
    run = Run(Classifier(), "adamw")
    step, batch = run.compile(), Classifier.batch()
    step(*batch)
    run.optimizer.state[run.model.head.bias]["step"] += 1
    with pytest.raises(berth.BerthError, match=r"more steps for 'head\.bias' than for"):
        step(*batch)
