"""Arithmetic, comparisons, logic and activations."""

import math
from functools import cache, partial

import torch
from torch.utils._python_dispatch import _disable_current_modes

from .. import ops
from ..ir import Scalar, Value
from ..ops import Operand
from ..registry import Call, lowers, promote_together


def _unary(name: str, call: Call, x: Value) -> Value:
    return ops.unary(name, *call.promote(x))


def _rounding(name: str, call: Call, x: Value) -> Value:
    return ops.unary(name, x) if call.dtype.is_floating_point else x


def _binary(name: str, call: Call, x: Operand, y: Operand) -> Value:
    if call.dtype == torch.bool:
        name = {"add": "or", "maximum": "or", "mul": "and", "minimum": "and"}.get(name, name)
    return ops.binary(name, *call.promote(x, y))


def _comparison(predicate: str, _call: Call, x: Operand, y: Operand) -> Value:
    x, y = promote_together(x, y)
    if x.dtype == torch.bool and predicate not in ("eq", "ne"):  # As an i1, true is -1.
        x, y = ops.cast(x, torch.int8), ops.cast(y, torch.int8)
    return ops.compare(predicate, x, y)


for _name in ("abs", "neg", "exp", "expm1", "log", "log1p", "sqrt", "rsqrt", "sin", "cos"):
    lowers(_name)(partial(_unary, _name))
for _name in ("tanh", "erf", "sigmoid", "silu"):
    lowers(_name)(partial(_unary, _name))
for _name in ("floor", "ceil", "trunc", "round"):
    lowers(_name)(partial(_rounding, _name))
for _name in ("maximum", "minimum", "atan2"):
    lowers(_name)(partial(_binary, _name))
for _name in ("mul", "div"):
    lowers(f"{_name}.Tensor", f"{_name}.Scalar")(partial(_binary, _name))
for _name in ("and", "or", "xor"):
    lowers(f"bitwise_{_name}.Tensor", f"bitwise_{_name}.Scalar", f"logical_{_name}")(
        partial(_binary, _name)
    )
for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    lowers(f"{_name}.Tensor", f"{_name}.Scalar")(partial(_comparison, _name))
lowers("bitwise_not", "logical_not")(partial(_unary, "not"))
lowers("fmod.Tensor", "fmod.Scalar")(partial(_binary, "rem"))


def scaled(x: Value, factor: Scalar) -> Value:
    return x if factor == 1 else ops.mul(x, factor)


@lowers("add.Tensor", "add.Scalar")
def add(call: Call, x: Operand, y: Operand, alpha: Scalar = 1) -> Value:
    return _binary("add", call, x, scaled(ops.cast(y, call.dtype), alpha))


@lowers("sub.Tensor", "sub.Scalar")
def sub(call: Call, x: Operand, y: Operand, alpha: Scalar = 1) -> Value:
    x, y = call.promote(x, y)
    return ops.sub(x, scaled(y, alpha))


@lowers("reciprocal")
def reciprocal(call: Call, x: Value) -> Value:
    return ops.div(*call.promote(1, x))


def _logarithm(base: float, call: Call, x: Value) -> Value:
    return ops.div(_unary("log", call, x), math.log(base))


lowers("log2")(partial(_logarithm, 2))
lowers("log10")(partial(_logarithm, 10))


def _wraps(remainder: Value, divisor: Value) -> Value:
    """Where rounding a quotient down differs from rounding it towards zero."""
    signs_differ = ops.compare("ne", ops.compare("lt", remainder, 0), ops.compare("lt", divisor, 0))
    return ops.binary("and", ops.compare("ne", remainder, 0), signs_differ)


@lowers("remainder.Tensor", "remainder.Scalar", "remainder.Scalar_Tensor")
def remainder(call: Call, x: Operand, y: Operand) -> Value:
    x, y = call.promote(x, y)
    rest = ops.binary("rem", x, y)
    return ops.select(_wraps(rest, y), ops.add(rest, y), rest)


@lowers("div.Tensor_mode", "div.Scalar_mode", "floor_divide", "floor_divide.Scalar")
def divide(call: Call, x: Operand, y: Operand, rounding_mode: str | None = "floor") -> Value:
    x, y = call.promote(x, y)
    quotient = ops.div(x, y)
    if rounding_mode is None:
        return quotient
    if rounding_mode == "trunc":
        return _rounding("trunc", call, quotient)
    # As Python does it: floor(x / y) is off by one where the division rounds up to an integer.
    rest = ops.binary("rem", x, y)
    whole = _rounding("round", call, ops.div(ops.sub(x, rest), y))
    floor = ops.select(_wraps(rest, y), ops.sub(whole, 1), whole)
    return ops.select(ops.compare("eq", y, 0), _rounding("floor", call, quotient), floor)


@lowers("pow.Tensor_Scalar", "pow.Tensor_Tensor", "pow.Scalar")
def power(call: Call, x: Operand, exponent: Operand) -> Value | None:
    if call.dtype.is_floating_point:
        return ops.binary("pow", *call.promote(x, exponent))
    if not isinstance(exponent, int) or exponent < 0:
        return None
    result, square = ops.full(call.shape, 1, call.dtype), ops.cast(x, call.dtype)
    for bit in reversed(f"{exponent:b}"):
        result = ops.mul(result, square) if bit == "1" else result
        square = ops.mul(square, square)
    return result


@lowers("sign", "sgn")
def sign(call: Call, x: Value) -> Value:
    positive, negative = call.promote(ops.compare("gt", x, 0), ops.compare("lt", x, 0))
    return x if x.dtype == torch.bool else ops.sub(positive, negative)


@lowers("isnan")
def isnan(_call: Call, x: Value) -> Value:
    return ops.compare("ne", x, x)


@lowers("where.self", "where.ScalarSelf", "where.ScalarOther", "where.Scalar")
def where(call: Call, condition: Value, x: Operand, y: Operand) -> Value:
    return ops.select(ops.cast(condition, torch.bool), *call.promote(x, y))


@lowers("masked_fill.Scalar", "masked_fill.Tensor")
def masked_fill(call: Call, x: Value, mask: Value, fill: Operand) -> Value:
    return where(call, mask, fill, x)


@cache
def _clamp_gradient_at_bound(tensor_bound: bool) -> float:
    """PyTorch has changed this between releases, so ask the one that is installed."""
    with _disable_current_modes(), torch.inference_mode(False), torch.enable_grad():
        x = torch.zeros((), device="cpu", requires_grad=True)
        clamped = x.clamp(min=x.detach()) if tensor_bound else x.clamp(min=0.0)
        return torch.autograd.grad(clamped, x)[0].item()


def _limit(x: Value, bound: Operand | None, beyond: str, gradient_at_bound: float) -> Value:
    """`x`, or the bound where `x` is `beyond` it, which is "l" (less) or "g" (greater)."""
    if bound is None:
        return x
    if gradient_at_bound == 0.5:
        return ops.binary("maximum" if beyond == "l" else "minimum", x, bound)
    return ops.select(ops.compare(beyond + ("t" if gradient_at_bound else "e"), x, bound), bound, x)


@lowers("clamp", "clamp.Tensor", "clamp_min", "clamp_min.Tensor")
def clamp(call: Call, x: Value, low: Operand | None = None, high: Operand | None = None) -> Value:
    share = _clamp_gradient_at_bound(isinstance(low, Value) or isinstance(high, Value))
    x = ops.cast(x, call.dtype)
    result = _limit(_limit(x, low, "l", share), high, "g", share)
    if not (isinstance(low, Value) and isinstance(high, Value)):
        return result
    # Eager does not split the gradient between bounds that meet.
    low, high = call.promote(low, high)
    unsplit = _limit(_limit(x, low, "l", 1), high, "g", 1)
    return ops.select(ops.compare("eq", low, high), unsplit, result)


@lowers("clamp_max", "clamp_max.Tensor")
def clamp_max(call: Call, x: Value, high: Operand) -> Value:
    return clamp(call, x, None, high)


@lowers("hardtanh")
def hardtanh(_call: Call, x: Value, low: Scalar = -1, high: Scalar = 1) -> Value:
    return _limit(_limit(x, low, "l", 0), high, "g", 0)


@lowers("hardsigmoid")
def hardsigmoid(call: Call, x: Value) -> Value:
    return ops.div(hardtanh(call, ops.add(x, 3), 0, 6), 6)


@lowers("hardswish")
def hardswish(call: Call, x: Value) -> Value:
    return ops.mul(x, hardsigmoid(call, x))


@lowers("relu")
def relu(_call: Call, x: Value) -> Value:
    return ops.unary("relu", x) if x.dtype.is_floating_point else ops.binary("maximum", x, 0)


@lowers("gelu")
def gelu(_call: Call, x: Value, approximate: str = "none") -> Value:
    if approximate == "none":
        return ops.unary("gelu", x)
    cubic = ops.add(x, ops.mul(ops.binary("pow", x, 3), 0.044715))
    tanh = ops.unary("tanh", ops.mul(cubic, math.sqrt(2 / math.pi)))
    return ops.mul(ops.mul(x, 0.5), ops.add(tanh, 1))


# The decompositions of these three overflow in the branch that they do not take, and the
# gradient of that branch, zero times infinity, is NaN.


def _softplus(x: Value, threshold: Scalar) -> Value:
    linear = ops.compare("gt", x, threshold)
    return ops.select(linear, x, ops.unary("log1p", ops.unary("exp", ops.select(linear, 0, x))))


@lowers("softplus")
def softplus(_call: Call, x: Value, beta: Scalar = 1, threshold: Scalar = 20) -> Value:
    return scaled(_softplus(scaled(x, beta), threshold), 1 / beta)


@lowers("log_sigmoid")
def log_sigmoid(_call: Call, x: Value) -> Value:
    return ops.unary("neg", _softplus(ops.unary("neg", x), 40))


@lowers("elu")
def elu(
    _call: Call, x: Value, alpha: Scalar = 1, scale: Scalar = 1, input_scale: Scalar = 1
) -> Value:
    positive = ops.compare("gt", x, 0)
    curve = ops.unary("expm1", scaled(ops.select(positive, 0, x), input_scale))
    return scaled(ops.select(positive, x, scaled(curve, alpha)), scale)
