"""Convolution and pooling."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..registry import defines

Sizes = Sequence[int]


class _Axis(NamedTuple):
    """How windows slide along it."""

    taps: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def reach(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    def sharing(self, padding: int, auto_pad: str) -> "_Axis":
        before = padding // 2 if auto_pad == "SAME_UPPER" else padding - padding // 2
        return self._replace(before=before, after=padding - before)

    def overhang(self, size: int) -> int:
        """By how much the last window of `ceil_mode` passes the padding, if there is to be one."""
        padded = self.before + size + self.after
        more = int((self.reach - padded) % self.stride)
        starts_inside = padded + more - self.reach < self.before + size
        return more if starts_inside else more - self.stride


def _axes(
    kernel: Sizes, strides: Sizes | None, dilations: Sizes | None, pads: Sizes | None
) -> list[_Axis]:
    rank = len(kernel)
    ones, pads = [1] * rank, pads or [0] * 2 * rank
    settings = kernel, strides or ones, dilations or ones, pads[:rank], pads[rank:]
    return [_Axis(*each) for each in zip(*settings, strict=True)]


def _auto_padded(axes: Sequence[_Axis], x: Tensor, auto_pad: str) -> list[_Axis]:
    if not auto_pad.startswith("SAME"):
        return list(axes)
    return [
        axis.sharing(max(axis.reach - (int(size % axis.stride) or axis.stride), 0), auto_pad)
        for axis, size in zip(axes, x.shape[2:], strict=True)
    ]


def _pad(x: Tensor, widths: Sequence[tuple[int, int]], fill: float = 0) -> Tensor:
    return F.pad(x, [width for pair in reversed(widths) for width in pair], value=fill)


@defines("Conv")
def convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str,
    group: int,
    dilations: Sizes | None = None,
    kernel_shape: Sizes | None = None,
    pads: Sizes | None = None,
    strides: Sizes | None = None,
) -> Tensor:
    axes = _auto_padded(_axes(weight.shape[2:], strides, dilations, pads), x, auto_pad)
    _, strides, dilations, before, after = zip(*axes, strict=True)
    zeros = (0,) * len(axes)
    if before != after:
        x, before = _pad(x, [(each.before, each.after) for each in axes]), zeros
    return torch.convolution(x, weight, bias, strides, before, dilations, False, zeros, group)


@defines("ConvTranspose")
def transposed_convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str,
    group: int,
    dilations: Sizes | None = None,
    kernel_shape: Sizes | None = None,
    output_padding: Sizes | None = None,
    output_shape: Sizes | None = None,
    pads: Sizes | None = None,
    strides: Sizes | None = None,
) -> Tensor:
    """Its padding is cut off the result."""
    axes = _axes(weight.shape[2:], strides, dilations, pads)
    _, strides, dilations, _, _ = zip(*axes, strict=True)
    zeros = (0,) * len(axes)
    whole = torch.convolution(x, weight, None, strides, zeros, dilations, True, zeros, group)
    widths = []
    for number, (axis, more) in enumerate(zip(axes, output_padding or zeros, strict=True)):
        if output_shape:
            excess = whole.shape[2 + number] + more - output_shape[number - len(axes)]
            axis = axis.sharing(int(excess), auto_pad)
        elif auto_pad.startswith("SAME"):
            axis = axis.sharing(axis.reach + more - axis.stride, auto_pad)
        widths.append((-axis.before, more - axis.after))
    result = _pad(whole, widths)
    return result if bias is None else result + bias.reshape(-1, *[1] * len(axes))


class _Pool:
    def __init__(
        self,
        x: Tensor,
        kernel_shape: Sizes,
        strides: Sizes | None,
        dilations: Sizes | None,
        pads: Sizes | None,
        auto_pad: str,
        ceil_mode: int,
    ) -> None:
        self.axes = _auto_padded(_axes(kernel_shape, strides, dilations, pads), x, auto_pad)
        self.rounds_up = bool(ceil_mode) and auto_pad == "NOTSET"
        self.suits_torch = len(self.axes) <= 2 and all(
            x.is_floating_point() and each.before == each.after <= each.taps // 2
            for each in self.axes
        )

    def windows(self, x: Tensor, padding: float, beyond: float) -> Tensor:
        """With a last axis for each window's taps. `ceil_mode` may reach `beyond` the padding."""
        pairs = list(zip(self.axes, x.shape[2:], strict=True))
        x = _pad(x, [(axis.before, axis.after) for axis in self.axes], padding)
        if self.rounds_up:
            x = _pad(x, [(0, axis.overhang(size)) for axis, size in pairs], beyond)
        for number, axis in enumerate(self.axes):
            x = x.unfold(2 + number, axis.reach, axis.stride)[..., :: axis.dilation]
        return x.flatten(-len(self.axes))


@defines("MaxPool")
def max_pool(
    x: Tensor,
    *,
    auto_pad: str,
    kernel_shape: Sizes,
    outputs: int,
    ceil_mode: int = 0,
    dilations: Sizes | None = None,
    pads: Sizes | None = None,
    storage_order: int = 0,
    strides: Sizes | None = None,
) -> tuple[Tensor, ...]:
    pool = _Pool(x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    if pool.suits_torch and outputs == 1:
        taps, strides, dilations, before, _ = zip(*pool.axes, strict=True)
        function = F.max_pool1d if len(taps) == 1 else F.max_pool2d
        return (function(x, taps, strides, before, dilations, pool.rounds_up),)
    lowest = -math.inf if x.is_floating_point() else torch.iinfo(x.dtype).min
    largest, winners = pool.windows(x, lowest, lowest).max(-1)
    order = [0, 1, *range(2, x.ndim)[:: -1 if storage_order else 1]]
    places = torch.arange(x.numel()).reshape([x.shape[axis] for axis in order]).permute(order)
    return largest, pool.windows(places, 0, 0).gather(-1, winners.unsqueeze(-1)).squeeze(-1)


@defines("AveragePool")
def average_pool(
    x: Tensor,
    *,
    auto_pad: str,
    count_include_pad: int,
    kernel_shape: Sizes,
    ceil_mode: int = 0,
    dilations: Sizes | None = None,
    pads: Sizes | None = None,
    strides: Sizes | None = None,
) -> Tensor:
    pool = _Pool(x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    taps, strides, dilations, before, _ = zip(*pool.axes, strict=True)
    if pool.suits_torch and set(dilations) == {1}:
        function = F.avg_pool1d if len(taps) == 1 else F.avg_pool2d
        return function(x, taps, strides, before, pool.rounds_up, bool(count_include_pad))
    # What `ceil_mode` adds is no padding to PyTorch, but is to ONNX's tests of dilated windows.
    beyond = count_include_pad if set(dilations) != {1} else 0
    counted = pool.windows(x.new_ones((1, 1, *x.shape[2:])), count_include_pad, beyond)
    return pool.windows(x, 0, 0).sum(-1) / counted.sum(-1)


@defines("LpPool")
def lp_pool(
    x: Tensor,
    *,
    auto_pad: str,
    kernel_shape: Sizes,
    p: int,
    ceil_mode: int = 0,
    dilations: Sizes | None = None,
    pads: Sizes | None = None,
    strides: Sizes | None = None,
) -> Tensor:
    pool = _Pool(x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    norms: Tensor = torch.linalg.vector_norm(pool.windows(x, 0, 0), p, -1)
    return norms
