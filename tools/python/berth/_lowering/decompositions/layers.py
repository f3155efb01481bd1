"""Layers, distances and losses of torch.nn."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from ..ir import HALVES, UnsupportedError
from ..registry import decomposes


def with_slope(value: Tensor, x: Tensor, slope: Tensor) -> Tensor:
    """`value`, whose derivative by a finite `x` gains `slope`."""
    return value + (x - x.detach()) * slope.detach()


@decomposes("lstm.input")
def lstm(x: Tensor, state: Sequence[Tensor], *args: Any) -> tuple[Tensor, ...]:
    """Up to PyTorch 2.11, its own decomposition leaves the final state an extra axis."""
    out, *final = torch.ops.aten.lstm.input.decompose(x, state, *args)
    return out, *(last.reshape(first.shape) for last, first in zip(final, state, strict=True))


@decomposes("addbmm")
def addbmm(base: Tensor, x: Tensor, y: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
    return torch.addmm(base, x.transpose(0, 1).flatten(1), y.flatten(0, 1), beta=beta, alpha=alpha)


@decomposes("_cdist_forward")
def cdist(x: Tensor, y: Tensor, order: float, _mode: object) -> Tensor:
    return _distances(x.unsqueeze(-2) - y.unsqueeze(-3), order)


@decomposes("pdist")
def pdist(x: Tensor, order: float = 2) -> Tensor:
    first, second = torch.triu_indices(len(x), len(x), 1, device=x.device)
    return _distances(x.index_select(0, first) - x.index_select(0, second), order)


def _distances(differences: Tensor, order: float) -> Tensor:
    if differences.numel() == 0:
        return differences.sum(-1)
    result: Tensor = torch.linalg.vector_norm(differences, order, -1)
    return result


@decomposes("binary_cross_entropy")
def binary_cross_entropy(
    x: Tensor, targets: Tensor, weight: Tensor | None = None, reduction: int = 1
) -> Tensor:
    """With eager's bounds on the loss and on its gradient, for a sigmoid that has saturated."""
    fixed = x.detach()
    losses = (targets - 1) * (-fixed).log1p().clamp(min=-100) - targets * fixed.log().clamp(
        min=-100
    )
    losses = with_slope(losses, x, (x - targets) / ((1 - x) * x).clamp(min=1e-12))
    losses = losses if weight is None else losses * weight
    return (losses, losses.mean(), losses.sum())[reduction]


@decomposes("embedding_bag", "embedding_bag.padding_idx")
def embedding_bag(
    table: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    sparse: bool = False,
    weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding: int | None = None,
) -> tuple[Tensor, None, None, None]:
    """The other three results are only for eager's backward."""
    rows = F.embedding(indices, table, scale_grad_by_freq=scale_grad_by_freq, sparse=sparse)
    rows = rows if weights is None else rows * weights.unsqueeze(1)
    count = len(offsets) - include_last_offset
    # Rows that no bag takes go to one more, which is then dropped.
    bags = (
        torch.searchsorted(offsets, torch.arange(len(indices), device=table.device), right=True) - 1
    )
    if padding is not None:
        bags = bags.masked_fill(indices == padding % len(table), count)
    bags = bags.unsqueeze(1).expand_as(rows)
    zeros = table.new_zeros(count + 1, table.shape[1])
    reduce = ("sum", "mean", "amax")[mode]
    if reduce != "amax" or len(rows) == 0:
        return (
            zeros.scatter_reduce(0, bags, rows, reduce, include_self=False)[:count],
            None,
            None,
            None,
        )
    members = bags == torch.arange(count, device=table.device).view(-1, 1, 1)
    largest = rows.gather(0, torch.where(members, rows, -math.inf).argmax(1))
    return torch.where(members.any(1), largest, 0), None, None, None


@decomposes("avg_pool3d")
def average_pool_3d(
    x: Tensor,
    kernel: Sequence[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor: int | None = None,
) -> Tensor:
    """One axis at a time. Local response normalization of images comes here."""
    settings = (list(each) * (3 // len(each)) for each in (kernel, stride or kernel, padding))
    for axis, width, step, margin in zip(range(-3, 0), *settings, strict=True):
        size = x.shape[axis]
        count = (size + 2 * margin - width + (step - 1) * ceil_mode) // step + 1
        count -= ceil_mode and (count - 1) * step >= size + margin
        after = (count - 1) * step + width - size - margin
        x = F.pad(x, [0, 0] * (-1 - axis) + [margin, after]).unfold(axis, width, step).sum(-1)
        if divisor is None:
            counted = margin * count_include_pad
            starts = torch.arange(count, device=x.device) * step - margin
            terms = (starts + width).clamp(max=size + counted) - starts.clamp(min=-counted)
            x = x / terms.view(-1, *[1] * (-1 - axis))
    return x if divisor is None else x / divisor


@decomposes("adaptive_avg_pool3d", "_adaptive_avg_pool3d")
def adaptive_average_pool_3d(x: Tensor, size: Sequence[int]) -> Tensor:
    """Within each plane, and then across the planes, each of which is then one row."""
    planes = x.float() if x.dtype in HALVES else x
    planes = F.adaptive_avg_pool2d(planes.flatten(0, -4), (size[1], size[2])).flatten(2)
    result = F.adaptive_avg_pool2d(planes, (size[0], planes.shape[2]))
    return result.view(*x.shape[:-3], *size).to(x.dtype)


@decomposes("adaptive_max_pool3d")
def adaptive_max_pool_3d(x: Tensor, size: Sequence[int]) -> tuple[Tensor, Tensor]:
    planes, places = torch.ops.aten.adaptive_max_pool2d(x.flatten(0, -4), size[1:])
    area = size[1] * size[2]
    result, winners = torch.ops.aten.adaptive_max_pool2d(planes.flatten(2), [size[0], area])
    winners = winners.flatten(1)
    places = winners // area * x.shape[-2] * x.shape[-1] + places.flatten(1).gather(1, winners)
    return result.view(*x.shape[:-3], *size), places.view(*x.shape[:-3], *size)


def _resample(
    op: Any, x: Tensor, size: Sequence[int], align_corners: bool, *scales: float | None
) -> Tensor:
    """A filter that is linear and separable is a matrix for each axis, which eager can show."""
    if x.dtype in HALVES:
        return _resample(op, x.float(), size, align_corners, *scales).to(x.dtype)
    if x.dtype != torch.float32:
        raise UnsupportedError(f"on {x.dtype}")
    sizes = zip(map(int, x.shape[2:]), map(int, size), strict=True)
    for (old, new), scale in zip(sizes, (*scales, None, None), strict=False):
        with _disable_current_modes():
            impulses = torch.eye(old, dtype=x.dtype, device="cpu").view(1, old, 1, old)
            matrix = op(impulses, [1, new], align_corners, None, scale).view(old, new)
        x = torch.ops.aten.matmul(x.transpose(2, 3), matrix.to(x.device))
    return x


for _name in ("_upsample_bilinear2d_aa", "_upsample_bicubic2d_aa"):
    decomposes(_name)(partial(_resample, getattr(torch.ops.aten, _name).default))
