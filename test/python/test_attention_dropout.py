"""Attention's dropout: inside the routine, with nothing saved for it, and one mask everywhere."""

import math

import torch
import torch.nn.functional as F

import berth
from support import Formula, assert_match, gradients, references

BATCH, HEADS, LENGTH, PROBABILITY = 6, 4, 70, 0.3


def revealing_model():
    """Half of each value is a row of the identity, so half of the result is the weights."""

    def loss(m, x, kept=None):
        query, key = (x @ m.query).unflatten(2, (HEADS, 8)), (x @ m.key).unflatten(2, (2, 8))
        query, key = query.transpose(1, 2), key.transpose(1, 2)
        value = torch.cat([m.eye.expand(BATCH, 2, -1, -1), key.tanh()], 3)
        bias = m.bias + torch.full((LENGTH, LENGTH), -math.inf).triu(1)
        if kept is None:
            out = F.scaled_dot_product_attention(
                query, key, value, bias, PROBABILITY, enable_gqa=True
            )
        else:
            key, value = key.repeat_interleave(2, 1), value.repeat_interleave(2, 1)
            weights = (query @ key.mT / math.sqrt(8) + bias).softmax(3)
            out = (weights * kept / (1 - PROBABILITY)) @ value
        m.kept.copy_(out[..., :LENGTH] != 0)
        return (out @ m.wide).sin().sum()

    shapes = {"query": (8, 32), "key": (8, 16), "bias": (LENGTH, LENGTH), "wide": (78, 300)}
    model = Formula(loss, **{name: torch.randn(shape) / 3 for name, shape in shapes.items()})
    model.register_buffer("eye", torch.eye(LENGTH))
    model.register_buffer("kept", torch.zeros(BATCH, HEADS, LENGTH, LENGTH, dtype=torch.bool))
    return model


def test_one_mask_gives_eagers_gradients_at_any_budget_and_on_any_target(request):
    start, x = revealing_model(), torch.randn(BATCH, LENGTH, 8)

    def run(**options):
        model, _ = references(start)
        step = berth.compile(model, (x,), **options)
        torch.manual_seed(1)
        return model, step, {"loss": step(x)} | gradients(model)

    first, step, found = run(budget="1GiB", threads=1)
    kept = first.kept.clone()
    expected = []
    for model in references(start):
        loss = model(x.to(model.key.dtype), kept)
        loss.backward()
        expected.append({"loss": loss} | gradients(model))
    assert_match(found, *expected)

    step(x)
    visible = torch.ones(LENGTH, LENGTH, dtype=torch.bool).tril()
    assert abs(kept[..., visible].float().mean() - (1 - PROBABILITY)) < 0.01
    agreement = PROBABILITY**2 + (1 - PROBABILITY) ** 2
    for other in (first.kept, *(kept.roll(-1, axis) for axis in range(3)), kept.roll(1, 3)):
        same = (kept == other)[..., :-1, 1:][..., visible[:-1, 1:]]
        assert abs(same.float().mean() - agreement) < 0.01

    for target in ("cpu", "cuda"):
        if target != "cpu":
            request.getfixturevalue("cuda")
        model, small, found = run(budget="min", threads=2)
        assert small.memory.step_bytes < step.memory.step_bytes
        assert torch.equal(model.kept, kept)
        assert_match(found, *expected)


def test_dropout_adds_nothing_to_what_is_saved():
    def saved(probability):
        def loss(m):
            return F.scaled_dot_product_attention(m.x, m.x, m.x, None, probability).square().sum()

        return berth.plan(Formula(loss, x=torch.ones(2, 4, 512, 16)), (), budget="1GiB").saved_bytes

    assert saved(0.1) == saved(0.0) > 0
