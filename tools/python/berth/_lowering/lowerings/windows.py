"""Convolution and pooling.

PyTorch itself reduces the 1-D, unbatched and `padding="same"` forms to the ops here.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from ..._sizes.symbolic import Size, Symbolic, equate, highest, prod
from .. import ops
from ..ir import PRODUCT_TYPES, Shape, UnsupportedError, Value
from ..registry import Call, lowers

Sizes = int | Sequence[int]


def _each(numbers: Sizes, axes: int = 2) -> list[int]:
    """A number for each spatial axis, where one may stand for all."""
    given = [int(x) for x in ([numbers] if isinstance(numbers, Size) else numbers)]
    return given * (axes // len(given))


def _sliding(stride: list[int], before: list[int], after: list[int], dilation: list[int]) -> str:
    settings = [("stride", stride, 1), ("before", before, 0), ("after", after, 0)]
    settings.append(("dilation", dilation, 1))
    return "".join(f" {name} {given}" for name, given, usual in settings if set(given) != {usual})


def _check_type(x: Value) -> None:
    if x.dtype not in PRODUCT_TYPES:
        raise UnsupportedError(f"on {x.dtype}")


def _require_windows(counts: Shape) -> None:
    """Eager refuses an input that is too small for one."""
    for count in counts:
        if isinstance(count, Symbolic):
            count.domain.require(count.expr >= 1)


@lowers("convolution", "_convolution")
def convolution(
    call: Call,
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    transposed: bool,
    output_padding: Sizes,
    groups: int,
    *_cudnn: bool,
) -> Value:
    _check_type(x)
    axes = weight.rank - 2
    if axes > 3:
        raise UnsupportedError(f"with {axes} spatial axes")
    for size in weight.shape:  # Kernels are made for these.
        int(size)
    _require_windows(call.shape[2:])
    before = after = _each(padding, axes)
    if transposed:
        after = [
            crop - more for crop, more in zip(before, _each(output_padding, axes), strict=True)
        ]
    settings, shape = [_each(stride, axes), before, after, _each(dilation, axes)], call.shape
    if axes == 3:
        step, start, _, spacing = (each[0] for each in settings)
        depth = _Axis(x.shape[2], shape[2], int(weight.shape[2]), step, start, spacing)
        x, weight = _with_depth_in_channels(x, weight, depth, transposed)
        settings, shape = [each[1:] for each in settings], (x.shape[0], shape[1], *shape[3:])
    form = f"{'transposed_' if transposed else ''}convolution $0, $1" + _sliding(*settings)
    result = ops.emit(form + (f" groups {groups}" if groups > 1 else ""), [x, weight], shape)
    if axes == 3:
        result = ops.move_axis(ops.reshape(result, (call.shape[0], depth.count, *shape[1:])), 1, 2)
    return ops.add(result, ops.reshape(bias, bias.shape + (1,) * axes)) if bias else result


def _with_depth_in_channels(
    x: Value, weight: Value, depth: "_Axis", transposed: bool
) -> tuple[Value, Value]:
    """Each plane of the result becomes a sample, and the planes under its taps become channels."""
    if transposed:
        x = ops.pad(x, 2, 0, 0, depth.stride - 1)
        reach = (depth.size - 1) * depth.dilation
        depth = replace(depth, length=x.shape[2], stride=1, before=reach - depth.before)
        weight = ops.flatten(ops.move_axis(ops.emit("reverse $0 axis 2", [weight]), 2, 1), 0, 2)
    else:
        weight = ops.flatten(weight, 1, 3)
    planes = ops.move_axis(depth.taps().read(x, 2, 0), 2, 1)
    return ops.flatten(ops.flatten(planes, 2, 4), 0, 2), weight


@dataclass(frozen=True)
class _Axis:
    """`count` windows of `size` taps, along an axis of `length` positions."""

    length: Size
    count: Size
    size: int
    stride: int
    before: int = 0
    dilation: int = 1

    @property
    def after(self) -> int:
        """The padding that the last window needs, which with `ceil_mode` is more than `before`."""
        last = (self.count - 1) * self.stride - self.before + (self.size - 1) * self.dilation
        after = max(highest(last + 1 - self.length), 0)
        # Where the length varies, one padding must give each its count of windows.
        reach = self.before - (self.size - 1) * self.dilation - 1
        equate((self.length + after + reach) // self.stride + 1, self.count)
        return after

    def starts(self) -> Value:
        return ops.sub(ops.mul(ops.iota(self.count), self.stride), self.before)

    def taps(self) -> "_Taps":
        steps = ops.mul(ops.iota(self.size), self.dilation)
        places = ops.add(ops.reshape(self.starts(), (self.count, 1)), steps)
        clamped = _clamp(places, 0, self.length - 1)
        return _Taps(clamped, ops.compare("eq", places, clamped))


class _Taps(NamedTuple):
    """Any windows along one axis, spelled out. Both members are [windows, taps]."""

    places: Value
    counted: Value

    def read(self, x: Value, axis: int, padding: float) -> Value:
        """`x`, with an axis of windows and one of their taps in the place of `axis`."""
        trailing = (1,) * (x.rank - axis - 1)
        places = ops.reshape(self.places, (1,) * axis + (prod(self.places.shape),) + trailing)
        shape = ops.resized(x.shape, axis, *self.places.shape)
        windows = ops.reshape(ops.gather(x, places, axis), shape)
        counted = ops.reshape(self.counted, self.counted.shape + trailing)
        return ops.select(counted, windows, padding)


def _clamp(x: Value, low: Size, high: Size) -> Value:
    return ops.binary("minimum", ops.binary("maximum", x, low), high)


def _axes(
    call: Call, x: Value, size: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes = 1
) -> list[_Axis]:
    _require_windows(call.shape[-2:])
    settings = map(_each, (size, stride or size, padding, dilation))
    return [_Axis(*each) for each in zip(x.shape[-2:], call.shape[-2:], *settings, strict=True)]


def _even_axes(call: Call, x: Value) -> list[_Axis] | None:
    """Adaptive pooling as plain pooling, if its windows are all alike."""
    pairs = list(zip(x.shape[-2:], call.shape[-2:], strict=True))
    if any(Symbolic in map(type, pair) or not pair[1] or pair[0] % pair[1] for pair in pairs):
        return None
    return [_Axis(length, count, *[int(length // count)] * 2) for length, count in pairs]


def _adaptive_taps(length: Size, count: Size) -> _Taps:
    """Window i runs from floor(i * length / count) up to ceil((i + 1) * length / count)."""
    count = int(count)
    ends = ((i * length // count, -(-(i + 1) * length // count)) for i in range(count))
    longest = (length + count - 1) // count + int(count > 1)
    if isinstance(length, int):
        longest = max((stop - start for start, stop in ends), default=1)
    scaled = ops.reshape(ops.mul(ops.iota(count), length), (count, 1))
    places = ops.add(ops.div(scaled, count), ops.iota(longest))
    counted = ops.compare("lt", ops.mul(places, count), ops.add(scaled, length))
    return _Taps(_clamp(places, 0, length - 1), counted)


def _pool(name: str, x: Value, axes: Sequence[_Axis], shape: Shape) -> Value:
    _check_type(x)
    form = f"{name} $0 window {[axis.size for axis in axes]}" + _sliding(
        [axis.stride for axis in axes],
        [axis.before for axis in axes],
        [axis.after for axis in axes],
        [axis.dilation for axis in axes],
    )
    batch = (1,) * (4 - x.rank)
    return ops.reshape(ops.emit(form, [ops.reshape(x, batch + x.shape)], batch + shape), shape)


def _winners(x: Value, rows: _Taps, columns: _Taps) -> Value:
    """The position in its plane of each window's first largest element."""
    first = x.rank - 2
    windows = rows.read(columns.read(ops.detach(x), first + 1, -math.inf), first, -math.inf)
    tap = ops.reduce("argmax", windows, [first + 1, first + 3])
    height, width = rows.places.shape[0], columns.places.shape[0]
    places = ops.add(
        ops.reshape(ops.mul(rows.places, x.shape[-1]), (height, 1, rows.places.shape[1], 1)),
        ops.reshape(columns.places, (width, 1, columns.places.shape[1])),
    )
    places = ops.reshape(
        ops.flatten(places, 2, 4), (1,) * first + (height, width, prod(places.shape[2:]))
    )
    return ops.reshape(ops.gather(places, ops.reshape(tap, (*tap.shape, 1)), x.rank), tap.shape)


@lowers("max_pool2d_with_indices")
def max_pool(
    call: Call,
    x: Value,
    size: Sizes,
    stride: Sizes = (),
    padding: Sizes = 0,
    dilation: Sizes = 1,
    _ceil_mode: bool = False,
) -> list[Value]:
    axes = _axes(call, x, size, stride, padding, dilation)
    # The positions cost nothing unless the model uses them.
    return [_pool("max_pool", x, axes, call.shape), _winners(x, *(axis.taps() for axis in axes))]


@lowers("adaptive_max_pool2d")
def adaptive_max_pool(call: Call, x: Value, _size: Sizes) -> list[Value]:
    winners = _winners(x, *map(_adaptive_taps, x.shape[-2:], call.shape[-2:]))
    if axes := _even_axes(call, x):
        return [_pool("max_pool", x, axes, call.shape), winners]
    planes, places = (ops.flatten(each, x.rank - 2, x.rank) for each in (x, winners))
    return [ops.reshape(ops.gather(planes, places, x.rank - 2), call.shape), winners]


@lowers("avg_pool2d")
def average_pool(
    call: Call,
    x: Value,
    size: Sizes,
    stride: Sizes = (),
    padding: Sizes = 0,
    _ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Value:
    rows, columns = axes = _axes(call, x, size, stride, padding)
    result = _pool("average_pool", x, axes, call.shape)
    if divisor_override:
        return ops.mul(result, rows.size * columns.size / divisor_override)
    for axis, shape in ((rows, (rows.count, 1)), (columns, (columns.count,))):
        margin = axis.before if count_include_pad else 0
        if max(axis.before, axis.after) > margin:  # Some windows count fewer than all their taps.
            ends = axis.starts(), ops.add(axis.starts(), axis.size)
            start, stop = (_clamp(end, -margin, axis.length + margin) for end in ends)
            share = ops.div(axis.size, ops.cast(ops.sub(stop, start), x.dtype))
            result = ops.mul(result, ops.reshape(share, shape))
    return result


@lowers("adaptive_avg_pool2d", "_adaptive_avg_pool2d")
def adaptive_average_pool(call: Call, x: Value, _size: Sizes) -> Value:
    if x.shape == call.shape:
        return x
    if call.shape[-2:] == (1, 1):
        return ops.reduce("mean", x, [x.rank - 2, x.rank - 1], keep=True)
    if axes := _even_axes(call, x):
        return _pool("average_pool", x, axes, call.shape)
    for axis in (x.rank - 1, x.rank - 2):
        taps = _adaptive_taps(x.shape[axis], call.shape[axis])
        counts = ops.reduce("sum", ops.cast(taps.counted, x.dtype), [1])
        totals = ops.reduce("sum", taps.read(x, axis, 0), [axis + 1])
        x = ops.div(totals, ops.reshape(counts, counts.shape + (1,) * (x.rank - axis - 1)))
    return x
