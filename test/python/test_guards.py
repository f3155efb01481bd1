"""After a change to what forward reads, or around the call, a step follows eager or refuses."""

import sys
from collections import OrderedDict

import pytest
import torch
from torch import nn
from torch.optim import SGD
from torch.optim.optimizer import register_optimizer_step_post_hook

import berth
from berth._lowering.trace import Tracing
from support import Formula

WEIGHT = 1.0
X = torch.ones(2, 3)


class Net(nn.Module):
    temperature = 1.0

    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(3, 3)
        self.calls, self.losses, self.epoch = 0, [], 0

    def forward(self, x):
        self.calls += 1
        loss = WEIGHT * self.layer(x).square().mean() / self.temperature
        self.losses.append(loss.detach())
        return loss


@pytest.fixture(scope="module")
def compiled():
    model = Net()
    optimizer = SGD(model.parameters(), lr=0.1)
    return model, optimizer, berth.compile(model, (X,), optimizer=optimizer)


def assert_follows_eager(model, step):
    expected = model.layer(X).square().mean().item()
    assert step(X).item() == pytest.approx(expected, rel=1e-5)


def test_a_count_and_a_log_go_on_as_in_eager_without_tracing_again(compiled, monkeypatch):
    model, _, step = compiled
    calls, logged = model.calls, len(model.losses)
    monkeypatch.delattr(Tracing, "__call__")
    losses = []
    for run in (step, step, model, step):
        model.epoch += 1
        losses.append(run(X).item())
    assert model.calls == calls + 4
    assert [loss.item() for loss in model.losses[logged:]] == losses


@pytest.mark.parametrize(
    "owner, name, value, message",
    [
        (lambda m, _: sys.modules[__name__], "WEIGHT", 0.1, r"py:\d+: 'WEIGHT' changed from 1\.0"),
        (lambda m, _: Net, "temperature", 2, r"py:\d+: 'Net\.temperature' changed"),
        (lambda m, _: m, "temperature", 2, "'temperature' changed"),
        (lambda m, _: m.layer, "forward", torch.sin, r"'layer\.forward' changed"),
        (lambda m, _: nn.Linear, "forward", lambda m, x: x + m.bias, r"'Linear\.forward' changed"),
        (lambda m, _: nn.functional, "linear", lambda x, w, b: x + b, "linear' changed"),
        (lambda _, o: o, "step", lambda: None, r"py:\d+: optimizer\.step is wrapped"),
    ],
)
def test_a_change_is_refused_until_it_is_undone(compiled, monkeypatch, owner, name, value, message):
    model, optimizer, step = compiled
    with monkeypatch.context() as patch:
        patch.setattr(owner(model, optimizer), name, value)
        with pytest.raises(berth.BerthError, match=message):
            step(X)
    assert_follows_eager(model, step)


@pytest.mark.parametrize(
    "register",
    [
        lambda m: m.layer.register_forward_hook(lambda _, x, y: -y),
        lambda m: m.layer.register_full_backward_pre_hook(lambda _, g: (-g[0],)),
        lambda m: nn.modules.module.register_module_forward_hook(lambda _, x, y: -y),
        lambda m: register_optimizer_step_post_hook(lambda *_: None),
    ],
)
def test_a_later_hook_is_refused_until_it_is_removed(compiled, register):
    model, _, step = compiled
    with register(model), pytest.raises(berth.BerthError, match="hooks"):
        step(X)
    assert_follows_eager(model, step)


@pytest.mark.parametrize(
    "change",
    [
        lambda m: m.terms.move_to_end("a"),
        lambda m: m.later.insert(0, m.first.pop()),
        lambda m: m.none.update(a=2.0),
        lambda m: (delattr(m, "unused"), setattr(m, "gain", 3.0)),
    ],
)
def test_a_change_that_keeps_a_version_or_a_size(change):
    def loss(self, x):
        for factor in (*self.terms.values(), *self.first, 0.5, *self.later, *self.none.values()):
            x = (x * factor + self.w).sin()
        return x.sum() * getattr(self, "gain", 1.0)

    model = Formula(loss, w=torch.ones(3))
    model.terms, model.none, model.unused = OrderedDict(a=2.0, b=3.0), {}, None
    model.first, model.later = [4.0, 5.0], [6.0]
    step = berth.compile(model, (X,))
    step(X)
    change(model)
    with pytest.raises(berth.BerthError, match="changed"):
        step(X)


def test_a_change_that_makes_no_difference_is_accepted(compiled, monkeypatch):
    model, optimizer, step = compiled
    monkeypatch.setattr(model, "temperature", 1.0)
    torch.optim.lr_scheduler.StepLR(optimizer, 10)
    with model.layer.register_forward_hook(lambda *_: None):
        assert_follows_eager(model, step)


@pytest.mark.parametrize(
    "context, message",
    [
        (torch.no_grad, "cannot run under no_grad"),
        (torch.inference_mode, "cannot run under no_grad"),
        (lambda: torch.autocast("cpu"), "'autocast' changed"),
    ],
)
def test_a_mode_around_the_call_is_refused(compiled, context, message):
    with context(), pytest.raises(berth.BerthError, match=message):
        compiled[2](X)


def test_a_parameter_that_only_the_optimizer_holds():
    used, unused = nn.Parameter(torch.ones(3)), nn.Parameter(torch.ones(1))
    model = Formula(lambda m, x: (x * used * m.w).sum(), w=torch.ones(3))
    step = berth.compile(model, (X,), optimizer=SGD([model.w, used, unused], lr=0.25))
    step(X)
    assert used.tolist() == [0.5] * 3
    unused.grad = torch.ones(1)
    with pytest.raises(berth.BerthError, match="has a gradient, but is not the model's"):
        step(X)


def test_a_cache_of_a_buffer_holds_until_that_changes():
    def loss(m):
        m.angles = m.rates.cos() if m.angles is None else m.angles
        return (m.w * m.angles).sum()

    model = Formula(loss, w=torch.ones(3), angles=None)
    model.rates = nn.Buffer(torch.ones(3))
    step = berth.compile(model, ())
    model.rates.zero_()
    assert step() == model() == step() == 3
    model.load_state_dict(model.state_dict())
    assert step() == 3
    model.rates += 1
    with pytest.raises(berth.BerthError, match="first computed from 'rates', which changed"):
        step()
