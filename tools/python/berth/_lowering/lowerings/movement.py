"""Views, and other ops that move elements to places known ahead of time."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import torch

from ..._sizes.symbolic import Size, Symbolic, is_computed, least, most
from .. import ops
from ..ir import Scalar, UnsupportedError, Value, View
from ..ops import Span
from ..registry import Call, lowers


@lowers("view", "reshape", "_unsafe_view", "flatten.using_ints", "unflatten.int", "unsqueeze")
def reshape(call: Call, x: Value, *_how: object) -> Value:
    return ops.reshape(x, call.shape)


@lowers("squeeze", "squeeze.dim", "squeeze.dims")
def squeeze(call: Call, x: Value, axes: int | Sequence[int] | None = None) -> Value:
    """An axis that stays cannot be 1, for then the result would have another rank."""
    axes = range(x.rank) if axes is None else [axes] if isinstance(axes, int) else axes
    for size in (x.shape[axis] for axis in axes if x.rank):
        if isinstance(size, Symbolic) and not is_computed(size):
            size.domain.keep_above_1(size.expr)
    return ops.reshape(x, call.shape)


@lowers("expand")
def expand(call: Call, x: Value, _size: object, implicit: bool = False) -> Value:
    return ops.broadcast(x, call.shape)


@lowers("repeat")
def repeat(call: Call, x: Value, repeats: Sequence[int]) -> Value:
    sizes = (1,) * (len(repeats) - x.rank) + x.shape
    x = ops.reshape(x, sizes)
    # One axis at a time: all at once would double the rank, which has a limit.
    for axis, count in enumerate(repeats):
        if count != 1:
            before, after = x.shape[:axis], x.shape[axis:]
            tiled = ops.broadcast(ops.reshape(x, (*before, 1, *after)), (*before, count, *after))
            x = ops.reshape(tiled, (*call.shape[: axis + 1], *after[1:]))
    return x


@lowers("permute")
def permute(_call: Call, x: Value, order: Sequence[int]) -> Value:
    return ops.transpose(x, [axis % x.rank for axis in order])


@lowers("transpose.int", "t")
def transpose(_call: Call, x: Value, first: int = 0, second: int = -1) -> Value:
    order = list(range(x.rank))
    if order:
        order[first], order[second] = order[second], order[first]
    return ops.transpose(x, order)


def _span(size: Size, start: Size | None, stop: Size | None, step: Size) -> Span:
    """What Python's slice takes of an axis."""

    def inside(position: Size) -> Size:
        return most(position + size, 0) if position < 0 else least(position, size)

    start = 0 if start is None else inside(start)
    return Span(start, most(start, size if stop is None else inside(stop)), int(step))


@lowers("slice.Tensor")
def slice_(
    _call: Call,
    x: Value,
    axis: int = 0,
    start: Size | None = None,
    stop: Size | None = None,
    step: int = 1,
) -> Value:
    return ops.take_range(x, axis % x.rank, _span(x.shape[axis], start, stop, step))


@lowers("slice_scatter")
def slice_scatter(
    _call: Call,
    x: Value,
    new: Value,
    axis: int = 0,
    start: Size | None = None,
    stop: Size | None = None,
    step: int = 1,
) -> Value:
    replaced = _span(x.shape[axis], start, stop, step)
    return ops.put_range(x, axis % x.rank, replaced, ops.cast(new, x.dtype))


@lowers("select.int")
def select(call: Call, x: Value, axis: int, position: Size) -> Value:
    position = position + x.shape[axis] if position < 0 else position
    kept = _span(x.shape[axis], most(position, 0), position + 1, 1)
    return ops.reshape(ops.take_range(x, axis % x.rank, kept), call.shape)


@lowers("diagonal")
def diagonal(call: Call, x: Value, offset: int = 0, first: int = 0, second: int = 1) -> Value:
    pair = [first % x.rank, second % x.rank]
    x = ops.transpose(x, [axis for axis in range(x.rank) if axis not in pair] + pair)
    width = x.shape[-1]
    length = most(least(x.shape[-2] + min(offset, 0), width - max(offset, 0)), 0)
    start = offset if offset >= 0 else -offset * width
    x = ops.flatten(x, x.rank - 2, x.rank)
    if isinstance(width, int):
        stop = start + most((length - 1) * (width + 1) + 1, 0)
        return ops.take_range(x, x.rank - 1, Span(start, stop, width + 1))

    def take(x: Value) -> Value:
        picked = ops.gather(x, places, x.rank - 1)
        picked.view = View(take, put)
        return picked

    def put(old: Value, new: Value) -> Value:
        hits = ops.scatter_add(ops.full(old.shape, 0, torch.int64), places, ones, old.rank - 1)
        spread = ops.scatter_add(ops.full(old.shape, 0, old.dtype), places, new, old.rank - 1)
        return ops.select(ops.compare("gt", hits, 0), spread, old)

    places = ops.add(ops.mul(ops.positions(call.shape, x.rank - 1), width + 1), start)
    ones = ops.full(call.shape, 1, torch.int64)
    return take(x)


@lowers("unfold")
def unfold(call: Call, x: Value, axis: int, size: int, step: int) -> Value:
    def refuse(_old: Value, _new: Value) -> Value:
        raise UnsupportedError("in place on an unfolded tensor")

    def windows(x: Value) -> Value:
        starts = ops.mul(ops.positions((count, size), 0), step)
        places = ops.add(starts, ops.iota(size))
        places = ops.reshape(places, ops.resized((1,) * x.rank, axis, count * size))
        picked = ops.gather(x, places, axis)
        picked.view = View(windows, refuse)
        return picked

    if x.rank == 0:
        return ops.take_range(ops.reshape(x, (1,)), 0, Span(0, size))
    axis %= x.rank
    count = most(x.shape[axis] - size, 0) // step + 1
    split = ops.reshape(windows(x), ops.resized(x.shape, axis, count, size))
    return ops.move_axis(split, axis + 1, x.rank)


@lowers("split_with_sizes")
def split_with_sizes(_call: Call, x: Value, sizes: Sequence[Size], axis: int = 0) -> list[Value]:
    ends = accumulate((most(size, 0) for size in sizes), initial=0)
    return [ops.take_range(x, axis % x.rank, Span(*pair)) for pair in pairwise(ends)]


@lowers("cat")
def cat(call: Call, parts: Sequence[Value], axis: int = 0) -> Value:
    # PyTorch ignores a part of shape [0], whatever the rank of the others.
    parts = [part for part in parts if part.rank == len(call.shape)]
    return ops.concat(call.promote(*parts), axis % len(call.shape))


@lowers("flip")
def flip(_call: Call, x: Value, axes: Sequence[int]) -> Value:
    for axis in axes if x.rank else ():
        x = ops.emit(f"reverse $0 axis {axis % x.rank}", [x])
    return x


@lowers("constant_pad_nd")
def constant_pad(_call: Call, x: Value, widths: Sequence[Size], fill: Scalar = 0) -> Value:
    for pair in range(len(widths) // 2):
        axis, before, after = x.rank - 1 - pair, widths[2 * pair], widths[2 * pair + 1]
        start = most(-before, 0)
        x = ops.take_range(x, axis, Span(start, most(x.shape[axis] - most(-after, 0), start)))
        before, after = most(before, 0), most(after, 0)
        if fill == 0:
            x = ops.pad(x, axis, before, after)
        else:
            ends = [ops.full(ops.resized(x.shape, axis, n), fill, x.dtype) for n in (before, after)]
            x = ops.concat([ends[0], x, ends[1]], axis)
    return x
