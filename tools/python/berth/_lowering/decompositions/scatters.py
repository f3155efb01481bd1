"""Writes at positions given by tensors, other than sums."""

import math

import torch
from torch import Tensor

from ..ir import HALVES
from ..lowerings.creation import overwrite
from ..registry import decomposes


def _candidates(x: Tensor, axis: int, indices: Tensor, new: Tensor) -> tuple[Tensor, Tensor]:
    """For each element of `x`, along a new last axis: the updates, and which of them aim at it."""
    for other, size in enumerate(indices.shape):
        new = new.narrow(other, 0, size)
    widths = []
    for other in reversed(range(x.ndim)):
        widths += [0, 0 if other == axis else x.shape[other] - indices.shape[other]]
    indices = torch.constant_pad_nd(indices, widths, -1)
    new = torch.constant_pad_nd(new, widths)
    indices, new = (each.unsqueeze(-1).transpose(axis, -1) for each in (indices, new))
    places = torch.arange(x.shape[axis], device=x.device).view(-1, *[1] * (x.ndim - axis))
    return new, indices == places


def _counts(x: Tensor, axis: int, indices: Tensor) -> Tensor:
    """How many updates aim at each element. This is also what reports an index out of range."""
    zeros = torch.zeros_like(x, dtype=torch.int64)
    return zeros.scatter_add(axis, indices, torch.ones_like(indices, dtype=torch.int64))


@decomposes("scatter_reduce.two")
def scatter_reduce(
    x: Tensor, axis: int, indices: Tensor, new: Tensor, reduce: str, include_self: bool = True
) -> Tensor:
    if indices.numel() == 0:
        return x.clone()
    if x.ndim == 0 or indices.ndim == 0 or new.ndim == 0:
        wide, indices, new = torch.atleast_1d(x, indices, new)
        return scatter_reduce(wide, axis, indices, new, reduce, include_self).view_as(x)
    axis %= x.ndim
    counts = _counts(x, axis, indices)
    if reduce in ("sum", "mean"):
        total = (x if include_self else x.masked_fill(counts > 0, 0)).scatter_add(
            axis, indices, new
        )
        rounding = None if x.is_floating_point() else "floor"
        terms = (counts + include_self).clamp(min=1)
        return total if reduce == "sum" else total.div(terms, rounding_mode=rounding)

    updates, aims = _candidates(x, axis, indices, new)
    if reduce == "last":
        turns = torch.arange(aims.shape[-1], device=x.device)
        last = torch.where(aims, turns, 0).amax(-1)
        written = updates.transpose(axis, -1).squeeze(-1).gather(axis, last)
        # As in eager, each write gets the gradient of its place, even one that another has hidden.
        sums = x.masked_fill(counts > 0, 0).scatter_add(axis, indices, new)
        result: Tensor = overwrite(sums, torch.where(counts > 0, written, x))
        return result
    terms = torch.where(aims, updates, _neutral(reduce, x.dtype))
    if include_self:
        terms = torch.cat([x.unsqueeze(-1), terms], -1)
    result = getattr(torch, reduce)(terms, -1)
    return torch.where(counts > 0, result.to(x.dtype), x)


def _neutral(reduce: str, dtype: torch.dtype) -> float:
    if reduce == "prod" or dtype == torch.bool:
        return reduce != "amax"
    if dtype.is_floating_point:
        return -math.inf if reduce == "amax" else math.inf
    return torch.iinfo(dtype).min if reduce == "amax" else torch.iinfo(dtype).max


@decomposes("scatter.src", "scatter.reduce", "scatter.value_reduce")
def scatter(
    x: Tensor, axis: int, indices: Tensor, new: Tensor | float, reduce: str = "last"
) -> Tensor:
    """Where an index repeats, PyTorch leaves open which write wins; here the last one does."""
    new = new if isinstance(new, Tensor) else x.new_full(indices.shape, new)
    reduce = {"add": "sum", "multiply": "prod"}.get(reduce, reduce)
    return scatter_reduce(x, axis, indices, new, reduce)


@decomposes("index_reduce")
def index_reduce(
    x: Tensor, axis: int, indices: Tensor, new: Tensor, reduce: str, include_self: bool = True
) -> Tensor:
    if x.ndim:
        indices = indices.view(-1, *[1] * (x.ndim - 1 - axis % x.ndim)).expand_as(new)
    return scatter_reduce(x, axis, indices.long(), new, reduce, include_self)


@decomposes("index_fill.int_Scalar", "index_fill.int_Tensor")
def index_fill(x: Tensor, axis: int, indices: Tensor, value: Tensor | float) -> Tensor:
    """A place that is named twice passes its gradient to `value` once."""
    # Unlike the indices that `_counts` takes, these may be negative.
    counts = indices.new_zeros(x.shape[axis] if x.ndim else 1)
    counts = counts.index_put((indices.flatten(),), indices.new_ones(()), accumulate=True)
    shape = [size if other == axis % x.ndim else 1 for other, size in enumerate(x.shape)]
    return x.masked_fill(counts.view(shape) > 0, value)


@decomposes("histc")
def histc(x: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    values = x.detach().flatten()
    values = values.float() if x.dtype in HALVES else values
    low, high = values.new_full((), min), values.new_full((), max)
    if min == max and x.numel():
        low, high = values.amin(), values.amax()
        margin = (low == high).to(values.dtype)
        low, high = low - margin, high + margin
    counts = (values >= low) & (values <= high)
    rounding = None if x.is_floating_point() else "floor"
    places = ((values - low) * bins).div(high - low, rounding_mode=rounding)
    places = torch.where(counts, places, 0).long().clamp(max=bins - 1)
    return places.new_zeros(bins).scatter_add(0, places, counts.long()).to(x.dtype)


@decomposes("put")
def put(x: Tensor, indices: Tensor, new: Tensor, accumulate: bool = False) -> Tensor:
    return x.flatten().index_put((indices.flatten(),), new.flatten(), accumulate).view_as(x)


@decomposes("take")
def take(x: Tensor, indices: Tensor) -> Tensor:
    result: Tensor = torch.ops.aten.index(x.flatten(), [indices])
    return result


@decomposes("masked_scatter")
def masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    source = torch.constant_pad_nd(source.flatten(), (1, 0))  # For those before the first turn.
    return torch.where(mask, source.gather(0, mask.flatten().cumsum(0)).view(x.shape), x)


@decomposes("diagonal_scatter")
def diagonal_scatter(x: Tensor, new: Tensor, *where: int) -> Tensor:
    result = x.clone()
    result.diagonal(*where).copy_(new)
    return result
