"""Ops that make tensors, copy them or convert them."""

from functools import partial

import torch

from ..._sizes.symbolic import Size, highest
from .. import ops
from ..ir import HALVES, Scalar, UnsupportedError, Value
from ..ops import Operand
from ..registry import LOWERINGS, Call, lowers


def _filled(number: Scalar | Size, call: Call, *_args: object, **_options: object) -> Value:
    return ops.full(call.shape, number, call.dtype)


lowers("zeros", "zeros_like", "new_zeros", "zero")(partial(_filled, 0))
lowers("empty.memory_format", "empty_like", "new_empty", "empty_strided")(partial(_filled, 0))
lowers("empty_permuted", "new_empty_strided")(partial(_filled, 0))
lowers("ones", "ones_like", "new_ones")(partial(_filled, 1))


@lowers("full", "full_like", "fill.Scalar", "fill.Tensor", "copy")
def fill(call: Call, _like: object, contents: Operand, *_args: object, **_options: object) -> Value:
    if isinstance(contents, Value):
        return ops.broadcast(ops.cast(contents, call.dtype), call.shape)
    return _filled(contents, call)


@lowers("new_full")
def new_full(call: Call, _like: Value, _size: object, number: Scalar, **_options: object) -> Value:
    return _filled(number, call)


@lowers("scalar_tensor")
def scalar_tensor(call: Call, number: Scalar, **_options: object) -> Value:
    return _filled(number, call)


@lowers("arange")
def arange_to(call: Call, _end: Scalar, **_options: object) -> Value:
    return ops.iota(call.shape[0])


@lowers("arange.start", "arange.start_step")
def arange(call: Call, start: Scalar, _end: Scalar, step: Scalar = 1, **_options: object) -> Value:
    exact = torch.float64 if call.dtype.is_floating_point else torch.int64
    steps = ops.cast(ops.iota(call.shape[0]), exact)
    steps = steps if step == 1 else ops.mul(steps, step)
    return steps if start == 0 else ops.add(steps, start)


@lowers("eye", "eye.m")
def eye(call: Call, *_sizes: int, **_options: object) -> Value:
    return ops.compare("eq", ops.positions(call.shape, 0), ops.positions(call.shape, 1))


@lowers("clone", "contiguous", "alias", "lift_fresh", "lift_fresh_copy", "_to_copy")
@lowers("to.dtype", "to.dtype_layout", "to.device", "to.other")
def same(_call: Call, x: Value, *_args: object, **_options: object) -> Value:
    return x


@lowers("detach")
def detach(_call: Call, x: Value) -> Value:
    return ops.detach(x)


@torch.library.custom_op("berth::overwrite", mutates_args=())
def overwrite(old: torch.Tensor, new: torch.Tensor) -> torch.Tensor:
    """For decompositions, since ATen has no such op: `new`, whose gradient goes to `old`."""
    return new.clone()


overwrite.register_fake(lambda _old, new: torch.empty_like(new))
LOWERINGS["berth.overwrite.default"] = lambda _call, old, new: ops.overwrite(old, new)


def _uniform(call: Call, generator: object) -> Value:
    if generator is not None:
        raise UnsupportedError("with a generator of its own")
    return ops.random(call.shape)


def _fraction(call: Call, generator: object) -> Value:
    """Below 1 in the result's type, to which it could otherwise round up."""
    x = _uniform(call, generator)
    if call.dtype in HALVES:
        steps = 2 / torch.finfo(call.dtype).eps
        x = ops.div(ops.unary("floor", ops.mul(x, steps)), steps)
    return ops.cast(x, call.dtype)


@lowers("rand", "rand_like")
def rand(call: Call, _like: object, **_options: object) -> Value:
    return _fraction(call, None)


@lowers("uniform")
def uniform(
    call: Call, _like: Value, low: float = 0, high: float = 1, generator: object = None
) -> Value:
    return ops.add(ops.mul(_fraction(call, generator), high - low), low)


@lowers("randint", "randint.low", "randint_like", "randint_like.low_dtype")
def randint(call: Call, *arguments: object, **_options: object) -> Value:
    low, high = [0, *(each for each in arguments if isinstance(each, Size))][-2:]
    if highest(high - low) > 1 << 32:
        raise UnsupportedError("with more than 2^32 values")
    # One draw has 24 bits, which would favour some values of a wide range.
    coarse, fine = (ops.cast(ops.random(call.shape), torch.float64) for _ in range(2))
    fraction = ops.add(coarse, ops.mul(fine, 2**-24))
    return ops.add(ops.cast(ops.mul(fraction, high - low), torch.int64), low)


@lowers("bernoulli", "bernoulli.p", "bernoulli.Tensor")
def bernoulli(call: Call, x: Value, p: Operand | None = None, generator: object = None) -> Value:
    return ops.compare("lt", _uniform(call, generator), x if p is None else p)


@lowers("randn", "randn_like")
def randn(call: Call, _like: object, **_options: object) -> Value:
    """By the Box-Muller transform."""
    radius = ops.unary("sqrt", ops.mul(ops.unary("log", ops.sub(1, ops.random(call.shape))), -2))
    return ops.mul(radius, ops.unary("cos", ops.mul(ops.random(call.shape), 2 * torch.pi)))
