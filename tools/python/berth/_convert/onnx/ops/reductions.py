"""Ops that combine the elements along some axes."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from ..registry import defines

Axes = list[int]


def _sum(x: Tensor, axes: Axes) -> Tensor:
    return x.sum(axes, keepdim=True)


def _mean(x: Tensor, axes: Axes) -> Tensor:
    return (x if x.is_floating_point() else x.double()).mean(axes, keepdim=True)


def _product(x: Tensor, axes: Axes) -> Tensor:
    for axis in axes:
        x = x.prod(axis, keepdim=True)
    return x


def _extreme(x: Tensor, axes: Axes, *, is_max: bool) -> Tensor:
    if x.dtype == torch.bool:
        return (x.any if is_max else x.all)(axes, keepdim=True)
    if all(x.shape[axis] != 0 for axis in axes):
        return (x.amax if is_max else x.amin)(axes, keepdim=True)
    if x.is_floating_point():
        return torch.full_like(_sum(x, axes), -math.inf if is_max else math.inf)
    limits = torch.iinfo(x.dtype)
    return torch.full_like(_sum(x, axes), limits.min if is_max else limits.max)


def _norm(x: Tensor, axes: Axes, order: int = 2) -> Tensor:
    """Unlike a square root of a sum, it has a gradient at zero."""
    real = x if x.is_floating_point() else x.double()
    norm: Tensor = torch.linalg.vector_norm(real, order, axes, keepdim=True)
    return norm


_REDUCTIONS: dict[str, Callable[[Tensor, Axes], Tensor]] = {
    "ReduceL1": lambda x, axes: _sum(x.abs(), axes),
    "ReduceL2": _norm,
    "ReduceLogSum": lambda x, axes: _sum(x, axes).log(),
    "ReduceLogSumExp": lambda x, axes: x.logsumexp(axes, keepdim=True),
    "ReduceMax": partial(_extreme, is_max=True),
    "ReduceMean": _mean,
    "ReduceMin": partial(_extreme, is_max=False),
    "ReduceProd": _product,
    "ReduceSum": _sum,
    "ReduceSumSquare": lambda x, axes: _sum(x * x, axes),
}
"""Each keeps its axes."""


def _reduced(
    function: Callable[[Tensor, Axes], Tensor],
    x: Tensor,
    axes: Sequence[int] | None = None,
    *,
    keepdims: int,
    noop_with_empty_axes: int = 0,
) -> Tensor:
    chosen = list(axes or ([] if noop_with_empty_axes else range(x.ndim)))
    if not chosen:  # To PyTorch, no axes would mean all.
        x, chosen, keepdims = x.unsqueeze(-1), [-1], False
    result = function(x, chosen).to(x.dtype)
    return result if keepdims else result.squeeze(chosen)


def _place_of(
    find: Callable[..., Tensor], x: Tensor, *, axis: int, keepdims: int, select_last_index: int = 0
) -> Tensor:
    if select_last_index:
        return x.shape[axis] - 1 - find(x.flip(axis), axis, bool(keepdims))
    return find(x, axis, bool(keepdims))


def _accumulated(
    scan: Callable[..., Tensor],
    neutral: int,
    x: Tensor,
    along: int | list[int],
    *,
    exclusive: int,
    reverse: int,
) -> Tensor:
    axis = (along[0] if isinstance(along, list) else along) % x.ndim
    x = x.flip(axis) if reverse else x
    if exclusive:
        x = F.pad(x, [0, 0] * (x.ndim - 1 - axis) + [1, -1], value=neutral)
    x = scan(x, axis).to(x.dtype)
    return x.flip(axis) if reverse else x


def _hardmax(x: Tensor, axis: int) -> Tensor:
    places = torch.arange(x.shape[axis]).reshape(-1, *[1] * (x.ndim - 1 - axis))
    return (places == x.argmax(axis, keepdim=True)).to(x.dtype)


def log_softmax(x: Tensor, axis: int) -> Tensor:
    """ONNX wants the digits of a result near 0, which PyTorch loses by adding 1 to a small sum."""
    is_top = _hardmax(x.detach(), axis).bool()
    shifted = x - x.gather(axis, x.argmax(axis, keepdim=True))
    return shifted - shifted.exp().masked_fill(is_top, 0).sum(axis, keepdim=True).log1p()


def _normalized(
    function: Callable[[Tensor, int], Tensor], x: Tensor, *, axis: int, opset: int
) -> Tensor:
    axis %= x.ndim
    if opset >= 13 or axis == x.ndim - 1:
        return function(x, axis)
    return function(x.flatten(axis), axis).reshape(x.shape)


for _op_type, _function in _REDUCTIONS.items():
    defines(_op_type, known=[1])(partial(_reduced, _function))
defines("ArgMax")(partial(_place_of, torch.argmax))
defines("ArgMin")(partial(_place_of, torch.argmin))
defines("CumSum", known=[1])(partial(_accumulated, torch.cumsum, 0))
defines("CumProd", known=[1])(partial(_accumulated, torch.cumprod, 1))
defines("Softmax")(partial(_normalized, torch.softmax))
defines("LogSoftmax")(partial(_normalized, log_softmax))
defines("Hardmax")(partial(_normalized, _hardmax))


@defines("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    return _reduced(_mean, x, range(2, x.ndim), keepdims=True, noop_with_empty_axes=True)


@defines("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    largest = _REDUCTIONS["ReduceMax"]
    return _reduced(largest, x, range(2, x.ndim), keepdims=True, noop_with_empty_axes=True)


@defines("GlobalLpPool")
def global_lp_pool(x: Tensor, *, p: int) -> Tensor:
    norm = partial(_norm, order=p)
    return _reduced(norm, x, range(2, x.ndim), keepdims=True, noop_with_empty_axes=True)


@defines("LpNormalization")
def lp_normalization(x: Tensor, *, axis: int, p: int) -> Tensor:
    norm = _norm(x, [axis], p)
    return x / torch.where(norm == 0, 1, norm)
