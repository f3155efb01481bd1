"""Resampling. Each axis is resized by itself, as a weighted sum of a few taps."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ..known import varies
from ..registry import defines

_REPEATING = {
    ("asymmetric", "floor"),
    ("half_pixel", "round_prefer_floor"),
    ("half_pixel", "round_prefer_ceil"),
}
"""With a whole scale, these ways to find the nearest element only repeat each."""


@dataclass(frozen=True)
class _Axis:
    number: int
    old: int
    new: int
    scale: float
    region: tuple[float, float]

    def sources(self, transformation: str) -> Tensor:
        """For each new element, its coordinate among the old."""
        places = torch.arange(self.new, dtype=torch.float64)
        exact, last = self.scale * self.old, self.old - 1
        start, end = self.region
        match transformation:
            case "asymmetric":
                return places / self.scale
            case "tf_half_pixel_for_nn":
                return (places + 0.5) / self.scale
            case "align_corners":
                return places * last / (self.new - 1) if self.new > 1 else places
            case "tf_crop_and_resize" if self.new > 1:
                return places * (end - start) * last / (self.new - 1) + start * last
            case "tf_crop_and_resize":
                return places + (start + end) * last / 2
            case "pytorch_half_pixel" if self.new == 1:
                return places
            case "half_pixel" | "pytorch_half_pixel":
                return (places + 0.5) / self.scale - 0.5
            case "half_pixel_symmetric":
                return (places + 0.5) / self.scale - 0.5 + self.old / 2 * (1 - self.new / exact)
        raise ValueError(f"there is no coordinate_transformation_mode '{transformation}'")

    def take(self, x: Tensor, places: Tensor) -> Tensor:
        return x.index_select(self.number, places.long().clamp(0, self.old - 1))

    def along(self, values: Tensor, x: Tensor) -> Tensor:
        return values.reshape(-1, *[1] * (x.ndim - 1 - self.number))


def _nearest(sources: Tensor, rule: str) -> Tensor:
    match rule:
        case "floor":
            return sources.floor()
        case "ceil":
            return sources.ceil()
        case "round_prefer_floor":
            return (sources - 0.5).ceil()
        case "round_prefer_ceil":
            return (sources + 0.5).floor()
    raise ValueError(f"there is no nearest_mode '{rule}'")


def _cubic(distance: Tensor, a: float) -> Tensor:
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return torch.where(distance <= 1, near, torch.where(distance < 2, far, 0))


def _interpolated(
    x: Tensor, axis: _Axis, sources: Tensor, cubic: float | None, squeeze: float, only_inside: bool
) -> Tensor:
    """`squeeze` is below 1 to widen the filter, against aliasing."""
    radius = math.ceil((1 if cubic is None else 2) / squeeze)
    taps = sources.floor() + torch.arange(1 - radius, radius + 1)[:, None]
    distance = (taps - sources).abs() * squeeze
    weights = (1 - distance).clamp_min(0) if cubic is None else _cubic(distance, cubic)
    if only_inside:
        weights = weights * ((taps >= 0) & (taps < axis.old))
    weights = (weights / weights.sum(0)).to(x.dtype if x.is_floating_point() else torch.float64)
    pairs = zip(taps.unbind(), weights.unbind(), strict=True)
    first, *others = (axis.take(x, tap) * axis.along(weight, x) for tap, weight in pairs)
    return sum(others, first)


def _kept_in_proportion(old: Sequence[int], new: Sequence[int], policy: str) -> float:
    ratios = (int(wanted) / int(size) for size, wanted in zip(old, new, strict=True))
    return min(ratios) if policy == "not_larger" else max(ratios)


@defines("Resize", known=[1, 2, 3])
def resize(
    x: Tensor,
    roi: Sequence[float] | None = None,
    scales: Sequence[float] | None = None,
    sizes: Sequence[int] | None = None,
    *,
    mode: str,
    opset: int,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    coordinate_transformation_mode: str = "asymmetric",
    cubic_coeff_a: float = 0,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
    keep_aspect_ratio_policy: str = "stretch",
    nearest_mode: str = "floor",
) -> Tensor:
    if opset < 11:
        roi, scales = None, roi
    if mode not in ("nearest", "linear", "cubic"):
        raise ValueError(f"there is no mode '{mode}'")
    dtype, transformation = x.dtype, coordinate_transformation_mode
    crops = transformation == "tf_crop_and_resize"
    repeats = mode == "nearest" and (transformation, nearest_mode) in _REPEATING
    numbers = [axis % x.ndim for axis in axes or range(x.ndim)]
    roi = roi or [0] * len(numbers) + [1] * len(numbers)
    if sizes and keep_aspect_ratio_policy != "stretch":
        olds = [x.shape[number] for number in numbers]
        common = _kept_in_proportion(olds, sizes, keep_aspect_ratio_policy)
        scales, sizes = [common] * len(olds), [math.floor(common * int(n) + 0.5) for n in olds]
    elif sizes:
        scales = [_ratio(new, x.shape[n]) for n, new in zip(numbers, sizes, strict=True)]
    outside = torch.tensor(False)
    for position, (number, scale) in enumerate(zip(numbers, scales or (), strict=True)):
        if scale == 1 and not crops:
            continue
        if repeats and float(scale).is_integer():
            x = x.repeat_interleave(int(scale), number)
            continue
        old = int(x.shape[number])
        new = int(sizes[position]) if sizes else math.floor(old * scale)
        axis = _Axis(number, old, new, scale, (roi[position], roi[position + len(numbers)]))
        sources = axis.sources(transformation)
        outside = outside | axis.along((sources < 0) | (sources > old - 1), x)
        if mode == "nearest":
            x = axis.take(x, _nearest(sources, nearest_mode))
        else:
            cubic = cubic_coeff_a if mode == "cubic" else None
            squeeze = min(scale, 1) if antialias else 1
            x = _interpolated(x, axis, sources, cubic, squeeze, bool(exclude_outside))
    x = x.masked_fill(outside, extrapolation_value) if crops else x
    return x if x.dtype == dtype else x.round().to(dtype)


def _ratio(new: int, old: int) -> float:
    """An axis may go on varying if it grows by a whole factor."""
    if varies(new) and varies(old) and new % old == 0:
        return int(new // old)
    return int(new) / int(old)


@defines("Upsample", known=[1])
def upsample(x: Tensor, scales: Sequence[float], *, mode: str) -> Tensor:
    return resize(x, scales, mode=mode, opset=10)
