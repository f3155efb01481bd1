"""`berth.check`, on models that match and on ones that do not."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

import berth
from support import Classifier, Formula


def test_a_model_matches_and_is_left_as_it_was(target):
    model, batch = Classifier(), Classifier.batch()
    before, random_state = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    with torch.no_grad():
        comparison = berth.check(model, batch)

    assert comparison
    # The loss, five gradients and three buffers.
    assert str(comparison).startswith("All 9 tensors match")
    assert f"{comparison.worst}: the error is" in str(comparison)
    assert all(parameter.grad is None for parameter in model.parameters())
    assert all(torch.equal(x, before[name]) for name, x in model.state_dict().items())
    assert torch.equal(random_state, torch.get_rng_state())


def test_it_names_the_tensor_that_is_wrong_with_dropout_off():
    def loss(m, x):
        hidden = m.drop(m.norm(m.first(x)))
        # The value is the same when traced, but one gradient is doubled.
        gain = 2 * m.gain - m.gain.detach() if torch.compiler.is_exporting() else m.gain
        return (hidden * gain).tanh().sum()

    layers = {"first": nn.Linear(8, 8), "norm": nn.BatchNorm1d(8), "drop": nn.Dropout(0.5)}
    model = Formula(loss, gain=torch.randn(8), **layers)
    comparison = berth.check(model, (torch.randn(6, 8),))

    assert not comparison
    assert comparison.worst == "gain.grad"
    assert str(comparison).startswith("1 of 9 tensors do not match")
    assert "Dropout was off" in str(comparison)
    assert model.drop.training


@pytest.mark.parametrize(("shift", "matches"), [(2**-9, True), (2**-4, False)])
def test_a_bf16_loss_is_held_to_eager_s_usual_error_and_not_to_its_luck(shift, matches):
    def loss(m, x):
        # With these weights eager is exact. With others, it rounds each product by up to 2**-8.
        return (m.w * x).float().sum() + (shift if torch.compiler.is_exporting() else 0)

    model = Formula(loss, w=torch.ones(4)).bfloat16()
    comparison = berth.check(model, (torch.tensor([0.7, 0.9, -0.6, -0.8]).bfloat16(),))
    assert (bool(comparison), comparison.worst) == (matches, "loss")


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (lambda m, x: (m.w * x * torch.rand(4)).sum(), "draws random numbers even in eval mode"),
        (lambda m, x: (m.w * np.random.rand()).sum(), "random numbers of Python or NumPy"),
        (lambda m, x: (m.w @ x[:3]).sum(), "fails in eager PyTorch"),
        (lambda m, x: m.w * x, "must return a scalar loss"),
    ],
)
def test_what_cannot_be_compared_is_an_error(loss, message):
    with pytest.raises(berth.BerthError, match=message):
        berth.check(Formula(loss, w=torch.ones(4)), (torch.ones(4),))


def test_eagers_own_error_excuses_no_error_as_large_as_a_tensor():
    def loss(m, x, wrong):
        factor = 3 if x.dtype == torch.float64 else 1 + wrong * torch.compiler.is_exporting()
        return (m.w * x).sum() * factor

    model = Formula(loss, w=torch.ones(4))
    assert berth.check(model, (torch.ones(4), False))
    comparison = berth.check(model, (torch.ones(4), True))
    assert not comparison
    assert "eager itself is too far" in str(comparison)


def test_tensors_outside_the_modules_are_checked_or_refused():
    model = Formula(lambda m, x: (m.more[0] * m.w * x).sum(), w=torch.ones(4))
    model.more = [nn.Parameter(torch.randn(4))]
    assert str(berth.check(model, (torch.ones(4),))).startswith("All 3 tensors match")

    model.function = lambda _, x: (model.w * x).sum()
    with pytest.raises(berth.BerthError, match="reaches 'w' through a closure"):
        berth.check(model, (torch.ones(4),))
    assert model.w.grad is None
