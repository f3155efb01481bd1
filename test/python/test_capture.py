"""What a model's Python means in eager, it means in a step: gradient modes, hooks, Functions."""

import copy
import inspect

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils.checkpoint import checkpoint

import berth
from berth._lowering import Imported, ops
from berth._shapes import Signatures
from berth._state.model import ModelState
from model_prelude import Product, Scaled
from support import (
    Formula,
    assert_step_matches_eager,
    call,
    gradients,
    llama,
    token_batch,
    with_lora,
)


class Everything(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(6, 6) for _ in range(5))
        self.gain = nn.Parameter(torch.randn(6))
        self.by_name = {"gain": self.gain}
        self.mean = nn.Buffer(torch.zeros(6))
        self.seen = nn.Buffer(torch.zeros(6))

    def forward(self, x):
        h = self.layers[0](x)
        with torch.no_grad():
            self.largest = h.to(x.dtype).amax()
        with torch.inference_mode():
            teacher = self.layers[1](h)
        self.mean = 0.9 * self.mean + 0.1 * h.detach().mean(0)
        h = Scaled.apply(h - self.mean, 0.5) * teacher.clone()
        h.register_hook(lambda gradient: gradient.clamp(-0.01, 0.01))
        h = Product.apply(self.layers[2](h), self.by_name["gain"])
        h.register_hook(self.note)
        h = checkpoint(self.layers[3], h, use_reentrant=True).tanh()
        return checkpoint(self.layers[4], h, use_reentrant=False).square().mean()

    def note(self, gradient):
        self.seen += gradient.sum(0)


def test_modes_assignments_containers_hooks_and_functions(target):
    model, x = Everything(), torch.randn(4, 6)
    old_mean = model.mean
    step = assert_step_matches_eager(model, (x,))
    assert model.layers[1].weight.grad is None
    assert not old_mean.any()
    torch.testing.assert_close(model.largest, model.layers[0](x).amax())
    assert "It changes 2 buffers" in str(step.memory)


def test_they_hold_at_the_least_budget_and_in_evaluation():
    model, x = Everything(), torch.randn(64, 6)
    assert berth.check(model, (x,), budget="min")

    def loss(m, x):
        m.mean = 0.5 * m.mean + 0.5 * x.mean(0) if m.training else m.mean
        return (m.w * (x - m.mean)).square().mean()

    model = Formula(loss, w=torch.ones(6))
    model.mean = nn.Buffer(torch.zeros(6))
    eager, step = copy.deepcopy(model), berth.compile(model, (x,), evaluate=True)
    for _ in range(3):
        step(x + 3)
        eager(x + 3)
    torch.testing.assert_close(step.evaluate(x + 3), eager.eval()(x + 3))


def test_logging_accuracy_under_no_grad_cuts_no_gradient():
    def loss(m, input_ids, labels):
        logits = m.net(input_ids).logits
        with torch.no_grad():
            m.accuracy = (logits.to(logits.dtype).argmax(-1) == labels).float().mean()
        return F.cross_entropy(logits.flatten(0, 1), labels.flatten())

    model = Formula(loss, net=with_lora(llama()))
    assert_step_matches_eager(model, token_batch())
    assert len(gradients(model)) == 8


@pytest.mark.parametrize("reentrant", [True, False])
def test_a_checkpointed_llama(reentrant):
    model = llama()
    model.gradient_checkpointing_enable({"use_reentrant": reentrant})
    assert_step_matches_eager(model, token_batch())
    imported = Imported(ModelState(model), Signatures(token_batch())).add_training()
    assert imported.ir({}).count("graph.exact") <= 1  # That of the rotary angles.


def test_loha_runs_its_own_backward():
    from peft import LoHaConfig, get_peft_model

    config = LoHaConfig(r=2, target_modules=["q_proj", "v_proj"], init_weights=False)
    assert_step_matches_eager(get_peft_model(llama(), config), token_batch())


@pytest.mark.parametrize("reentrant", [True, False])
def test_checkpointing_repeats_a_dropout_mask(reentrant):
    def loss(m, x):
        m.kept = checkpoint(F.dropout, m.w * x, use_reentrant=reentrant)
        return m.kept.sum()

    model = Formula(loss, w=torch.ones(200))
    berth.compile(model, (torch.ones(200),))(torch.ones(200))
    assert 50 < model.kept.count_nonzero() < 150
    assert torch.equal(model.w.grad, model.kept)


def test_a_function_gets_its_own_backward_under_autograd():
    x = torch.ones(2, requires_grad=True)
    berth.function(Formula(lambda _, x: Scaled.apply(x, 3)), (x,))(x).sum().backward()
    assert x.grad.tolist() == [-3, -3]


def test_a_zero_gradient_decays_and_none_does_not():
    def loss(m):
        return (m.used + 0 * m.times_zero + m.signed.sign() + m.detached.detach()).sum()

    model = Formula(
        loss, **{n: torch.ones(2) for n in ("used", "times_zero", "signed", "detached")}
    )
    berth.compile(model, (), optimizer=torch.optim.SGD(model.parameters(), 1, weight_decay=0.25))()
    assert [p[0].item() for p in model.parameters()] == [-0.25, 0.75, 0.75, 1]


@pytest.mark.parametrize(
    "drop",
    [
        lambda old, new: old.copy_(new),
        lambda old, new: old[0:].copy_(new),
        lambda old, new: old.zero_() + new,
        lambda old, new: torch.cat([new, old[:0]]),
        lambda old, new: old.slice_scatter(new),
    ],
)
def test_what_is_overwritten_or_left_out_gets_a_gradient_of_zeros(drop):
    model = Formula(lambda m: drop(2 * m.old, m.new).sum(), old=torch.ones(2), new=torch.ones(2))
    berth.compile(model, ())()
    assert [p.grad.tolist() for p in model.parameters()] == [[0, 0], [1, 1]]


def test_hooks_that_transformers_installs_late_are_no_change():
    model, batch = llama(), token_batch() | {"output_hidden_states": True}
    eager, step = copy.deepcopy(model), berth.compile(model, batch)
    for run in (step, model, step):
        torch.testing.assert_close(call(run, batch), call(eager, batch))


class Auxiliary(nn.Linear):
    def __init__(self):
        super().__init__(4, 4)
        self.terms = terms = []
        self.register_forward_hook(lambda *arguments: terms.append(arguments[2].square().mean()))
        self.ramp = None


def test_tracing_leaves_no_copies_and_no_fake_tensors():
    def loss(m, x):
        if m.layer.ramp is None:
            m.layer.ramp = torch.arange(4.0)
        total = (m.layer(x) * m.layer.ramp).mean() + sum(m.layer.terms)
        m.layer.terms.clear()
        return total

    model, x = Formula(loss, layer=Auxiliary()), torch.randn(6, 4)
    terms, random_state = model.layer.terms, torch.get_rng_state()
    step = berth.compile(model, (x,), shapes=[(x[:3],)], evaluate=True)
    assert model.layer.terms is terms and not isinstance(model.layer.ramp, FakeTensor)
    assert torch.equal(random_state, torch.get_rng_state())
    losses = [run(x[:3]) for run in (step, step.evaluate, model, step)]
    torch.testing.assert_close(losses, [losses[2]] * 4)


def test_reports_use_the_models_own_names():
    memory = berth.plan(with_lora(llama()), token_batch())
    assert "slice(" not in str(memory)
    assert "matmul" in memory.why("layers.0.mlp")


def test_a_stray_gradient_is_caught_by_every_compile(monkeypatch):
    model = Formula(lambda m: (m.a.detach() + m.b).sum(), a=torch.ones(2), b=torch.ones(2))
    monkeypatch.setattr(ops, "detach", lambda x: x)
    with pytest.raises(berth.BerthError, match="Berth gives 'a' a gradient, and eager does not"):
        berth.plan(model, ())


def penalty(m, x):
    x = x.clone().requires_grad_()
    return torch.autograd.grad((m.w * x).sin().sum(), x, create_graph=True)[0].sum()  # here


def reseeds(m, x):
    torch.manual_seed(1)
    return (m.w * torch.rand(3)).sum()  # here


def draws_in_python(m, x):
    import random

    return m.w.sum() * random.random()  # here


def draws_in_numpy(m, x):
    import numpy as np

    return m.w.sum() * np.random.default_rng().random()  # here


def warms_up(m, x):
    m.calls += 1  # here
    return m.w.sum() * min(m.calls / 1000, 1)


def switches_late(m, x):
    m.calls += 1  # here
    return m.w.sum() if m.calls < 1000 else -m.w.sum()


def carries(m, x):
    m.hidden = x + getattr(m, "hidden", 0)  # here
    return (m.w * m.hidden).sum()


@pytest.mark.parametrize(
    "function, cause",
    [
        (penalty, "no second derivatives"),
        (reseeds, "seeds PyTorch's random generator"),
        (draws_in_python, "random numbers of Python or NumPy"),
        (draws_in_numpy, "random numbers of Python or NumPy"),
        (warms_up, "changes 'calls' and depends on it"),
        (switches_late, "changes 'calls' and depends on it"),
        (carries, "keeps a tensor in 'hidden' for its next call"),
    ],
)
def test_what_a_step_cannot_do_is_refused_at_its_line(function, cause):
    lines, first = inspect.getsourcelines(function)
    [line] = (first + n for n, text in enumerate(lines) if text.endswith("# here\n"))
    model = Formula(function, w=torch.ones(3), calls=0)
    with pytest.raises(berth.BerthError, match=rf"test_capture\.py:{line}\b.*{cause}"):
        berth.plan(model, (torch.ones(3),))
    assert model.calls == 0 and not hasattr(model, "hidden")


def test_a_step_that_trains_nothing_is_an_error():
    model = Formula(lambda m: m.w.detach().sum(), w=torch.ones(3))
    with pytest.raises(berth.BerthError, match="trains nothing"):
        berth.compile(model, ())
