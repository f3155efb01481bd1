"""Rows that nothing reads are skipped, and all else is as in eager."""

import copy
import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import berth
import padding
from support import (
    VOCABULARY,
    Formula,
    assert_match,
    call,
    gpt2,
    gradients,
    in_f64,
    llama,
    references,
    with_lora,
)

SAMPLES, LENGTH, WIDTH = 4, 12, 16


@pytest.fixture(autouse=True)
def skip_in_small_models(monkeypatch):
    monkeypatch.setenv("BERTH_SKIP_ALL_ROWS", "1")
    monkeypatch.setenv("BERTH_POISON_ARENA", "1")


def skippable_share(memory):
    return memory.skippable_flops / memory.flops


def batch(real, labelled=True):
    """`real` and `labelled` broadcast to the tokens."""
    tokens = torch.randint(VOCABULARY, (SAMPLES, LENGTH))
    real = torch.as_tensor(real).expand_as(tokens)
    labels = tokens.masked_fill(~(real & labelled), -100)
    return {"input_ids": tokens, "attention_mask": real.long(), "labels": labels}


def paddings():
    positions, lengths = torch.arange(LENGTH), torch.tensor([[LENGTH], [7], [3], [1]])
    return [
        batch(positions < lengths),
        batch(positions >= LENGTH - lengths),
        batch(positions < lengths, labelled=positions >= 4),
        batch(True),
        batch(positions < lengths, labelled=False),
        batch(torch.rand(SAMPLES, LENGTH) < 0.5, labelled=torch.rand(SAMPLES, LENGTH) < 0.7),
    ]


def assert_each_matches_eager(model, batches, **options):
    """One program runs them all, so that a count left from an earlier call would show."""
    eager, exact = references(model)
    step = berth.compile(model, batches[0], **options)
    for inputs in batches:
        for each in (model, eager, exact):
            each.zero_grad()
        losses = [call(step, inputs), call(eager, inputs), call(exact, in_f64(inputs))]
        for loss in losses[1:]:
            loss.backward()
        assert_match(*({"loss": loss} for loss in losses))
        assert_match(*map(gradients, (model, eager, exact)))
        if dict(model.named_buffers()):
            assert_match(*(dict(each.named_buffers()) for each in (model, eager, exact)))
    return step


# Hugging Face models.


def bert():
    from transformers import BertConfig, BertForMaskedLM

    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 2}
    steady = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    return BertForMaskedLM(BertConfig(vocab_size=VOCABULARY, num_hidden_layers=2, **sizes | steady))


@pytest.mark.parametrize(
    ("make", "budget", "target"),
    [(lambda: with_lora(llama()), "min", "cpu"), (gpt2, "min", "cuda"), (bert, None, "cpu")],
    ids=["llama with LoRA", "gpt2", "bert"],
    indirect=["target"],
)
def test_a_transformer_matches_eager_however_it_is_padded(make, budget, target):
    step = assert_each_matches_eager(make(), paddings(), budget=budget)
    assert skippable_share(step.memory) > 0.7


# Models by hand.


class Attention(nn.Module):
    def __init__(self, causal=True, masked=True, dropout=0.0):
        super().__init__()
        self.causal, self.masked, self.dropout = causal, masked, dropout
        self.query, self.key, self.value, self.out = (nn.Linear(WIDTH, WIDTH) for _ in range(4))

    def forward(self, x, real):
        heads = (
            f(x).unflatten(2, (2, -1)).transpose(1, 2) for f in (self.query, self.key, self.value)
        )
        positions = torch.arange(x.shape[1])
        sees = real[:, None, None, :] if self.masked else torch.ones(1, 1, dtype=torch.bool)
        if self.causal:
            sees = sees & (positions <= positions[:, None])
        mixed = F.scaled_dot_product_attention(*heads, sees, self.dropout * self.training)
        return x + self.out(mixed.transpose(1, 2).flatten(2))


class Residual(nn.Sequential):
    def forward(self, x, real):
        return x + super().forward(x)


def mlp(*middle):
    return Residual(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 24), *middle, nn.Linear(24, WIDTH))


def layer(function, **members):
    return Formula(lambda self, x, real: function(self, x), **members)


def by_labels(logits, real, labels):
    return F.cross_entropy(logits.flatten(0, 1), labels.flatten())


class Net(nn.Module):
    def __init__(self, *layers, loss=by_labels):
        super().__init__()
        self.embed, self.head = nn.Embedding(VOCABULARY, WIDTH), nn.Linear(WIDTH, VOCABULARY)
        self.layers, self.loss = nn.ModuleList(layers), loss

    def forward(self, input_ids, attention_mask, labels):
        x, real = self.embed(input_ids), attention_mask.bool()
        for each in self.layers:
            x = each(x, real)
        return self.loss(self.head(x), real, labels)


def net(**options):
    return Net(Attention(), mlp(nn.GELU()), **options)


class Together(nn.ModuleDict):
    """Many models as one program, which is quicker to build. A gradient's name says whose it is."""

    def forward(self, **inputs):
        return sum(model(**inputs) for model in self.values())


def mean_where(values, chosen):
    return (values * chosen).sum() / chosen.sum().clamp(min=1)


def picked(values, labels):
    return values.gather(2, labels.clamp(min=0)[..., None])[..., 0]


def each_token(logits, labels):
    losses = F.cross_entropy(logits.flatten(0, 1), labels.flatten(), reduction="none")
    return losses.view_as(labels)


SKIPPING_LOSSES = {
    "labels": by_labels,
    "next token": lambda z, real, y: by_labels(z[:, :-1], real, y[:, 1:]),
    "classes first": lambda z, real, y: F.cross_entropy(z.transpose(1, 2), y),
    "smoothed": lambda z, real, y: F.cross_entropy(
        z.flatten(0, 1), y.flatten(), label_smoothing=0.1
    ),
    "log_softmax": lambda z, real, y: F.nll_loss(z.log_softmax(2).flatten(0, 1), y.flatten()),
    "logsumexp": lambda z, real, y: mean_where(z.logsumexp(2) - picked(z, y), y >= 0),
    "where": lambda z, real, y: torch.where(real, z.square().mean(2).log(), 0).sum(),
    "each sample": lambda z, real, y: each_token(z, y).sum(1).sin().mean(),
    "pooled": lambda z, real, y: (z * real[..., None]).sum(1).tanh().mean(),
    "first token": lambda z, real, y: F.cross_entropy(z[:, 0], y[:, 0], reduction="sum"),
    "last token": lambda z, real, y: z[torch.arange(SAMPLES), real.sum(1) - 1].square().mean(),
    "two masks": lambda z, real, y: each_token(z, y).sum() + mean_where(z.std(2), real),
}


@pytest.mark.parametrize("name", SKIPPING_LOSSES)
def test_any_spelling_of_a_masked_loss_skips_through_attention(name):
    model = Net(mlp(), Attention(), loss=SKIPPING_LOSSES[name])
    assert skippable_share(berth.plan(model, batch(True))) > 0.7


def test_every_spelling_matches_eager():
    models = {name: Net(Attention(), loss=loss) for name, loss in SKIPPING_LOSSES.items()}
    # A mean over no label is NaN, which would hide the other losses.
    assert_each_matches_eager(Together(models), paddings()[:4])


class Smeared(torch.autograd.Function):
    """Gives a gradient to rows whose values nothing reads."""

    @staticmethod
    def forward(context, x):
        return x.clone()

    @staticmethod
    def backward(context, g):
        return g + g.mean(1, keepdim=True)


def with_hook(self, x):
    x = x * 2
    x.register_hook(lambda g: g + 0.01)
    return x


def across_tokens(module):
    return layer(lambda self, x: self.inner(x.transpose(1, 2)).transpose(1, 2), inner=module)


PADDING_READERS = {
    "mean": lambda: layer(lambda self, x: x + x.mean(1, keepdim=True)),
    "batch norm": lambda: across_tokens(nn.BatchNorm1d(WIDTH)),
    "convolution": lambda: across_tokens(nn.Conv1d(WIDTH, WIDTH, 3, padding=1)),
    "mixer": lambda: across_tokens(nn.Linear(LENGTH, LENGTH)),
    "shift": lambda: layer(lambda self, x: x + F.pad(x[:, 1:], (0, 0, 0, 1))),
    "other samples": lambda: layer(lambda self, x: x * x.flip(0).cumsum(1).sigmoid()),
    "reshaped": lambda: layer(lambda self, x: x.transpose(0, 1).reshape(x.shape)),
    "own backward": lambda: layer(lambda self, x: Smeared.apply(x)),
    "hook": lambda: layer(with_hook),
}

# Zeros in place of a dead row would make these NaN, and then the gradients of weights too.
AVERSE_TO_ZEROS = {
    "unit length": lambda: layer(lambda self, x: x / x.square().sum(2, keepdim=True).sqrt()),
    "by position": lambda: layer(
        lambda self, x: self.table / (x.square().sum(2, keepdim=True) * self.table.exp()).sqrt(),
        table=torch.randn(LENGTH, WIDTH),
    ),
    "transposed": lambda: layer(
        lambda self, x: (x.transpose(1, 2).square().sum(1, keepdim=True).log() * self.gain).mT,
        gain=torch.randn(WIDTH, 1),
    ),
}


def test_each_layer_gets_the_rows_that_it_reads():
    middles = PADDING_READERS | AVERSE_TO_ZEROS
    models = {name: Net(mlp(), middle(), mlp()) for name, middle in middles.items()}
    assert skippable_share(assert_each_matches_eager(Together(models), paddings()).memory) > 0.5


def test_a_decoder_needs_no_mask_to_skip_what_follows_its_last_label():
    model = Net(Attention(masked=False), mlp(nn.GELU()), Attention(masked=False))
    assert skippable_share(assert_each_matches_eager(model, paddings()).memory) > 0.7


def test_a_mean_over_all_positions_skips_only_hidden_keys():
    model = Net(Attention(), mlp(nn.GELU()), loss=lambda z, real, y: z.mean(1).square().mean())
    assert 0 < skippable_share(assert_each_matches_eager(model, paddings()).memory) < 0.2


def random_net(draw):
    kinds = [
        lambda: Attention(causal=draw.random() < 0.6, masked=draw.random() < 0.7),
        lambda: mlp(draw.choice([nn.GELU, nn.ReLU, nn.Tanh, lambda: nn.Softmax(2)])()),
        lambda: draw.choice([*PADDING_READERS.values(), *AVERSE_TO_ZEROS.values()])(),
    ]
    layers = [kind() for kind in draw.choices(kinds, [2, 2, 1], k=draw.randint(2, 5))]
    model = Net(*layers, loss=draw.choice([*SKIPPING_LOSSES.values()]))
    for parameter in list(model.parameters())[1:]:
        parameter.requires_grad_(draw.random() < 0.7)
    return model


def random_batch(draw):
    real, labelled = (torch.rand(SAMPLES, LENGTH) < draw.choice([0.1, 0.5, 0.9]) for _ in range(2))
    inputs = batch(True, labelled)
    return inputs | {"attention_mask": real.long()}


def pytest_generate_tests(metafunc):
    if "number" in metafunc.fixturenames:
        first, last = map(int, metafunc.config.getoption("--models").split(":"))
        metafunc.parametrize("number", range(first, last, 10))


def test_random_models_match_eager_under_random_masks(number, target):
    draw = random.Random(f"{number} {target}")
    torch.manual_seed(number)
    batches = [random_batch(draw) for _ in range(4)]
    assert_each_matches_eager(random_net(draw), batches, budget=draw.choice([None, "min"]))


# The other features.


def test_dropout_draws_what_it_would_without_skipping(monkeypatch):
    start, inputs = Net(Attention(dropout=0.3), mlp(nn.Dropout(0.4))), paddings()[2]

    def run():
        model = copy.deepcopy(start)
        step = berth.compile(model, inputs, budget="min")
        torch.manual_seed(1)
        return {"loss": step(**inputs)} | gradients(model), skippable_share(step.memory)

    skipping, share = run()
    monkeypatch.delenv("BERTH_SKIP_ALL_ROWS")
    whole, no_share = run()
    assert share > no_share == 0
    assert_match(skipping, whole, in_f64(whole))


def test_calls_accumulate_and_evaluate():
    model, batches = net(), paddings()
    eager, exact = references(model)
    step = berth.compile(model, batches[0], accumulate=len(batches), evaluate=True)
    for inputs in batches:
        step(**inputs)
    joined = {name: torch.cat([each[name] for each in batches]) for name in batches[0]}
    eager(**joined).backward()
    exact(**joined).backward()
    assert_match(*map(gradients, (model, eager, exact)))
    assert_match(*({"loss": each(**batches[2])} for each in (step.evaluate, eager, exact)))


@pytest.mark.parametrize(
    ("budget", "target"), [("min", "cpu"), (None, "cuda")], indirect=["target"]
)
def test_each_backward_of_a_function_has_the_rows_of_its_own_forward(budget, target):
    def two_results(z, real, y):
        return z.tanh() * real[..., None], each_token(z, y)

    model, batches = net(loss=two_results), paddings()
    eager, exact = references(model)
    function = berth.function(model, batches[0], budget=budget)
    outputs = []
    for each in (function, eager, exact):
        results = [each(**inputs) for inputs in batches]
        (results[0][0].sum() + sum(losses.sum() for _, losses in results)).backward()
        outputs.append({"masked": results[1][0], "losses": results[2][1]})
    assert_match(*outputs)
    assert_match(*map(gradients, (model, eager, exact)))
    assert skippable_share(function.memory) > 0.7


@pytest.mark.parametrize(
    ("how", "target"), [("weights", "cpu"), ("products", "cuda")], indirect=["target"]
)
def test_bf16_matches_eager(how, target):
    model, precision = (net().bfloat16(), None) if how == "weights" else (net(), "bf16")
    comparison = berth.check(model, paddings()[2], precision=precision)
    assert comparison, comparison


def test_a_nan_spreads_from_a_live_row_but_not_from_a_dead_one():
    model = Formula(lambda self, x, y: F.cross_entropy(self.head(x), y), head=nn.Linear(8, 5))
    x, y = torch.randn(6, 8), torch.tensor([0, -100, 1, 2, -100, 3])
    step = berth.compile(model, (x, y))

    def results(row, number):
        model.zero_grad()
        loss = step(x.index_fill(0, torch.tensor(row), number), y)
        return torch.cat([loss[None], model.head.weight.grad.flatten()])

    assert torch.equal(results(1, torch.nan), results(1, 0))
    assert torch.equal(results(4, torch.inf), results(1, 0))
    assert results(2, torch.nan).isnan().all()


def test_a_large_model_skips_by_default_in_no_more_memory(monkeypatch):
    monkeypatch.delenv("BERTH_SKIP_ALL_ROWS")
    with torch.device("meta"):
        model, tokens = padding.model_and_tokens(layers=2)
        inputs = padding.batch(tokens, torch.tensor(True))
    skipping, whole = (
        berth.plan(m, inputs, budget="min") for m in (model, padding.Unskipped(model))
    )
    assert skippable_share(skipping) > 0.8
    assert skippable_share(whole) == 0
    assert skipping.step_bytes < 1.01 * whole.step_bytes
