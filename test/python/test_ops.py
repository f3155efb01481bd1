"""Each family of ops, forward and gradient. A family's cases share one build."""

import math
from functools import partial
from importlib import import_module

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import berth
from berth._lowering.registry import LOWERINGS
from support import assert_match, references

INDICES = torch.tensor([[2, 0, 2, 1, 4], [1, 1, 3, 0, 0]])
LABELS = torch.tensor([1, -100, 4, 1])
WEIGHTS = torch.tensor([0.5, 2.0, 1.0, 3.0, 0.25])
TIES = [[1.0, 3.0, 3.0, 0.0, -1.0], [0.0, 0.0, -1.0, 1.0, 1.0]]
SEEN = torch.tensor([[1, 0, 1, 1, 0], [0, 0, 0, 0, 0], [1, 1, 1, 1, 1]], dtype=torch.bool)


def case(function, *operands):
    """Operands are shapes of random tensors, or lists of values; the default is one [4, 5]."""
    return function, operands or [(4, 5)]


def write_through_views(x):
    y = x.clone()
    row = y[1]
    y.expand(0, *y.shape).mul_(2)
    y.t()[::2].mul_(x.t()[::2])
    y.view(-1)[3:9] += 1
    y[2] = x[0].exp()
    y[:, 4].zero_()
    return y + row


def write_at_indices(x):
    y = x * 1
    y[y > 0.5] = 2.0
    y[torch.tensor([3, -4])] = x[:2].sin()
    return y.index_put((INDICES[1] % 4, INDICES[0]), x[0], accumulate=True)


def write_twice(x):
    """Eager lets any of the repeated writes win, so they are equal but for their gradients."""
    equal, twice = 1 + (x - x.detach()), torch.tensor([2, 1, 2, 0, 2])
    return (
        x.index_copy(1, twice, equal)
        + x.index_copy(1, twice[:3], equal[:, :3]).sin()
        + x.scatter(1, INDICES, equal[:2]).exp()
        + x.index_fill(1, twice, x[0, 0]).cos()
    )


def without_gradient(x):
    with torch.no_grad():
        scale = x.exp().add_(1)
    return x * scale + x.detach() * x


def attend(**options):
    return lambda q, k, v: F.scaled_dot_product_attention(q, k, v, **options)


def weighted(loss, **options):
    return lambda x: loss(x, LABELS, WEIGHTS.to(x.dtype), **options)


QKV = (2, 2, 3, 4), (2, 2, 5, 4), (2, 2, 5, 6)
IMAGES = (2, 4, 7, 6)

FAMILIES = {
    "elementwise": {
        "arithmetic": case(lambda x, y: (x + y) * x - y / (x * x + 1), (4, 5), (5,)),
        "scalars": case(lambda x: (1 - x).add(x, alpha=3) + 2 / (x.abs() + 1) + 1e-30 * x),
        "exponentials": case(lambda x: x.exp().log1p() + x.expm1() + (x * x + 1).log()),
        "logarithms": case(lambda x: (x * x + 1).log2() + x.exp().log10()),
        "roots": case(lambda x: (x * x + 1).sqrt() + (x * x + 2).rsqrt()),
        "angles": case(lambda x, y: x.sin() * y.cos() + x.atan2(y), (4, 5), (4, 1)),
        "powers": case(lambda x: x**2 + x**3 + 2**x + (x.abs() + 1) ** x),
        "rounding": case(lambda x: x * (x.floor() + x.ceil() + x.trunc() + x.round() + x.sign())),
        "remainders": case(lambda x: x % 0.7 + x.fmod(-0.6) + x * (x.detach() // 0.3)),
        "integers": case(lambda x: x * ((INDICES - 2) // 2 + (INDICES - 3) % 3 + INDICES**3), (5,)),
        "promotion": case(lambda x: x * (INDICES / 2 + (INDICES > 1.5) + x.double()), (5,)),
        "logic": case(lambda x: torch.where((x > 0) & ~(x > 1) | ((x < -1) > (x < -2)), x, 0.5)),
        "infinity": case(lambda x: x.masked_fill(x > 1, -math.inf).exp()),
        "gelu": case(lambda x: F.gelu(x) + F.gelu(x + 1, approximate="tanh") + x.erf()),
        "sigmoids": case(lambda x: x.sigmoid() + F.silu(x) + x.tanh() + F.mish(x) + F.hardswish(x)),
        "rectifiers": case(lambda x: x.relu() + F.leaky_relu(x) + F.selu(x) + F.relu6(4 * x)),
        "no overflow": case(lambda x: F.softplus(x) + F.elu(x) + F.logsigmoid(x), [-200, 0, 200]),
        "kinks": case(lambda x: x.relu() + 2 * x.abs() + 4 * F.hardtanh(x), TIES),
        "clamp at a bound": case(lambda x: x.clamp(0, 1) + 2 * x.clamp_max(3), TIES),
        "clamp at a tensor": case(lambda x, y: x.clamp(min=y), TIES, [0, 3, 1, 1, 1]),
        "maximum ties": case(lambda x: x[0].maximum(x[1] + 1) + 3 * x[1].minimum(-x[0]), TIES),
        "no gradient": case(without_gradient),
    },
    "movement": {
        "reshapes": case(lambda x: x.view(2, 10).t().reshape(4, 5).unsqueeze(1).flatten(1)),
        "permute": case(lambda x: x.permute(2, 0, -2).movedim(0, 1), (2, 3, 4)),
        "slices": case(lambda x: x[1:, ::2] * x[-1, 1:4] + x[:100, -2][:3]),
        "expand and repeat": case(lambda x: x[:, :1].expand(2, 4, 10) * x.repeat(2, 1, 2)),
        "split and join": case(lambda x: torch.cat([*x.split(2, 1)[::-1], x[:, :0]], 1)),
        "stack": case(lambda x: torch.stack(x.unbind(0)[::-1], 1) + x.t().chunk(2, 1)[0][:, :1]),
        "flip and roll": case(lambda x: x.flip(0, 1) + x.roll(2, 1)),
        "pads": case(lambda x: F.pad(x, (1, -2, 0, 1)) + F.pad(x, (-1, 0, 1, 0), value=3.0)),
        "triangles": case(lambda x: x.tril() + 2 * x.triu(2) + x.diff(dim=1, prepend=x[:, :1])),
        "factories": case(lambda x: x * torch.arange(1, 3.5, 0.5) + torch.full_like(x, 2)),
        "literal": case(lambda x: x * torch.tensor([1.5, -2, 1e-20, 0, 7]) + torch.eye(4, 5)),
        "in place": case(write_through_views),
        "gather": case(lambda x: x.gather(1, INDICES) + x.index_select(0, INDICES[1, 1:3])),
        "negative indices": case(lambda x: x[:, INDICES - 3]),
        "two indices": case(lambda x: x[INDICES % 4, :, -INDICES[0]], (4, 2, 5)),
        "scatter": case(lambda x: x.scatter_add(1, INDICES, x[:2]).scatter(1, INDICES[:, :1], 2.0)),
        "assignment": case(write_at_indices),
        "repeated writes": case(write_twice),
        "one hot": case(lambda x: x * F.one_hot(INDICES[0], 5), (5,)),
        "embedding": case(lambda x: F.embedding(INDICES, x, padding_idx=1), (6, 3)),
    },
    "reductions": {
        "sums": case(lambda x: x.sum(0) + x.sum(-1, keepdim=True) + x.mean() + (x > 0).sum()),
        "product": case(lambda x: x.prod(1), TIES),
        "ties share": case(lambda x: x.amax(1) + 3 * x.amin((0, 1)) + 5 * x.max(), TIES),
        "first tie wins": case(lambda x: x.max(1).values + 3 * x.min(1).values, TIES),
        "positions": case(lambda x: x[:, 0] * (x.argmax(1) + 10 * x.argmin(1) + x.argmax()), TIES),
        "any and all": case(lambda x: x[:, 0] * ((x > 2).any(1) + 2 * (x < 2).all(1)), TIES),
        "spread": case(lambda x: x.var(0) + x.std(0, correction=0) + torch.var_mean(x)[1]),
        "norms": case(lambda x: x.norm(dim=1) + x.norm(1, dim=1) + x.norm(3), [[0, 0], [1, -2]]),
        "unit length": case(F.normalize),
        "logsumexp": case(lambda x: (100 * x).logsumexp(1)),
        "cumsum": case(lambda x: x.cumsum(0) * (x > 0).cumsum(1)),
    },
    "layers": {
        "linear": case(F.linear, (2, 3, 5), (4, 5), (4,)),
        "matmul": case(lambda x, y, v: v @ (x @ y) @ v, (2, 1, 4, 5), (3, 5, 4), (4,)),
        "addmm": case(lambda b, x: torch.addmm(b, x, x.t(), beta=2, alpha=0.5), (4,), (4, 5)),
        "einsum": case(lambda x, y: torch.einsum("bij,bkj->ik", x, y), (2, 3, 4), (2, 5, 4)),
        "layer norm": case(lambda x, w: F.layer_norm(x, (3, 4), w, w * w), (2, 3, 4), (3, 4)),
        "rms norm": case(lambda x, w: F.rms_norm(x, (5,), w), (4, 5), (5,)),
        "group norm": case(lambda x, w: F.group_norm(x, 2, w, w * w), (2, 4, 3), (4,)),
        "instance norm": case(F.instance_norm, (2, 3, 5)),
        "softmax": case(lambda x: x.softmax(0) + x.log_softmax(-1)),
        "attention": case(attend(), *QKV),
        "causal attention": case(attend(is_causal=True, scale=0.3), *QKV),
        "fully masked row": case(attend(attn_mask=SEEN), *QKV),
        "grouped heads": case(attend(enable_gqa=True), (2, 4, 3, 4), *QKV[1:]),
        "learned bias": case(F.scaled_dot_product_attention, *QKV, (2, 3, 5)),
        "attention of rank 3": case(attend(), (2, 3, 4), (2, 5, 4), (2, 5, 4)),
    },
    "convolution": {
        "bias": case(partial(F.conv2d, padding=1), IMAGES, (5, 4, 3, 3), (5,)),
        "strided": case(partial(F.conv2d, stride=(2, 3), dilation=(2, 1)), IMAGES, (3, 4, 2, 3)),
        "same, even": case(partial(F.conv2d, padding="same"), IMAGES[1:], (3, 4, 2, 4)),
        "groups": case(partial(F.conv2d, groups=2), IMAGES, (10, 2, 1, 1)),
        "depthwise": case(partial(F.conv2d, stride=2, padding=2, groups=4), IMAGES, (4, 1, 5, 5)),
        "one axis": case(partial(F.conv1d, stride=2, padding=3), (2, 3, 9), (4, 3, 4), (4,)),
        "transposed": case(
            partial(
                F.conv_transpose2d, stride=(2, 3), padding=(1, 0), output_padding=(1, 2), groups=2
            ),
            IMAGES,
            (4, 3, 3, 2),
            (6,),
        ),
        "transposed, one axis": case(partial(F.conv_transpose1d, dilation=3), (2, 3, 5), (3, 2, 2)),
        "shared weight": case(lambda x, w: x + F.conv2d(F.conv2d(x, w), w), IMAGES, (4, 4, 1, 1)),
        "views": case(lambda x, w: F.conv2d(x[:, 1:].flip(3), w.mT), IMAGES, (2, 3, 1, 2)),
    },
    "pooling": {
        "max": case(lambda x: F.max_pool2d(x, 3, 2, 1), IMAGES),
        "first tie wins": case(lambda x: F.max_pool2d(x[None], 2, 1), TIES),
        "max, dilated": case(lambda x: F.max_pool1d(x, 3, 2, 1, 2, ceil_mode=True), (2, 3, 10)),
        "positions": case(
            lambda x: torch.mul(*F.max_pool2d(x, 3, 2, 1, return_indices=True)), IMAGES
        ),
        "adaptive max": case(lambda x: torch.mul(*F.adaptive_max_pool2d(x, (3, 4), True)), IMAGES),
        "global max": case(lambda x: F.adaptive_max_pool2d(x, 1), IMAGES),
        "average": case(lambda x: F.avg_pool2d(x, 3, 2, 1, ceil_mode=True), IMAGES),
        "padding not counted": case(lambda x: F.avg_pool1d(x, 3, 2, 1, True, False), (2, 3, 8)),
        "divisor": case(lambda x: F.avg_pool2d(x, (2, 3), divisor_override=5), IMAGES[1:]),
        "adaptive average": case(lambda x: F.adaptive_avg_pool2d(x, (3, 8)), IMAGES),
        "adaptive, even": case(lambda x: F.adaptive_avg_pool2d(x, (1, 3)), IMAGES),
    },
    "losses": {
        "mean of counted labels": case(lambda x: F.cross_entropy(x, LABELS)),
        "class weights": case(weighted(F.cross_entropy)),
        "label smoothing": case(weighted(F.cross_entropy, label_smoothing=0.2)),
        "unreduced": case(weighted(F.cross_entropy, reduction="none")),
        "classes in the middle": case(lambda x: F.cross_entropy(x, INDICES), (2, 6, 5)),
        "soft targets": case(lambda x: F.cross_entropy(x, x.softmax(0), label_smoothing=0.1)),
        "likelihood": case(weighted(F.nll_loss)),
        "regression": case(lambda x: F.mse_loss(x, x.sin()) + F.smooth_l1_loss(x, -x)),
        "binary": case(lambda x: F.binary_cross_entropy_with_logits(x, x.sigmoid() ** 2), TIES),
        "divergence": case(lambda x: F.kl_div(x, x.softmax(0), reduction="batchmean")),
    },
}


class Case(nn.Module):
    """Keeps its result in a buffer, and returns a random projection of it."""

    def __init__(self, function, operands):
        super().__init__()
        self.function = function
        self.operands = nn.ParameterList(
            torch.randn(each) if isinstance(each, tuple) else torch.tensor(each).float()
            for each in operands
        )
        shape = function(*self.operands).shape
        self.register_buffer("result", torch.zeros(shape))
        self.register_buffer("direction", torch.randn(shape))

    def forward(self):
        result = self.function(*self.operands)
        self.result.copy_(result.detach())
        return (result * self.direction).sum()

    def gradients(self):
        return {name: p.grad for name, p in self.named_parameters()}


class Family(nn.ModuleDict):
    def forward(self):
        return sum(each() for each in self.values())


@pytest.mark.filterwarnings("ignore:Using padding=.same.")
@pytest.mark.parametrize("family", FAMILIES)
def test_results_and_gradients_match_eager(family, target):
    model = Family({name: Case(*each) for name, each in FAMILIES[family].items()})
    eager, exact = references(model)
    berth.compile(model, ())()
    eager().backward()
    exact().backward()

    failures = []
    for name in model:
        cases = model[name], eager[name], exact[name]
        try:
            assert_match(*({"result": each.result} for each in cases))
            assert_match(*(each.gradients() for each in cases))
        except AssertionError as error:
            failures.append(f"{name}: {error}")
    assert not failures, "\n".join(failures)


def test_every_lowering_names_an_op_of_pytorch():
    for library in ("bitsandbytes", "transformers.integrations.moe"):  # They register ops.
        import_module(library)
    for name in LOWERINGS:
        namespace, packet, overload = name.split(".")
        assert overload in getattr(getattr(torch.ops, namespace), packet).overloads(), name
