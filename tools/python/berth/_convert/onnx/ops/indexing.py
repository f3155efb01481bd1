"""Ops that read or write at positions given by tensors. A negative one counts from the end."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from ..registry import defines

_REDUCTIONS = {"add": "sum", "mul": "prod", "max": "amax", "min": "amin", "mean": "mean"}


def _from_start(indices: Tensor, size: int) -> Tensor:
    indices = indices.long()
    return torch.where(indices < 0, indices + size, indices)


@defines("Gather", scalars=[1])
def gather(x: Tensor, indices: Tensor | int, *, axis: int) -> Tensor:
    axis %= x.ndim
    if not isinstance(indices, Tensor):
        return x.select(axis, indices)
    indices = _from_start(indices, x.shape[axis])
    if (axis, x.ndim) == (0, 2) and x.is_floating_point():
        return F.embedding(indices, x)
    picked = x.index_select(axis, indices.flatten())
    return picked.reshape((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


@defines("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    return x.gather(axis, _from_start(indices, x.shape[axis]))


@defines("GatherND")
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    places = indices.long().unsqueeze(0)  # PyTorch would take an index without axes for a number.
    batches = [
        torch.arange(x.shape[axis]).reshape(-1, *[1] * (indices.ndim - 2 - axis))
        for axis in range(batch_dims)
    ]
    return x[(*batches, *places.unbind(-1))][0]


@defines("Scatter")
@defines("ScatterElements")
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int, reduction: str = "none"
) -> Tensor:
    indices = _from_start(indices, x.shape[axis])
    if reduction == "none":
        return x.scatter(axis, indices, updates)
    if reduction not in _REDUCTIONS:
        raise ValueError(f"there is no reduction '{reduction}'")
    return x.scatter_reduce(axis, indices, updates, _REDUCTIONS[reduction])


@defines("ScatterND")
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    depth = indices.shape[-1]
    count, width = math.prod(x.shape[:depth]), math.prod(x.shape[depth:])
    numbered = torch.arange(count).reshape(x.shape[:depth])
    rows = gather_nd(numbered, indices).reshape(-1, 1).expand(-1, width)
    flat = x.reshape(count, width)
    written = scatter_elements(flat, rows, updates.reshape(rows.shape), axis=0, reduction=reduction)
    return written.reshape(x.shape)


@defines("OneHot", known=[1])
def one_hot(indices: Tensor, depth: float | list[float], values: Tensor, *, axis: int) -> Tensor:
    classes = int(depth[0] if isinstance(depth, list) else depth)
    hits = _from_start(indices, classes).unsqueeze(-1) == torch.arange(classes)
    return torch.where(hits, values[1], values[0]).movedim(-1, axis)


@defines("ReverseSequence")
def reverse_sequence(x: Tensor, lengths: Tensor, *, batch_axis: int, time_axis: int) -> Tensor:
    times = torch.arange(x.shape[time_axis])[:, None]
    sources = torch.where(times < lengths, lengths - 1 - times, times)
    sources = sources.T if batch_axis == 0 else sources
    return x.gather(time_axis, sources.reshape(*x.shape[:2], *[1] * (x.ndim - 2)).expand(x.shape))


@defines("TopK", known=[1])
def top_k(
    x: Tensor, k: int | list[int], *, axis: int, largest: int = 1, sorted: int = 1
) -> tuple[Tensor, Tensor]:
    """Of equal elements the first wins, which `torch.topk` does not promise."""
    count = k[0] if isinstance(k, list) else k
    values, places = x.sort(dim=axis, descending=bool(largest), stable=True)
    return values.narrow(axis, 0, count), places.narrow(axis, 0, count)
