"""Quantized matrices as codes and scales. docs/guide/quantization.md defines the formats."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from ._runtime.rules import rules

Format = Literal["int8", "nf4"]

_ELEMENTS_AT_ONCE = 1 << 20


def _bands(matrix: Tensor, *others: Tensor) -> list[tuple[Tensor, ...]]:
    """The tensors in runs of rows, so short that the temporaries of one take little memory."""
    rows = max(1, _ELEMENTS_AT_ONCE // matrix.shape[1])
    return list(zip(*(each.split(rows) for each in (matrix, *others)), strict=True))


def block_elements() -> int:
    return int(rules().berth_block_elements())


def block_bytes(format: object) -> int:
    """Of its codes, or 0 if there is no such format."""
    return int(rules().berth_block_bytes(str(format).encode()))


def format_of(codes: Tensor, scales: Tensor) -> Format:
    return "int8" if codes.shape[1] == scales.shape[1] * block_bytes("int8") else "nf4"


def encode(matrix: Tensor, format: Format) -> tuple[Tensor, Tensor]:
    block = block_elements()
    rows, blocks = len(matrix), -(-matrix.shape[1] // block)
    codes = matrix.new_empty((rows, blocks * block_bytes(format)), dtype=torch.int8)
    scales = matrix.new_empty((rows, blocks), dtype=torch.float32)
    for band, *parts in [] if matrix.is_meta else _bands(matrix.detach(), codes, scales):
        x = F.pad(band.cpu().float(), (0, -band.shape[1] % block)).contiguous()
        made = [torch.empty_like(part, device="cpu") for part in parts]
        rules().berth_encode_blocks(
            format.encode(), x.data_ptr(), x.numel() // block, *map(Tensor.data_ptr, made)
        )
        for part, each in zip(parts, made, strict=True):
            part.copy_(each)
    return codes, scales


def _allocate(codes: Tensor, scales: Tensor) -> Tensor:
    return scales.new_empty((len(scales), scales.shape[1] * block_elements()))


def _decode(codes: Tensor, scales: Tensor) -> Tensor:
    matrix, levels = _allocate(codes, scales), scales.new_tensor(rules().berth_nf4_levels()[:16])
    pairs = torch.cartesian_prod(levels, levels)
    for band, its_codes, its_scales in _bands(matrix, codes, scales):
        is_int8 = format_of(codes, scales) == "int8"
        band.copy_(its_codes if is_int8 else pairs[its_codes.int() & 255].flatten(1))
        band.unflatten(1, (scales.shape[1], -1)).mul_(its_scales.unsqueeze(2))
    return matrix


# An op of its own, so that tracing keeps it whole.
torch.library.define("berth::dequantize", "(Tensor codes, Tensor scales) -> Tensor")
torch.library.impl("berth::dequantize", "default", _decode)
torch.library.register_fake("berth::dequantize", _allocate)


def decode(codes: Tensor, scales: Tensor, columns: int) -> Tensor:
    """The matrix in float32."""
    blocks: Tensor = torch.ops.berth.dequantize(codes, scales)
    return blocks[:, :columns]
