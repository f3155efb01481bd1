"""Masks that follow from positions and a few numbers are not stored, and give eager's result."""

import random

import pytest
import torch
import torch.nn.functional as F
import transformers as hf

import berth
from support import Formula, assert_step_matches_eager

TERMS = {
    "causal": lambda q, k, ids, real: k <= q,
    "window": lambda q, k, ids, real: k > q - 37,
    "both ways": lambda q, k, ids, real: (q - k).abs() <= 70,
    "ahead": lambda q, k, ids, real: ~(k - q > 5),
    "chunks": lambda q, k, ids, real: q // 50 == k // 50,
    "documents": lambda q, k, ids, real: ids[:, q] == ids[:, k],
    "real keys": lambda q, k, ids, real: real[:, k],
    "real queries": lambda q, k, ids, real: real[:, q],
    "others": lambda q, k, ids, real: ~(ids[:, k] == ids[:, q] - 1),
    "not after": lambda q, k, ids, real: ~((ids[:, k] > ids[:, q]) | (real[:, q] < real[:, k])),
    "dilated": lambda q, k, ids, real: (q - k) % 2 == 0,
    "sinks": lambda q, k, ids, real: (k > q - 20) | (k < 3),
    "earlier documents": lambda q, k, ids, real: ids[:, q] >= ids[:, k],
}
SPELLINGS = {
    "bool": lambda visible: visible,
    "infinite": lambda visible: torch.where(visible, 0, -torch.inf),
    "filled": lambda visible: torch.zeros(visible.shape).masked_fill(~visible, -torch.inf),
    "finite": lambda visible: torch.where(visible, 0, torch.finfo(torch.float32).min),
}


def masked(terms, spelling="bool", queries=150, keys=150):
    def loss(m, ids, real):
        visible = torch.ones(2, 1, 1, dtype=torch.bool)
        for term in terms:
            visible = visible & TERMS[term](
                torch.arange(queries)[:, None], torch.arange(keys)[None], ids, real
            )
        mask = SPELLINGS[spelling](visible)[:, None]
        mask = mask if spelling == "bool" else mask.to(m.q.dtype)
        return F.scaled_dot_product_attention(m.q, m.k, m.v, mask, enable_gqa=True).sin().sum()

    q, k, v = (torch.randn(2, h, n, 8) for h, n in ((2, queries), (1, keys), (1, keys)))
    size = 2, max(queries, keys)
    return Formula(loss, q=q, k=k, v=v), (
        (torch.rand(size) < 0.02).cumsum(1) % 3,
        torch.rand(size) < 0.8,
    )


def pytest_generate_tests(metafunc):
    if "draw" in metafunc.fixturenames:
        first, stop = map(int, metafunc.config.getoption("--programs").split(":"))
        metafunc.parametrize("draw", range(first, stop, 3))


def test_masks_drawn_at_random(draw, target):
    choices = random.Random(draw)
    cases = [
        masked(
            choices.sample(list(TERMS), choices.randint(1, 4)),
            spelling,
            *choices.choices([150, 150, 40], k=2),
        )
        for spelling in ("bool", "bool", "infinite", "filled")
    ]
    model = Formula(
        lambda m, *inputs: sum(part(*x) for part, x in zip(m.parts, inputs, strict=True)),
        parts=torch.nn.ModuleList(part for part, _ in cases),
    )
    assert_step_matches_eager(model, tuple(inputs for _, inputs in cases))


def test_a_finite_mask_hides_nothing_from_a_query_that_it_leaves_no_key():
    assert_step_matches_eager(*masked(["window"], "finite", queries=150, keys=40))


def test_a_learned_bias_gets_no_gradient_outside_its_window():
    def loss(m):
        outside = torch.ones(20, 20).tril(-4) + torch.ones(20, 20).triu(3) > 0
        bias = m.bias.masked_fill(outside, -torch.inf)
        return F.scaled_dot_product_attention(m.x, m.x, m.x, bias).sin().sum()

    assert_step_matches_eager(
        Formula(loss, x=torch.randn(1, 2, 20, 4), bias=torch.randn(20, 20)), ()
    )


@pytest.mark.parametrize("target", ["cpu", "cuda"])
@pytest.mark.parametrize(
    "terms, spelling",
    [
        (["causal", "window"], "finite"),
        (["both ways", "real keys"], "bool"),
        (["causal", "chunks"], "bool"),
        (["real keys", "documents", "causal", "window"], "filled"),
        (["real queries", "real keys", "earlier documents"], "infinite"),
    ],
)
def test_memory_does_not_grow_with_the_square(terms, spelling, target):
    memory = berth.plan(*masked(terms, spelling, 8192, 8192), budget="min", target=target)
    assert memory.step_bytes < 8192**2 / 3
    assert memory.flops == berth.plan(*masked([], "bool", 8192, 8192), target=target).flops


SIZES = {"vocab_size": 64, "hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 2, "pad_token_id": 0}


@pytest.mark.parametrize("kind", ["window", "packed", "encoder"])
def test_the_masks_of_transformers(kind):
    if kind == "encoder":
        model = hf.ModernBertForMaskedLM(hf.ModernBertConfig(**SIZES, local_attention=32))
    else:
        window = 64 if kind == "window" else None
        config = hf.MistralConfig(
            **SIZES, num_key_value_heads=1, sliding_window=window, use_cache=False
        )
        model = hf.MistralForCausalLM(config)

    def batch(length):
        tokens, positions = torch.randint(1, 64, (2, length)), torch.arange(length).expand(2, -1)
        if kind == "packed":
            return {"input_ids": tokens, "labels": tokens, "position_ids": positions % 70}
        real = positions < torch.tensor([[length], [length - 90]])
        return {"input_ids": tokens, "labels": tokens, "attention_mask": real.long()}

    assert_step_matches_eager(model, batch(200))
    assert berth.plan(model, batch(8192), budget="min").step_bytes < 8192**2 / 3


@pytest.mark.parametrize("precision", ["f32", "bf16"])
def test_packed_documents_in_a_window_at_the_smallest_budget(precision, target):
    config = hf.MistralConfig(**SIZES, num_key_value_heads=1, sliding_window=24, use_cache=False)
    tokens, positions = torch.randint(1, 64, (4, 128)), torch.arange(128).expand(4, -1)
    batch = {
        "input_ids": tokens,
        "labels": tokens,
        "position_ids": positions % torch.tensor([[30], [64], [100], [128]]),
    }
    result = berth.check(hf.MistralForCausalLM(config), batch, budget="min", precision=precision)
    assert result, result
