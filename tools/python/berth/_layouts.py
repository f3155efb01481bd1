"""Tensors whose axes lie in another order than row-major, as with `channels_last`."""

import torch
from torch import Tensor

from ._inputs import is_aligned, readable


def order_of(tensor: Tensor) -> tuple[int, ...] | None:
    """Its axes from the outermost in memory. None if it is contiguous, has gaps or overlaps."""
    if tensor.layout != torch.strided or tensor.is_contiguous():
        return None
    order = tuple(sorted(range(tensor.ndim), key=lambda axis: -tensor.stride()[axis]))
    return order if tensor.detach().permute(order).is_contiguous() else None


def bytes_of(tensor: Tensor) -> Tensor:
    """A view of one without gaps, in the order of its memory."""
    return tensor.detach().as_strided((tensor.numel(),), (1,)).view(torch.uint8)


def laid_out_like(tensor: Tensor, other: Tensor) -> Tensor:
    """`tensor`, or a copy if kernels could not walk both together."""
    if tensor.shape != other.shape or other.is_contiguous():
        return readable(tensor)
    if tensor.stride() == other.stride() and is_aligned(tensor):
        return tensor
    return tensor.new_empty_strided(other.shape, other.stride()).copy_(tensor)
