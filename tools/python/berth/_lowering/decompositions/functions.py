"""Elementwise functions that the graph dialect has no op for."""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..ir import UnsupportedError
from ..registry import decomposes


def _floating(x: Tensor) -> Tensor:
    return x if x.is_floating_point() else x.to(torch.get_default_dtype())


@decomposes("tan")
def tan(x: Tensor) -> Tensor:
    return x.sin() / x.cos()


def _other_leg(x: Tensor) -> Tensor:
    # The product is more accurate near the ends, but its gradient at them is NaN, not infinite.
    return torch.where(x.abs() == 1, 1 - x * x, (1 - x) * (1 + x)).sqrt()


@decomposes("asin")
def asin(x: Tensor) -> Tensor:
    return x.atan2(_other_leg(_floating(x)))


@decomposes("acos")
def acos(x: Tensor) -> Tensor:
    return _other_leg(_floating(x)).atan2(x)


@decomposes("atan")
def atan(x: Tensor) -> Tensor:
    return x.atan2(x.new_ones(()))


@decomposes("sinh")
def sinh(x: Tensor) -> Tensor:
    return (x.expm1() - (-_floating(x)).expm1()) / 2


@decomposes("cosh")
def cosh(x: Tensor) -> Tensor:
    return (x.exp() + (-_floating(x)).exp()) / 2


@decomposes("asinh")
def asinh(x: Tensor) -> Tensor:
    x = _floating(x)
    size = torch.where(x < 0, -x, x)  # Unlike abs, it has a gradient at 0.
    excess = size * (size / (1 + size.hypot(x.new_ones(()))))
    result = torch.where(x.isinf(), size, (size + excess).log1p())
    return torch.where(x < 0, -result, result)


@decomposes("acosh")
def acosh(x: Tensor) -> Tensor:
    x = _floating(x)
    return (x - 1 + (x - 1).sqrt() * (x + 1).sqrt()).log1p()


@decomposes("atanh")
def atanh(x: Tensor) -> Tensor:
    return (x.log1p() - (-_floating(x)).log1p()) / 2


@decomposes("exp2")
def exp2(x: Tensor) -> Tensor:
    return torch.pow(2.0, x)


@decomposes("hypot")
def hypot(x: Tensor, y: Tensor) -> Tensor:
    scale = x.abs().maximum(y.abs()).detach()  # So that the squares do not overflow.
    scale = torch.where((scale > 0) & (scale < math.inf), scale, 1)
    return scale * ((x / scale).square() + (y / scale).square()).sqrt()


@decomposes("signbit")
def signbit(x: Tensor) -> Tensor:
    return (x < 0) | (x.reciprocal() < 0) if x.is_floating_point() else x < 0


@decomposes("fmax")
def fmax(x: Tensor, y: Tensor) -> Tensor:
    return torch.where(y.isnan(), x, torch.where(x.isnan(), y, x.maximum(y)))


@decomposes("fmin")
def fmin(x: Tensor, y: Tensor) -> Tensor:
    return torch.where(y.isnan(), x, torch.where(x.isnan(), y, x.minimum(y)))


# PyTorch's decompositions of these get a gradient wrong at a zero, or for large inputs.


@decomposes("celu")
def celu(x: Tensor, alpha: float = 1.0) -> Tensor:
    result: Tensor = torch.ops.aten.elu(x, alpha, 1, 1 / alpha)
    return result


@decomposes("sinc")
def sinc(x: Tensor) -> Tensor:
    angle = torch.where(x == 0, 1, _floating(x)) * math.pi
    return torch.where(x == 0, 1, angle.sin() / angle)


@decomposes("logit")
def logit(x: Tensor, eps: float | None = None) -> Tensor:
    x = _floating(x)
    if eps is not None and eps >= 0:
        x = torch.where(x < eps, eps, torch.where(x > 1 - eps, 1 - eps, x))
    return x.log() - (-x).log1p()


@decomposes("special_entr")
def entropy(x: Tensor) -> Tensor:
    x = _floating(x)
    safe = torch.where(x == 0, 1, x)
    # At 0, the root has the right value and the right, infinite, slope.
    return torch.where(x < 0, -math.inf, torch.where(x == 0, x.sqrt(), -safe * safe.log()))


def _times_logarithm(x: Any, y: Any, logarithm: Callable[[Tensor], Tensor]) -> Tensor:
    """0 where `x` is. Masking the factor, not the product, keeps the gradient of such an `x`."""
    one = _floating(x * y).new_ones(())
    x, y = (v.to(one.dtype) if isinstance(v, Tensor) else one * v for v in (x, y))
    factor = logarithm(y)
    result: Tensor = x * torch.where((x == 0) & ~factor.isfinite() & ~y.isnan(), 0, factor)
    return result


@decomposes("xlogy.Tensor", "xlogy.Scalar_Self", "xlogy.Scalar_Other")
def xlogy(x: Tensor | float, y: Tensor | float) -> Tensor:
    return _times_logarithm(x, y, torch.log)


@decomposes("special_xlog1py", "special_xlog1py.self_scalar", "special_xlog1py.other_scalar")
def xlog1py(x: Tensor | float, y: Tensor | float) -> Tensor:
    return _times_logarithm(x, y, torch.log1p)


# Random functions.


def _refuse_generator(generator: object) -> None:
    if generator is not None:
        raise UnsupportedError("with a generator of its own")


@decomposes("rrelu")
def rrelu(
    x: Tensor,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    generator: object = None,
) -> Tensor:
    if not training:
        return F.leaky_relu(x, (lower + upper) / 2)
    _refuse_generator(generator)
    return torch.where(x > 0, x, x * torch.empty_like(x).uniform_(lower, upper))


@decomposes("normal_functional")
def normal_like(x: Tensor, mean: float = 0, std: float = 1, generator: object = None) -> Tensor:
    _refuse_generator(generator)
    return torch.randn_like(x) * std + mean


@decomposes("normal.Tensor_float", "normal.float_Tensor", "normal.Tensor_Tensor")
def normal(mean: Any, std: Any = 1.0, generator: object = None) -> Tensor:
    like: Tensor = mean + std
    # As in eager, the mean and the deviation get a gradient of zero.
    drawn: Tensor = normal_like(like, mean, std, generator)
    return torch.where(like.new_ones((), dtype=torch.bool), drawn.detach(), like)


@decomposes("normal_")
def normal_in_place(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    return x.copy_(normal_like(x, *args, **kwargs))


decomposes("_is_all_true")(torch.all)
decomposes("_is_any_true")(torch.any)
