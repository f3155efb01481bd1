"""Matrix products, normalization, softmax, attention and dropout, each kept whole."""

import math
from collections.abc import Sequence
from functools import partial

import torch

from ..._sizes.symbolic import Size, prod
from .. import ops
from ..ir import PRODUCT_TYPES, Scalar, UnsupportedError, Value, literal
from ..registry import Call, lowers
from .elementwise import scaled
from .grouped import with_chosen_matrices
from .reductions import unbiasing


@lowers("matmul", "mm", "bmm", "mv", "dot")
def matmul(call: Call, x: Value, y: Value) -> Value:
    x = ops.reshape(x, (1, *x.shape)) if x.rank == 1 else x
    y = ops.reshape(y, (*y.shape, 1)) if y.rank == 1 else y
    return ops.reshape(with_chosen_matrices(x, y) or ops.matmul(x, y), call.shape)


@lowers("linear")
def linear(call: Call, x: Value, weight: Value, bias: Value | None = None) -> Value:
    product = matmul(call, x, ops.move_axis(weight, 0, weight.rank - 1))
    return ops.add(product, bias) if bias else product


@lowers("addmm", "baddbmm", "addmv")
def addmm(
    call: Call, base: Value, x: Value, y: Value, beta: Scalar = 1, alpha: Scalar = 1
) -> Value:
    product = scaled(matmul(call, x, y), alpha)
    return ops.add(product, scaled(base, beta)) if beta else product


def _normalize(name: str, x: Value, axes: Sequence[int], epsilon: float) -> Value:
    return ops.emit(f"{name} $0 over {list(axes)} epsilon {literal(epsilon)}", [x])


def _affine(x: Value, weight: Value | None, bias: Value | None) -> Value:
    x = ops.mul(x, weight) if weight else x
    return ops.add(x, bias) if bias else x


def _per_channel(vector: Value, x: Value) -> Value:
    return ops.reshape(vector, vector.shape + (1,) * (x.rank - 2))


def _channel_affine(x: Value, weight: Value | None, bias: Value | None) -> Value:
    return _affine(x, weight and _per_channel(weight, x), bias and _per_channel(bias, x))


@lowers("layer_norm")
def layer_norm(
    _call: Call,
    x: Value,
    shape: Sequence[int],
    weight: Value | None = None,
    bias: Value | None = None,
    epsilon: float = 1e-5,
    _cudnn: bool = True,
) -> Value:
    axes = range(x.rank - len(shape), x.rank)
    return _affine(_normalize("normalize", x, axes, epsilon), weight, bias)


@lowers("rms_norm")
def rms_norm(
    _call: Call,
    x: Value,
    shape: Sequence[int],
    weight: Value | None = None,
    epsilon: float | None = None,
) -> Value:
    axes = range(x.rank - len(shape), x.rank)
    epsilon = torch.finfo(x.dtype).eps if epsilon is None else epsilon
    return _affine(_normalize("rms_normalize", x, axes, epsilon), weight, None)


@lowers("group_norm")
def group_norm(
    _call: Call,
    x: Value,
    groups: int,
    weight: Value | None = None,
    bias: Value | None = None,
    epsilon: float = 1e-5,
    _cudnn: bool = True,
) -> Value:
    grouped = ops.reshape(x, ops.resized(x.shape, 1, groups, x.shape[1] // groups))
    normalized = _normalize("normalize", grouped, range(2, grouped.rank), epsilon)
    return _channel_affine(ops.reshape(normalized, x.shape), weight, bias)


@lowers("batch_norm")
def batch_norm(
    call: Call,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value | None,
    variance: Value | None,
    training: bool,
    momentum: float,
    epsilon: float,
    _cudnn: bool,
) -> Value:
    if 0 in x.shape:  # It has no statistics, and leaves the running ones alone.
        return _channel_affine(x, weight, bias)
    if mean and variance and not training:
        scale = ops.unary("rsqrt", ops.add(variance, epsilon))
        centered = ops.sub(x, _per_channel(mean, x))
        return _channel_affine(centered, _affine(scale, weight, None), bias)

    axes = [0, *range(2, x.rank)]
    if mean and variance:
        count = prod(x.shape[axis] for axis in axes)
        batch_mean = ops.reduce("mean", ops.detach(x), axes)
        biased = ops.reduce("variance", ops.detach(x), axes)
        unbiased = ops.mul(biased, unbiasing(count, 1 if count != 1 else 0))
        for position, old, new in ((3, mean, batch_mean), (4, variance, unbiased)):
            call.write(position, ops.add(ops.mul(old, 1 - momentum), ops.mul(new, momentum)))
    return _channel_affine(_normalize("normalize", x, axes, epsilon), weight, bias)


def _softmax(name: str, call: Call, x: Value, axis: int, _dtype: object = None) -> Value:
    x = ops.reshape(ops.cast(x, call.dtype), x.shape or (1,))
    return ops.reshape(ops.emit(f"{name} $0 axis {axis % x.rank}", [x]), call.shape)


lowers("softmax.int", "_softmax")(partial(_softmax, "softmax"))
lowers("log_softmax.int", "_log_softmax")(partial(_softmax, "log_softmax"))


@lowers("dropout")
def dropout(_call: Call, x: Value, probability: float, train: bool) -> Value:
    if not (train and probability):
        return x
    if probability == 1:
        return ops.mul(x, 0)
    return ops.emit(f"dropout $0 probability {literal(probability)}", [x])


@lowers("scaled_dot_product_attention")
def attention(
    call: Call,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Value:
    if query.dtype not in PRODUCT_TYPES:
        raise UnsupportedError(f"on {query.dtype}")
    if 0 in call.shape or key.shape[-2] == 0:
        return ops.full(call.shape, 0, call.dtype)
    if query.shape[-1] == 0:
        raise UnsupportedError("on keys with no features")
    features, _ = (int(x.shape[-1]) for x in (query, value))  # Kernels are made for these.
    scale = 1 / math.sqrt(features) if scale is None else scale
    *batch, heads, _, _ = (1,) * (4 - len(call.shape)) + call.shape

    def four_axes(x: Value, may_broadcast: bool = False) -> Value:
        x = ops.reshape(x, (1,) * (len(batch) + 3 - x.rank) + x.shape)
        if not may_broadcast or prod(x.shape[:-3]) != 1:
            x = ops.broadcast(x, (*batch, *x.shape[-3:]))
        return ops.flatten(x, 0, len(batch))

    query, key, value = _repeat_heads(four_axes(query), heads), four_axes(key), four_axes(value)
    shared = key.shape[1]
    shared = shared if shared == value.shape[1] else math.lcm(shared, value.shape[1])
    key, value = _repeat_heads(key, shared), _repeat_heads(value, shared)
    mask = mask and four_axes(mask, may_broadcast=True)
    form = f"attention $0, $1, $2{' mask $3' if mask else ''} scale {literal(scale)}"
    form += " causal" if is_causal else ""
    operands = [query, key, value, *([mask] if mask else [])]
    if dropout_p:
        form += f" dropout {literal(float(dropout_p))} seeds ${len(operands)}"
        operands.append(ops.random(query.shape[:3], torch.int64))
    result = ops.emit(form, operands, (*query.shape[:3], value.shape[3]))
    return ops.reshape(result, call.shape)


def _repeat_heads(x: Value, heads: Size) -> Value:
    batch, own, *rest = x.shape
    if own == heads:
        return x
    repeated = ops.broadcast(
        ops.reshape(x, (batch, own, 1, *rest)), (batch, own, heads // own, *rest)
    )
    return ops.flatten(repeated, 1, 3)
