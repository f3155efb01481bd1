"""Ops that order or search. They compare all pairs: quadratic time, but no memory for the pairs."""

import math
from functools import partial

import torch
from torch import Tensor

from ..._capture.sizes import bound_of
from ..registry import decomposes


def _precedes(x: Tensor, y: Tensor) -> Tensor:
    """NaN comes after all numbers."""
    return (x < y) | (~x.isnan() & y.isnan())


def _positions(x: Tensor) -> Tensor:
    return torch.arange(x.shape[-1], device=x.device)


def _order(x: Tensor, axis: int, descending: bool) -> Tensor:
    """An element's place in a stable sort is the count of those that must come before it."""
    x = x.detach().transpose(axis, -1)
    own, other = x.unsqueeze(-1), x.unsqueeze(-2)
    own, other = (other, own) if descending else (own, other)
    positions = _positions(x)
    earlier = positions < positions.unsqueeze(-1)
    places = torch.where(earlier, ~_precedes(own, other), _precedes(other, own)).sum(-1)
    order = torch.zeros_like(places).scatter_add(-1, places, positions.expand_as(places))
    return order.transpose(axis, -1)


def _scalar(x: Tensor) -> tuple[Tensor, Tensor]:
    return x.clone(), torch.zeros_like(x, dtype=torch.int64)


@decomposes("sort", "sort.stable")
def sort(
    x: Tensor, dim: int = -1, descending: bool = False, stable: object = None
) -> tuple[Tensor, Tensor]:
    if x.ndim == 0:
        return _scalar(x)
    order = _order(x, dim, descending)
    return x.gather(dim, order), order


def _first_few(x: Tensor, count: int, axis: int, largest: bool) -> Tensor:
    """As the start of `_order`, in one sweep for each of the few."""
    x = x.detach().transpose(axis, -1)
    if not x.is_floating_point():
        x = x.long()
    worst = -math.inf if x.is_floating_point() else torch.iinfo(x.dtype).min
    free, picks = torch.ones_like(x, dtype=torch.bool), []
    # argmax prefers NaN, which is right only among the largest.
    keys = x if largest else torch.where(x.isnan(), worst, -x if x.is_floating_point() else ~x)
    for _ in range(count):
        best = keys.masked_fill(~free, worst).amax(-1, keepdim=True)
        picks.append((free & ~_precedes(keys, best)).int().argmax(-1, keepdim=True))
        free = free & (_positions(x) != picks[-1])
    return torch.cat(picks, -1).transpose(axis, -1)


@decomposes("topk")
def topk(
    x: Tensor, count: int, axis: int = -1, largest: bool = True, _sorted: bool = True
) -> tuple[Tensor, Tensor]:
    if x.ndim == 0:
        return _scalar(x)
    few = min(16, math.sqrt(bound_of(x.shape[axis])))
    if type(count) is int and 0 < count <= few and count <= x.shape[axis]:
        order = _first_few(x, count, axis, largest)
    else:
        order = _order(x, axis, largest).narrow(axis, 0, count)
    return x.gather(axis, order), order


@decomposes("kthvalue")
def kthvalue(x: Tensor, k: int, axis: int = -1, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    if x.ndim == 0:
        return _scalar(x)
    values, order = (each.narrow(axis, k - 1, 1) for each in sort(x, axis))
    return (values, order) if keepdim else (values.squeeze(axis), order.squeeze(axis))


@decomposes("median.dim")
def median_along(x: Tensor, axis: int, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    if x.ndim == 0:
        return _scalar(x)
    _, middle = kthvalue(x, (x.shape[axis] + 1) // 2, axis, keepdim=True)
    order = torch.where(x.isnan().any(axis, keepdim=True), x.argmax(axis, keepdim=True), middle)
    values = x.gather(axis, order)
    return (values, order) if keepdim else (values.squeeze(axis), order.squeeze(axis))


@decomposes("median")
def median(x: Tensor) -> Tensor:
    """Through amax, so that tied elements share the gradient."""
    middle, _ = median_along(x.flatten(), 0)
    lowest = -math.inf if x.is_floating_point() else torch.iinfo(x.dtype).min
    return x.masked_fill(_precedes(middle, x), lowest).amax()


def _running_extreme(largest: bool, x: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """The scan of Hillis and Steele (1986). Of equal elements the later wins, and NaN beats all."""
    if x.ndim == 0:
        return _scalar(x)
    best = x.detach().transpose(axis, -1)
    positions = _positions(best)
    winner = positions.expand_as(best)
    for level in range(max(bound_of(best.shape[-1]) - 1, 0).bit_length()):
        rival = winner.index_select(-1, (positions - (1 << level)).clamp(min=0))
        own, other = best.gather(-1, winner), best.gather(-1, rival)
        stays = own.isnan() | (own >= other if largest else own <= other)
        winner = torch.where(stays, winner, rival)
    winner = winner.transpose(axis, -1).clone()
    return x.gather(axis, winner), winner


decomposes("cummax")(partial(_running_extreme, True))
decomposes("cummin")(partial(_running_extreme, False))


@decomposes("searchsorted.Tensor", "searchsorted.Scalar")
def searchsorted(
    sequence: Tensor,
    x: Tensor | float,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: object = None,  # A count does not need the order.
) -> Tensor:
    if not isinstance(x, Tensor):
        x = sequence.new_full((), x, dtype=torch.result_type(sequence, x))
    sequence = sequence.unsqueeze(-2) if sequence.ndim > 1 else sequence
    x = x.unsqueeze(-1)
    passed = ~(sequence > x) if right or side == "right" else ~(sequence >= x)
    return passed.sum(-1).to(torch.int32 if out_int32 else torch.int64)


@decomposes("bucketize.Tensor", "bucketize.Scalar")
def bucketize(
    x: Tensor | float, boundaries: Tensor, out_int32: bool = False, right: bool = False
) -> Tensor:
    return searchsorted(boundaries, x, out_int32, right)


@decomposes("isin.Tensor_Tensor")
def isin(x: Tensor, choices: Tensor, assume_unique: bool = False, invert: bool = False) -> Tensor:
    return (x.unsqueeze(-1) == choices.flatten()).any(-1) != invert
