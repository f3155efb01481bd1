"""Ops that make tensors, measure them, or move elements to places known ahead of time."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ..known import Known, varies
from ..registry import defines

Sizes = Sequence[int]

_ENDLESS = 2**31 - 1
"""A slice that reaches this far means to take all the rest."""


@defines("Identity")
def identity(x: Tensor) -> Tensor:
    return x


@defines("Shape")
def shape_of(x: Tensor, *, start: int = 0, end: int | None = None) -> Known:
    return Known.sizes(x.shape[start:end])


@defines("Size")
def size_of(x: Tensor) -> Known:
    return Known((math.prod(x.shape),), (), torch.int64)


@defines("ConstantOfShape", known=[0])
def constant_of_shape(shape: Sizes, *, value: Known | None = None) -> Tensor:
    if value is None:
        return torch.zeros(shape)
    return torch.full(shape, value.elements[0], dtype=value.dtype)


@defines("Range", known=[0, 1, 2])
def range_(start: float, limit: float, delta: float, *, input_type: torch.dtype) -> Tensor:
    return torch.arange(start, limit, delta, dtype=input_type)


@defines("EyeLike")
def eye_like(x: Tensor, *, k: int, dtype: torch.dtype | None = None) -> Tensor:
    rows, columns = map(torch.arange, x.shape)
    return (columns - rows[:, None] == k).to(dtype or x.dtype)


@defines("Trilu", scalars=[1])
def trilu(x: Tensor, k: Tensor | int | None = None, *, upper: int) -> Tensor:
    rows, columns = map(torch.arange, x.shape[-2:])
    above = columns - rows[:, None] - (0 if k is None else k)
    return x.masked_fill(above < 0 if upper else above > 0, 0)


@defines("Reshape", known=[1])
def reshape(x: Tensor, shape: Sizes, *, allowzero: int = 0) -> Tensor:
    if not allowzero:
        shape = [x.shape[axis] if size == 0 else size for axis, size in enumerate(shape)]
    return x.reshape(shape)


@defines("Flatten")
def flatten(x: Tensor, *, axis: int) -> Tensor:
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@defines("Squeeze", known=[1])
def squeeze(x: Tensor, axes: Sizes | None = None) -> Tensor:
    return x.squeeze() if axes is None else x.squeeze(list(axes))


@defines("Unsqueeze", known=[1])
def unsqueeze(x: Tensor, axes: Sizes | int) -> Tensor:
    axes = [axes] if isinstance(axes, int) else axes
    rank = x.ndim + len(axes)
    for axis in sorted(axis % rank for axis in axes):
        x = x.unsqueeze(axis)
    return x


@defines("Transpose")
def transpose(x: Tensor, *, perm: Sizes | None = None) -> Tensor:
    return x.permute(list(reversed(range(x.ndim)) if perm is None else perm))


@defines("Expand", known=[1])
def expand(x: Tensor, shape: Sizes) -> Tensor:
    """The shape broadcasts too: where it has 1, the tensor keeps its size."""
    wanted = [*[1] * (x.ndim - len(shape)), *shape]
    own = [*[1] * (len(shape) - x.ndim), *x.shape]
    pairs = zip(own, wanted, strict=True)
    return x.expand([old if not varies(new) and new == 1 else new for old, new in pairs])


@defines("Tile", known=[1])
def tile(x: Tensor, repeats: Sizes) -> Tensor:
    return x.repeat(repeats)


@defines("Concat")
def concat(*parts: Tensor, axis: int) -> Tensor:
    return torch.cat(parts, axis)


@defines("Split", known=[1])
def split(
    x: Tensor, split: Sizes | None = None, *, axis: int, outputs: int, num_outputs: int = 0
) -> Sequence[Tensor]:
    if split is None:
        size, count = x.shape[axis], num_outputs or outputs
        each = (size + count - 1) // count
        split = [*[each] * (count - 1), size - each * (count - 1)]
    return x.split_with_sizes(split, axis)


@defines("Slice", known=[1, 2, 3, 4])
def slice_(
    x: Tensor, starts: Sizes, ends: Sizes, axes: Sizes | None = None, steps: Sizes | None = None
) -> Tensor:
    count = len(starts)
    for start, end, axis, step in zip(
        starts, ends, axes or range(count), steps or [1] * count, strict=True
    ):
        if step < 0:  # A start before the first element still takes that one.
            start = -1 - max(start, -x.shape[axis])
            x, end, step = x.flip(axis), -1 - end, -step
        span = slice(_within(start, x.shape[axis]), _within(end, x.shape[axis]), step)
        x = x[(*[slice(None)] * (axis % x.ndim), span)]
    return x


def _within(position: int, size: int) -> int:
    if varies(position) or abs(position) < _ENDLESS:
        return position
    return size if position > 0 else 0


@defines("Pad", known=[1, 3], scalars=[2])
def pad(
    x: Tensor,
    pads: Sizes,
    value: Tensor | float | None = None,
    axes: Sizes | None = None,
    *,
    mode: str,
) -> Tensor:
    axes = axes or range(x.ndim)
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        if any(varies(width) or width for width in (before, after)):
            x = _padded(x, axis % x.ndim, before, after, mode, 0 if value is None else value)
    return x


def _padded(
    x: Tensor, axis: int, before: int, after: int, mode: str, fill: Tensor | float
) -> Tensor:
    later = [0, 0] * (x.ndim - 1 - axis)
    if mode == "constant":
        if before < 0 < after or after < 0 < before:  # The cut may reach into the padding.
            x = _padded(x, axis, max(before, 0), max(after, 0), mode, fill)
            before, after = min(before, 0), min(after, 0)
        widths = [*later, before, after]
        if not isinstance(fill, Tensor):
            return F.pad(x, widths, value=fill)
        is_inside = F.pad(torch.ones_like(x, dtype=torch.bool), widths)
        return torch.where(is_inside, F.pad(x, widths), fill.reshape(()))
    if before < 0 or after < 0:
        x = F.pad(x, [*later, min(before, 0), min(after, 0)])
        before, after = max(before, 0), max(after, 0)
    size = x.shape[axis]
    places = torch.arange(before + size + after) - before
    if mode == "edge":
        return x.index_select(axis, places.clamp(0, size - 1))
    if mode == "wrap":
        return x.index_select(axis, places % size)
    if mode == "reflect":
        period = torch.full((), 2 * (size - 1)).clamp_min(1)
        return x.index_select(axis, torch.minimum(places % period, -places % period))
    raise ValueError(f"there is no mode '{mode}'")


@defines("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    if mode == "DCR":
        x = x.unflatten(1, (blocksize**2, -1)).transpose(1, 2).flatten(1, 2)
    return F.pixel_shuffle(x, blocksize)


@defines("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    x = F.pixel_unshuffle(x, blocksize)
    return x.unflatten(1, (-1, blocksize**2)).transpose(1, 2).flatten(1, 2) if mode == "DCR" else x
