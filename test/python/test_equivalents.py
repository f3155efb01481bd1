"""However a loss or a layer is written, its smallest plan is about the same, and is right."""

import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import berth
from support import Formula, assert_step_matches_eager

WIDTH = 16


def pick(z, y):
    return z.gather(-1, y[..., None])[..., 0]


def in_chunks(self, h, y):
    parts = zip(h.chunk(4, 1), y.chunk(4, 1), strict=True)
    return sum(F.cross_entropy(self.head(x).transpose(1, 2), t, reduction="sum") for x, t in parts)


def by_sample(self, h, y):
    return sum(F.cross_entropy(self.head(h[n]), y[n], reduction="sum") for n in range(len(y)))


def of_logits(loss):
    return lambda self, h, y: loss(self.head(h), y).sum()


LIKELIHOODS = {
    "cross_entropy": of_logits(
        lambda z, y: F.cross_entropy(z.flatten(0, 1), y.flatten(), reduction="none")
    ),
    "classes second": of_logits(lambda z, y: F.cross_entropy(z.mT, y, reduction="sum")),
    "nll_loss": of_logits(
        lambda z, y: F.nll_loss(z.flatten(0, 1).log_softmax(1), y.flatten(), reduction="sum")
    ),
    "log_softmax": of_logits(lambda z, y: -pick(z.log_softmax(-1), y)),
    "logsumexp": of_logits(lambda z, y: z.logsumexp(-1) - pick(z, y)),
    "softmax": of_logits(lambda z, y: -pick(z.softmax(-1), y).log()),
    "one_hot": of_logits(lambda z, y: -(F.one_hot(y, z.shape[-1]) * z.log_softmax(-1)).sum(-1)),
    "twice": of_logits(lambda z, y: -z.log_softmax(-1).gather(-1, torch.stack([y, y], -1)) / 2),
    "indexed": of_logits(
        lambda z, y: -z.flatten(0, 1).log_softmax(1)[torch.arange(y.numel()), y.flatten()]
    ),
    "Categorical": of_logits(
        lambda z, y: -torch.distributions.Categorical(logits=z, validate_args=False).log_prob(y)
    ),
    "in chunks": in_chunks,
    "by sample": by_sample,
}

SMOOTHED = {
    "built in": of_logits(
        lambda z, y: F.cross_entropy(
            z.flatten(0, 1), y.flatten(), label_smoothing=0.1, reduction="sum"
        )
    ),
    "two terms": of_logits(
        lambda z, y: 0.9 * pick(p := -z.log_softmax(-1), y) + 0.1 * p.mean(-1),
    ),
    "soft labels": of_logits(
        lambda z, y: -(0.9 * F.one_hot(y, n := z.shape[-1]) + 0.1 / n) * z.log_softmax(-1)
    ),
}


def adapted(self, name, x):
    return x @ getattr(self, name) + x @ getattr(self, name + "_a") @ getattr(self, name + "_b")


def adapter_first(self, name, x):
    low = x @ getattr(self, name + "_a")
    return low @ getattr(self, name + "_b") + x @ getattr(self, name)


def in_place(self, name, x):
    result = torch.einsum("btc,cd->btd", x, getattr(self, name))
    low = F.linear(x.flatten(0, 1), getattr(self, name + "_a").T)
    result += F.linear(low, getattr(self, name + "_b").T).view_as(result) * 1.0
    return result


def mlp(layer):
    return lambda self, h, y: (
        layer(self, "down", F.silu(layer(self, "gate", h)) * layer(self, "up", h))
        .cumsum(1)
        .square()
        .mean()
    )


ADAPTERS = {"apart": mlp(adapted), "adapter first": mlp(adapter_first), "in place": mlp(in_place)}
FAMILIES = {"likelihood": LIKELIHOODS, "smoothed": SMOOTHED, "adapters": ADAPTERS}


def model_of(loss, wide, outer=lambda x: x):
    members, shapes = {"mix": nn.Linear(WIDTH, WIDTH)}, {}
    if loss in ADAPTERS.values():
        shapes = {"gate": (WIDTH, wide), "up": (WIDTH, wide), "down": (wide, WIDTH)}
    else:
        members["head"] = nn.Linear(WIDTH, wide).requires_grad_(False)
    for name, shape in shapes.items():
        members[name] = nn.Parameter(torch.randn(shape) / shape[0] ** 0.5, requires_grad=False)
        members[name + "_a"] = torch.randn(shape[0], 2) / shape[0] ** 0.5
        members[name + "_b"] = torch.randn(2, shape[1]) / 4
    return Formula(lambda self, x, y: outer(loss(self, self.mix(x), y)), **members)


def batch_of(samples, length, wide):
    return torch.randn(samples, length, WIDTH), torch.randint(wide, (samples, length))


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("family", FAMILIES)
def test_equivalent_spellings_plan_alike(family, seed):
    rng = random.Random(seed)
    wide = rng.randrange(2000, 9000)
    batch = batch_of(rng.randint(1, 4), 4 * rng.randint(100, 200), wide)
    outer = rng.choice([lambda x: x, torch.sqrt])
    sizes = {
        name: berth.plan(model_of(loss, wide, outer), batch, budget="min", threads=1).total_bytes
        for name, loss in FAMILIES[family].items()
    }
    assert max(sizes.values()) <= 1.5 * min(sizes.values()), sizes


@pytest.mark.parametrize("name", ["log_softmax", "twice", "indexed", "in chunks"])
def test_a_streamed_spelling_matches_eager(name):
    model = model_of(LIKELIHOODS[name], 301, torch.sqrt)
    assert_step_matches_eager(model, batch_of(3, 20, 301), budget="min", threads=1)


class Pairs(nn.Module):
    def __init__(self, loss, dropout=0.0):
        super().__init__()
        self.mix, self.loss = nn.Linear(WIDTH, 3 * WIDTH), loss
        self.first = nn.Sequential(nn.LayerNorm(WIDTH), nn.Dropout(dropout))
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 64), nn.GELU(), nn.Linear(64, WIDTH))

    def encoder(self, x):
        x = self.first(x)
        x = x + F.scaled_dot_product_attention(*self.mix(x[:, None]).chunk(3, -1))[:, 0]
        return F.layer_norm(x + self.mlp(F.layer_norm(x, [WIDTH])), [WIDTH])

    def forward(self, *texts):
        return self.loss(*(F.normalize(self.encoder(x).mean(1)) for x in texts))


def contrastive(x, *others):
    return F.cross_entropy(20 * x @ torch.cat(others).T, torch.arange(len(x)))


@pytest.mark.parametrize("towers", [2, 3])
def test_encoders_that_meet_in_a_loss_each_run_in_pieces(towers):
    texts = tuple(torch.randn(128, 64, WIDTH) for _ in range(towers))
    together, apart = (
        berth.plan(Pairs(loss, 0.1), texts, budget="min", threads=1).step_bytes
        for loss in (contrastive, lambda x, *others: sum(F.mse_loss(x, y) for y in others))
    )
    assert apart < texts[0].nbytes  # Nor is any mask of dropout whole.
    assert together < 3 * apart


def test_encoders_in_pieces_match_eager(target):
    texts = tuple(torch.randn(13, 32, WIDTH) for _ in range(2))
    assert_step_matches_eager(Pairs(contrastive), texts, budget="min")


def with_new_rows(words):
    def loss(self, tokens):
        table = self.table.index_copy(0, tokens.new_tensor([words - 2, 0, 5]), self.rows)
        hidden = F.embedding(tokens, table, padding_idx=0).cumsum(1).tanh()
        return F.cross_entropy(F.linear(hidden, table).flatten(0, 1), tokens.flatten())

    table = nn.Parameter(torch.randn(words, 64) / 8, requires_grad=False)
    return Formula(loss, table=table, rows=torch.randn(3, 64) / 8)


def test_training_a_few_rows_of_a_table_copies_none_of_the_rest(target):
    assert_step_matches_eager(with_new_rows(300), (tokens := torch.tensor([[298, 0, 7, 5, 5]]),))
    with torch.device("meta"):
        model, tokens = with_new_rows(1_000_000), tokens.to("meta")
    assert berth.plan(model, (tokens,), target=target).step_bytes < model.table.nbytes / 4
