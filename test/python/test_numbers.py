"""Arguments that are numbers change between calls, and give eager's result or a refusal."""

import copy
import functools
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import transformers
from torch import nn
from torch.utils.checkpoint import checkpoint

import berth
from support import Formula, assert_match, call, gradients, in_f64, llama, references


def assert_follows_eager(model, first, *others, **options):
    step = berth.compile(model, first, **options)
    for inputs in (first, *others):
        model.zero_grad()
        eager, exact = references(model)
        losses = [call(step, inputs), call(eager, inputs), call(exact, in_f64(inputs))]
        for loss in losses[1:]:
            loss.backward()
        assert losses[0].dtype == losses[1].dtype
        assert_match(*({"loss": loss} for loss in losses))
        assert_match(*map(gradients, (model, eager, exact)))
    return step


def model_of(formula, dtype=torch.float32):
    return Formula(lambda m, x, a: formula(m.w * x, a), w=torch.rand(4, 6, dtype=dtype) + 0.5)


class Reversal(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, strength):
        ctx.strength = strength
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return -ctx.strength * gradient, None


def in_place(y, a):
    loss = y.sum()
    loss /= a
    loss += 2 * a
    return loss


USES = [
    lambda y, a: (a * y + (1 - a) * y.square()).sum() / (abs(-a) + 2),
    lambda y, a: (a - y).sin().sum() + (a / y).mean() * a**2,
    lambda y, a: torch.where(y > a, a, y).sum() + y.masked_fill(y / 2 < a, a).sum(),
    lambda y, a: (torch.full_like(y, a) * y * torch.scalar_tensor(a)).sum(),
    lambda y, a: checkpoint(lambda y: (y * a).sin(), y, use_reentrant=False).sum(),
    lambda y, a: Reversal.apply(y, a).square().sum(),
    lambda y, a: y.sum() * (a if isinstance(a, int | float) and a > 0 else 7),
    in_place,
]


def test_a_number_is_an_operand(target):
    model = model_of(lambda y, a: sum(use(y, a) for use in USES) + torch.tensor(a))
    assert_follows_eager(model, *((torch.rand(4, 6) + 0.5, a) for a in (0.75, 1.0, 2.5)))


@pytest.mark.parametrize("values", [(2, 1, 3), tuple(np.linspace(0.5, 2, 3))])
def test_integers_and_numpys_floats_vary_too(values):
    model = model_of(lambda y, a: sum(use(y, a) for use in USES))
    assert_follows_eager(model, *((torch.rand(4, 6) + 0.5, a) for a in values))


def test_a_number_neither_widens_a_result_nor_is_narrowed_first():
    def formula(y, a):
        small = torch.arange(6, dtype=torch.int8)
        return (y * (a / 7)).sum() * 0.001 * a + (small / a).sum().bfloat16()

    x = torch.ones(4, 6).bfloat16()
    assert_follows_eager(model_of(formula, torch.bfloat16), (x, 1000), (x, 301))


def test_a_branch_serves_every_value_that_takes_it():
    model, x = model_of(lambda y, a: y.sum() * a if a > 0.5 else y.mean()), torch.ones(4, 6)
    step = assert_follows_eager(model, (x, 1.0), (x, 3.0))
    message = r"test_numbers.py:\d+.*'input1' is 0.25, .* unless input1 > 0.5 is True"
    with pytest.raises(berth.BerthError, match=message):
        step(x, 0.25)
    assert_follows_eager(model, (x, 1.0), (x, 0.25), (x, 2.0), shapes=[(x, 0.0)])


@functools.cache
def halved(n):
    return n / 2


@pytest.mark.parametrize(
    "formula",
    [
        lambda y, a: y[:a].sum() * a,
        lambda y, a: y.view(a, -1)[0].sum(),
        lambda y, a: sum(y[i].sum() for i in range(a)),
        lambda y, a: y.sum() / math.sqrt(a),
        lambda y, a: y.sum() * np.exp(a),
        lambda y, a: y.sum() * halved(a),
        lambda y, a: y.sum() * copy.deepcopy(a),
        lambda y, a: y.sum() * int(f"{a}1"),
        lambda y, a: y.sum() * (a if type(a) is int else 1),
        lambda y, a: y.sum() * (5 if type(a) is int and a > 2 else 1),
        lambda y, a: y.pow(a).sum(),
        lambda y, a: y.add(y, alpha=a).sum(),
        lambda y, a: F.softplus(y, a).sum(),
    ],
)
def test_any_other_use_fixes_a_number(formula):
    x = torch.ones(4, 6)
    step = assert_follows_eager(model_of(formula), (x, 2))
    with pytest.raises(berth.BerthError, match="'input1' is 3, but the step was compiled for 2"):
        step(x, 3)


def test_a_number_that_is_kept_or_returned_is_fixed_and_leaves_others_free():
    def forward(m, kept, returned, free):
        m.latest = {"twice": 2 * kept}
        return m.w * free, returned + 1

    model = Formula(forward, w=torch.ones(3))
    function = berth.function(model, (1, 2, 3.0))
    y, number = function(1, 2, 5.0)
    y.sum().backward()
    assert (type(number), number, model.latest) == (int, 3, {"twice": 2})
    assert y.tolist() == model.w.grad.tolist() == [5, 5, 5]
    for arguments in (2, 2, 3.0), (1, 3, 3.0):
        with pytest.raises(berth.BerthError, match="its value decides"):
            function(*arguments)


def test_a_number_that_eager_could_not_use_changes_nothing():
    model, x = model_of(lambda y, a: y.sum() * (1 / a)), torch.ones(4, 6)
    step = berth.compile(model, (x, 2))
    for value, message in (0, "division by zero"), (2.0, "numbers of one type"):
        with pytest.raises(berth.BerthError, match=message):
            step(x, value)
    assert model.w.grad is None


def test_a_change_of_state_that_brings_a_new_branch_is_refused():
    def forward(m, a):
        return m.w.sum() * a if not m.is_strict or a < 5 else m.w.prod()

    model = Formula(forward, w=torch.ones(3), is_strict=False)
    step = berth.compile(model, (1.0,))
    model.is_strict = True
    with pytest.raises(berth.BerthError, match="is_strict"):
        step(9.0)


def test_a_weight_of_the_loss_accumulates():
    def forward(m, x, y, weight):
        return weight * F.cross_entropy(m.layer(x), y)

    model = Formula(forward, layer=nn.Linear(5, 3))
    eager = copy.deepcopy(model)
    batches = [(torch.randn(4, 5), torch.tensor([0, 1, 2, last]), 0.3) for last in (1, -100)]
    optimizer = torch.optim.SGD(model.parameters(), lr=1)
    step = berth.compile(model, (*batches[0][:2], 1.0), optimizer=optimizer, accumulate=2)
    for batch in batches:
        step(*batch)
    eager(*(torch.cat([batch[i] for batch in batches]) for i in (0, 1)), 0.3).backward()
    torch.testing.assert_close(model.layer.weight, eager.layer.weight - eager.layer.weight.grad)
    assert step.memory.largest_batch("10MiB") > 4


def test_a_packing_collator_and_a_count_of_items():
    collate = transformers.DataCollatorWithFlattening(return_flash_attn_kwargs=True)

    def batch(first):
        rows = [{"input_ids": list(range(3, 3 + n))} for n in (first, 16 - first)]
        return collate(rows) | {"use_cache": False, "num_items_in_batch": 20 + first}

    assert_follows_eager(llama(), batch(7), batch(3))
