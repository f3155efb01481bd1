"""Accumulated calls give the joined batch's gradient however a mean is spelled, or refuse."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import berth
from support import Formula, assert_match, gradients, in_f64, references


def each(logits, y):
    return F.cross_entropy(logits, y, reduction="none")


def picked(values, y):
    return values.gather(1, y.clamp(min=0)[:, None])[:, 0]


MEANS = {
    "scaled": lambda m, z, y: 1.0 * F.cross_entropy(z, y) / 3 + 1,
    "log_softmax": lambda m, z, y: F.nll_loss(z.log_softmax(1), y),
    "smoothed": lambda m, z, y: F.cross_entropy(z, y, label_smoothing=0.1),
    "class weights": lambda m, z, y: F.cross_entropy(z, y, torch.arange(1, 6).to(z.dtype)),
    "sum over count": lambda m, z, y: each(z, y).sum() / (y >= 0).sum(),
    "clamped count": lambda m, z, y: each(z, y).sum() / (y >= 0).sum().clamp(min=1),
    "logsumexp": lambda m, z, y: (
        ((z.logsumexp(1) - picked(z, y)) * (y >= 0)).sum() / (y >= 0).sum()
    ),
    "shares": lambda m, z, y: (each(z, y) / (y >= 0).sum()).sum(),
    "over all rows": lambda m, z, y: each(z, y).mean(),
    "by len": lambda m, z, y: each(z, y).sum() / len(z),
    "squares": lambda m, z, y: F.mse_loss(z, z.detach().sin()),
    "penalty": lambda m, z, y: F.cross_entropy(z, y) + 0.1 * m.head.weight.square().sum(),
    "two": lambda m, z, y: F.cross_entropy(z, y) + F.cross_entropy(z.tanh(), y),
}

OTHERS = {
    "never divides": lambda m, z, y: each(z, y).sum(),
    "no mean over samples": lambda m, z, y: F.cross_entropy(z, y).sqrt(),
    "different shares": lambda m, z, y: F.cross_entropy(z, y) + z.square().mean(),
    "no weight for a call": lambda m, z, y: F.cross_entropy(z @ z.T, torch.arange(len(z))),
}


def model_of(loss):
    return Formula(lambda m, x, y: loss(m, m.head(x), y), head=nn.Linear(7, 5))


def batch(rows, labels):
    return torch.randn(rows, 7), torch.randint(5, (rows,)).masked_fill(
        torch.arange(rows) >= labels, -100
    )


@pytest.mark.parametrize("name", MEANS)
def test_a_mean_accumulates_to_that_of_the_joined_batch(name):
    model, batches = model_of(MEANS[name]), [batch(12, 11), batch(12, 0), batch(9, 2)]
    eager, exact = references(model)
    step = berth.compile(model, batches[0], shapes=batches[2:], accumulate=3)
    for part in batches:
        step(*part)
    joined = tuple(map(torch.cat, zip(*batches, strict=True)))
    eager(*joined).backward()
    exact(*in_f64(joined)).backward()
    assert_match(*map(gradients, (model, eager, exact)))


@pytest.mark.parametrize("cause", OTHERS)
def test_any_other_loss_needs_a_stated_weight(cause, target):
    model, batches = model_of(OTHERS[cause]), [batch(12, 11), batch(12, 2)]
    eager, exact = references(model)
    step = berth.compile(model, batches[0], accumulate=2)
    with pytest.raises(berth.BerthError, match=rf"\.py:\d+.*{cause}.*call_weight"):
        step(*batches[0])
    assert step.pending == 0

    for step.call_weight, part in zip((3, 1), batches, strict=True):
        step(*part)
        (eager(*part) * step.call_weight / 4).backward()
        (exact(*in_f64(part)) * step.call_weight / 4).backward()
    assert_match(*map(gradients, (model, eager, exact)))
