"""Ops that work on each element by itself."""

import math
from collections.abc import Callable
from functools import partial, reduce

import torch
import torch.nn.functional as F
from torch import Tensor

from ..registry import defines

_PLAIN: dict[str, Callable[..., Tensor]] = {
    "Abs": torch.abs,
    "Acos": torch.acos,
    "Acosh": torch.acosh,
    "Add": torch.add,
    "And": torch.logical_and,
    "Asin": torch.asin,
    "Asinh": torch.asinh,
    "Atan": torch.atan,
    "Atanh": torch.atanh,
    "BitwiseAnd": torch.bitwise_and,
    "BitwiseNot": torch.bitwise_not,
    "BitwiseOr": torch.bitwise_or,
    "BitwiseXor": torch.bitwise_xor,
    "Ceil": torch.ceil,
    "Cos": torch.cos,
    "Cosh": torch.cosh,
    "Equal": torch.eq,
    "Erf": torch.erf,
    "Exp": torch.exp,
    "Expm1": torch.expm1,
    "Floor": torch.floor,
    "Greater": torch.gt,
    "GreaterOrEqual": torch.ge,
    "HardSwish": F.hardswish,
    "IsNaN": torch.isnan,
    "Less": torch.lt,
    "LessOrEqual": torch.le,
    "Log": torch.log,
    "Log1p": torch.log1p,
    "Mish": F.mish,
    "Mul": torch.mul,
    "Neg": torch.neg,
    "Not": torch.logical_not,
    "Or": torch.logical_or,
    "Reciprocal": torch.reciprocal,
    "Relu": torch.relu,
    "Round": torch.round,
    "Sigmoid": torch.sigmoid,
    "Sign": torch.sign,
    "Sin": torch.sin,
    "Sinh": torch.sinh,
    "Softplus": F.softplus,
    "Softsign": F.softsign,
    "Sqrt": torch.sqrt,
    "Sub": torch.sub,
    "Tan": torch.tan,
    "Tanh": torch.tanh,
    "Where": torch.where,
    "Xor": torch.logical_xor,
}


def _applied(function: Callable[..., Tensor], /, *operands: Tensor) -> Tensor:
    return function(*operands)


def _folded(function: Callable[[Tensor, Tensor], Tensor], /, *operands: Tensor) -> Tensor:
    return reduce(function, operands)


for _op_type, _function in _PLAIN.items():
    defines(_op_type)(partial(_applied, _function))
defines("Max")(partial(_folded, torch.maximum))
defines("Min")(partial(_folded, torch.minimum))
defines("Sum")(partial(_folded, torch.add))


@defines("Mean")
def mean(*operands: Tensor) -> Tensor:
    return _folded(torch.add, *operands) / len(operands)


@defines("Div")
def div(x: Tensor, y: Tensor) -> Tensor:
    return x / y if x.is_floating_point() else torch.div(x, y, rounding_mode="trunc")


@defines("Mod")
def mod(x: Tensor, y: Tensor, *, fmod: int) -> Tensor:
    return torch.fmod(x, y) if fmod else torch.remainder(x, y)


@defines("Pow", scalars=[1])
def power(x: Tensor, exponent: Tensor | float) -> Tensor:
    if isinstance(exponent, Tensor) and not (x.is_floating_point() or exponent.is_floating_point()):
        return _integer_power(x, exponent)
    return torch.pow(x, exponent).to(x.dtype)


def _integer_power(x: Tensor, exponent: Tensor) -> Tensor:
    """By squaring. Past six bits, only the powers of 0, 1 and -1 do not overflow."""
    bits = torch.minimum(exponent.abs(), 62 + exponent % 2)
    result, square = torch.ones_like(x), x
    for bit in range(6):
        result = torch.where(bits // 2**bit % 2 == 1, result * square, result)
        square = square * square
    return torch.where((exponent < 0) & (x.abs() > 1), 0, result)


@defines("Cast")
def cast(x: Tensor, *, to: torch.dtype) -> Tensor:
    return x.to(to)


@defines("CastLike")
def cast_like(x: Tensor, like: Tensor) -> Tensor:
    return x.to(like.dtype)


@defines("Clip", scalars=[1, 2])
def clip(x: Tensor, min: Tensor | float | None = None, max: Tensor | float | None = None) -> Tensor:
    if isinstance(min, int | float) and isinstance(max, int | float):
        return x.clamp(min, max)
    x = x if min is None else x.clamp_min(min)
    return x if max is None else x.clamp_max(max)


@defines("IsInf")
def is_inf(x: Tensor, *, detect_negative: int, detect_positive: int) -> Tensor:
    return ((x == -math.inf) & bool(detect_negative)) | ((x == math.inf) & bool(detect_positive))


@defines("Celu")
def celu(x: Tensor, *, alpha: float) -> Tensor:
    return F.celu(x, alpha)


@defines("Elu")
def elu(x: Tensor, *, alpha: float) -> Tensor:
    return F.elu(x, alpha)


@defines("Gelu")
def gelu(x: Tensor, *, approximate: str) -> Tensor:
    return F.gelu(x, approximate=approximate)


@defines("HardSigmoid")
def hard_sigmoid(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return (alpha * x + beta).clamp(0, 1)


@defines("LeakyRelu")
def leaky_relu(x: Tensor, *, alpha: float) -> Tensor:
    return F.leaky_relu(x, alpha)


@defines("PRelu")
def prelu(x: Tensor, slope: Tensor) -> Tensor:
    return torch.where(x > 0, x, slope * x)


@defines("Selu")
def selu(x: Tensor, *, alpha: float, gamma: float) -> Tensor:
    return gamma * F.elu(x, alpha)


@defines("Shrink")
def shrink(x: Tensor, *, bias: float, lambd: float) -> Tensor:
    return torch.where(x < -lambd, x + bias, torch.where(x > lambd, x - bias, 0)).to(x.dtype)


@defines("Swish")
def swish(x: Tensor, *, alpha: float) -> Tensor:
    return x * torch.sigmoid(alpha * x)


@defines("ThresholdedRelu")
def thresholded_relu(x: Tensor, *, alpha: float) -> Tensor:
    return torch.where(x > alpha, x, 0)
