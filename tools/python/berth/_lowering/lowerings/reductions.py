"""Ops that combine elements along axes."""

import math
from collections.abc import Sequence
from functools import partial

import torch

from ..._sizes.symbolic import Size, prod
from .. import ops
from ..ir import Scalar, Value
from ..registry import Call, lowers

Axes = int | Sequence[int] | None


def _axes(x: Value, axes: Axes) -> list[int]:
    """In PyTorch, no axes at all means every axis."""
    listed = [axes] if isinstance(axes, int) else axes or range(x.rank)
    return sorted(axis % x.rank for axis in listed) if x.rank else []


def _numeric(x: Value) -> Value:
    return ops.cast(x, torch.int8) if x.dtype == torch.bool else x


def _reduce(
    name: str, call: Call, x: Value, axes: Axes = None, keepdim: bool = False, dtype: object = None
) -> Value:
    return ops.reduce(name, _numeric(ops.cast(x, call.dtype)), _axes(x, axes), keepdim)


def _logical(name: str, call: Call, x: Value, axes: Axes = None, keepdim: bool = False) -> Value:
    if axes == [] or 0 in x.shape:
        return ops.full(call.shape, name == "min", torch.bool) if 0 in x.shape else x
    return _reduce(name, call, x, axes, keepdim)


lowers("sum", "sum.dim_IntList")(partial(_reduce, "sum"))
lowers("mean", "mean.dim")(partial(_reduce, "mean"))
lowers("prod", "prod.dim_int")(partial(_reduce, "product"))
lowers("amax", "max")(partial(_reduce, "max"))
lowers("amin", "min")(partial(_reduce, "min"))
lowers("any", "any.dim", "any.dims")(partial(_logical, "max"))
lowers("all", "all.dim", "all.dims")(partial(_logical, "min"))


@lowers("argmax")
def argmax(call: Call, x: Value, axis: int | None = None, keepdim: bool = False) -> Value:
    if x.rank == 0:
        return ops.full(call.shape, 0, torch.int64)
    return ops.reduce("argmax", _numeric(x), _axes(x, axis), keepdim)


@lowers("argmin")
def argmin(call: Call, x: Value, axis: int | None = None, keepdim: bool = False) -> Value:
    # The complement reverses the order of integers, and unlike negation it cannot overflow.
    return argmax(call, ops.unary("neg" if x.dtype.is_floating_point else "not", x), axis, keepdim)


def _extreme(largest: bool, call: Call, x: Value, axis: int, keepdim: bool = False) -> list[Value]:
    """The gradient goes to the first of tied elements, so the value is picked by its index."""
    if x.rank == 0:
        return [x, argmax(call, x)]
    indices = (argmax if largest else argmin)(call, x, axis, True)
    return [ops.reshape(v, call.shape) for v in (ops.gather(x, indices, axis % x.rank), indices)]


lowers("max.dim")(partial(_extreme, True))
lowers("min.dim")(partial(_extreme, False))


def unbiasing(count: Size, correction: Scalar) -> ops.Operand:
    """The factor from the variance of `count` numbers to its estimate."""
    if isinstance(count, int):
        return count / (count - correction) if count > correction else math.inf
    total = ops.cast(count, torch.float64)
    return ops.div(total, ops.binary("maximum", ops.sub(total, correction), 0))


@lowers("var.correction")
def variance(
    _call: Call,
    x: Value,
    axes: Axes = None,
    correction: Scalar | None = None,
    keepdim: bool = False,
) -> Value:
    x = ops.reshape(x, (1,)) if x.rank == 0 and not keepdim else x
    axes = _axes(x, axes)
    count = prod(x.shape[axis] for axis in axes)
    correction = 1 if correction is None else correction
    biased = ops.reduce("variance", x, axes, keepdim) if axes else ops.sub(x, x)
    return ops.mul(biased, unbiasing(count, correction)) if correction else biased


@lowers("var_mean.correction")
def variance_and_mean(
    call: Call, x: Value, axes: Axes = None, correction: Scalar | None = None, keepdim: bool = False
) -> list[Value]:
    return [variance(call, x, axes, correction, keepdim), _reduce("mean", call, x, axes, keepdim)]


def _power(x: Value, exponent: Scalar) -> Value:
    """With the gradient 0 at 0, as PyTorch's norms and deviations have it."""
    zero = ops.compare("eq", x, 0)
    safe = ops.select(zero, 1, x)
    power = ops.unary("sqrt", safe) if exponent == 0.5 else ops.binary("pow", safe, exponent)
    return ops.select(zero, 0 if exponent > 0 else math.inf, power)


@lowers("std.correction")
def deviation(
    call: Call, x: Value, axes: Axes = None, correction: Scalar | None = None, keepdim: bool = False
) -> Value:
    return _power(variance(call, x, axes, correction, keepdim), 0.5)


@lowers("std_mean.correction")
def deviation_and_mean(
    call: Call, x: Value, axes: Axes = None, correction: Scalar | None = None, keepdim: bool = False
) -> list[Value]:
    return [deviation(call, x, axes, correction, keepdim), _reduce("mean", call, x, axes, keepdim)]


@lowers("linalg_vector_norm")
def vector_norm(
    call: Call,
    x: Value,
    order: Scalar = 2,
    axes: Axes = None,
    keepdim: bool = False,
    dtype: object = None,
) -> Value | None:
    if order in (0, 1, math.inf, -math.inf):
        return None
    x = ops.cast(x, call.dtype)
    powers = ops.mul(x, x) if order == 2 else _power(ops.unary("abs", x), order)
    return _power(_reduce("sum", call, powers, axes, keepdim), 1 / order)


@lowers("logsumexp")
def logsumexp(call: Call, x: Value, axes: Axes, keepdim: bool = False) -> Value:
    x, axes = ops.cast(x, call.dtype), _axes(x, axes)
    largest = ops.reduce("max", ops.detach(x), axes, keep=True)
    shift = ops.select(ops.compare("eq", ops.unary("abs", largest), math.inf), 0, largest)
    total = ops.reduce("sum", ops.unary("exp", ops.sub(x, shift)), axes, keep=True)
    return ops.reshape(ops.add(ops.unary("log", total), shift), call.shape)


@lowers("cumsum")
def cumsum(call: Call, x: Value, axis: int, dtype: object = None) -> Value:
    x = ops.cast(x, call.dtype if call.dtype.is_floating_point else torch.int64)
    return ops.emit(f"cumsum $0 axis {axis % x.rank}", [x]) if x.rank else x
