"""The layers and losses of torch.nn whose ops the OpInfo samples cannot reach, or do not stress."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.parametrizations import spectral_norm, weight_norm

import berth
from cases import Case, failures
from support import Formula

ACTIVATIONS = """
    CELU ELU GELU GLU Hardshrink Hardsigmoid Hardswish Hardtanh LeakyReLU LogSigmoid Mish PReLU ReLU
    ReLU6 RReLU SELU SiLU Sigmoid Softplus Softshrink Softsign Tanh Tanhshrink
"""
PADDING = torch.tensor([[False] * 5, [False, False, False, True, True]])


def random(*shape):
    return torch.randn(shape, requires_grad=True)


def given(*values):
    return torch.tensor(values, requires_grad=True)


def test_activations_at_their_kinks_and_far_out():
    points = given(-200.0, -20, -3, -1, -0.5, 0, 0.5, 1, 3, 6, 20, 200)
    cases = {name: Case(getattr(nn, name)().eval(), points) for name in ACTIVATIONS.split()}
    assert not failures(cases)


def test_layers_with_parameters_or_state():
    transformer = nn.Transformer(8, 2, 1, 1, 12, dropout=0.0, batch_first=True)
    causal = torch.ones(3, 3, dtype=torch.bool).triu(1)
    cases = {
        "Transformer": Case(
            transformer,
            random(2, 5, 8),
            random(2, 3, 8),
            tgt_mask=causal,
            tgt_is_causal=True,
            src_key_padding_mask=PADDING,
            memory_key_padding_mask=PADDING,
        ),
        "MultiheadAttention": Case(nn.MultiheadAttention(8, 2), *[random(5, 2, 8)] * 3, PADDING),
        "LSTM": Case(nn.LSTM(4, 3, bidirectional=True, batch_first=True), random(2, 3, 4)),
        "GRU": Case(nn.GRU(4, 3, num_layers=2), random(3, 2, 4)),
        "RNN": Case(nn.RNN(4, 3), random(3, 2, 4)),
        "LSTMCell": Case(nn.LSTMCell(4, 3), random(2, 4)),
        "GRUCell": Case(nn.GRUCell(4, 3), random(2, 4)),
        "BatchNorm3d": Case(nn.BatchNorm3d(3), random(2, 3, 2, 3, 2)),
        "InstanceNorm2d": Case(
            nn.InstanceNorm2d(3, affine=True, track_running_stats=True), random(2, 3, 4, 2)
        ),
        "LocalResponseNorm": Case(nn.LocalResponseNorm(3, alpha=0.5), random(2, 5, 3, 2)),
        "weight norm": Case(weight_norm(nn.Linear(4, 3)), random(2, 4)),
        "spectral norm": Case(spectral_norm(nn.Linear(4, 3)), random(2, 4)),
        "Fold": Case(nn.Fold((4, 5), 2, padding=1, stride=(1, 2)), random(2, 8, 15)),
        "bicubic with antialiasing": Case(
            F.interpolate, random(2, 2, 9, 7), scale_factor=0.6, mode="bicubic", antialias=True
        ),
    }
    assert not failures(cases)


def test_losses_and_functions_at_their_limits():
    scores = random(6, 3, 4)
    labels = torch.tensor([1, 1, 2, 3, 2, 2, 2, 2])  # The last four do not fit into five frames.
    ties = given(1.0, 3, 3, -torch.inf, 0, 1, torch.nan, 3, 2, -1)

    def ctc(x, labels):
        return F.ctc_loss(x.log_softmax(2), labels, (6, 4, 5), (4, 0, 4), zero_infinity=True)

    def attend(queries, keys):
        return F.scaled_dot_product_attention(queries, keys, keys)

    def written_through_a_diagonal(x):
        y = torch.eye(3, 4, out=x.new_empty(3, 4)) + x
        y.diagonal(1).mul_(2)
        return y.t_()

    cases = {
        "saturated sigmoid": Case(
            F.binary_cross_entropy,
            given(0.0, 1, 0, 1),
            torch.tensor([0.0, 1, 1, 0]),
            reduction="none",
        ),
        "variance below its bound": Case(F.gaussian_nll_loss, random(2), random(2), given(0.0, 1)),
        "batch norm of nothing": Case(
            F.batch_norm, random(3, 2, 0), torch.ones(2), torch.ones(2), random(2), training=True
        ),
        "attention with no heads": Case(attend, random(0, 2, 4), random(0, 3, 4)),
        "attention with no keys": Case(attend, random(1, 2, 4), random(1, 0, 4)),
        "repeat of five axes": Case(lambda x: x.repeat(2, 2, 1, 2, 3, 2), random(2, 3, 2, 1, 2)),
        "CTC": Case(ctc, scores, labels),
        "sort": Case(lambda x: [x.sort(stable=True, descending=d) for d in (False, True)], ties),
        "topk": Case(lambda x: [x.topk(2, largest=d)[0].detach() for d in (False, True)], ties),
        "running maximum": Case(torch.cummax, ties, 0),
        "large hypotenuse": Case(torch.hypot, given(3e30, 3e-30), given(4e30, 4e-30)),
        "asinh": Case(torch.asinh, given(0.0, 1e-20, -1e30)),
        "diagonal": Case(written_through_a_diagonal, random(3, 4)),
    }
    assert not failures(cases)


def test_random_layers_and_factories_have_their_distributions():
    shape = 100, 40, 2, 2
    draws = {  # With the mean and the deviation that each has for an input of ones.
        "dropout2d": (lambda x: F.dropout2d(x, 0.2), 1, 0.5),
        "rrelu": (lambda x: F.rrelu(-x, 0.1, 0.7, training=True), -0.4, 0.6 / 12**0.5),
        "alpha_dropout": (lambda x: F.alpha_dropout(torch.randn_like(x), 0.2, True), 0, 1),
        "normal": (lambda x: torch.normal(x, 0.5), 1, 0.5),
        "normal_": (lambda x: torch.empty_like(x).normal_(2, 0.25), 2, 0.25),
        "randint": (lambda x: torch.randint(-1, 1, x.shape), -0.5, 0.5),
        "exponential_": (lambda x: torch.empty_like(x).exponential_(2), 0.5, 0.5),
    }

    def loss(m):
        m.results.copy_(torch.stack([draw(m.ones).detach() for draw, _, _ in draws.values()]))
        return m.ones.sum()

    model = Formula(loss, ones=torch.ones(shape))
    model.register_buffer("results", torch.zeros(len(draws), *shape))
    berth.compile(model, ())()
    for (name, (_, *moments)), result in zip(draws.items(), model.results, strict=True):
        assert [result.mean(), result.std()] == pytest.approx(moments, abs=0.03), name
    assert torch.equal(model.results[0].amin((2, 3)), model.results[0].amax((2, 3)))
