"""Quantized matrices as codes and scales. docs/guide/quantization.md defines the formats."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

Format = Literal["int8", "nf4"]

BLOCK = 64
BYTES_PER_BLOCK: dict[Format, int] = {"int8": 64, "nf4": 32}

# From Dettmers et al., "QLoRA: Efficient Finetuning of Quantized LLMs" (2023), appendix E.
_NF4_LEVELS = (
    *(-1.0, -0.696192801, -0.525073051, -0.394917488, -0.284441382, -0.18477343, -0.0910500363),
    *(0.0, 0.0795802996, 0.160930201, 0.246112302, 0.337915242, 0.440709829, 0.562617004),
    *(0.722956836, 1.0),
)
_LARGEST_INT8 = 127
_ELEMENTS_AT_ONCE = 1 << 20


def _levels(device: torch.device) -> Tensor:
    return torch.tensor(_NF4_LEVELS, dtype=torch.float32, device=device)


def _bands(matrix: Tensor, *others: Tensor) -> list[tuple[Tensor, ...]]:
    """The tensors in runs of rows, so short that the temporaries of one take little memory."""
    rows = max(1, _ELEMENTS_AT_ONCE // matrix.shape[1])
    return list(zip(*(each.split(rows) for each in (matrix, *others)), strict=True))


def format_of(codes: Tensor, scales: Tensor) -> Format:
    return "int8" if codes.shape[1] == scales.shape[1] * BLOCK else "nf4"


def encoded_bytes(rows: int, columns: int, format: Format) -> int:
    return rows * -(-columns // BLOCK) * (BYTES_PER_BLOCK[format] + torch.float32.itemsize)


def encode(matrix: Tensor, format: Format) -> tuple[Tensor, Tensor]:
    """The same codes and scales as runtime/model/Quantizer.cpp makes."""
    rows, blocks = len(matrix), -(-matrix.shape[1] // BLOCK)
    codes = matrix.new_empty((rows, blocks * BYTES_PER_BLOCK[format]), dtype=torch.int8)
    scales = matrix.new_empty((rows, blocks), dtype=torch.float32)
    if matrix.is_meta:
        return codes, scales
    levels = _levels(matrix.device)
    for band, its_codes, its_scales in _bands(matrix.detach(), codes, scales):
        x = F.pad(band.float(), (0, -band.shape[1] % BLOCK)).unflatten(1, (blocks, BLOCK))
        scale = x.abs().amax(2, keepdim=True)
        # A GPU would multiply by the inverse of a Python number.
        scale = scale / scale.new_full((1,), _LARGEST_INT8) if format == "int8" else scale
        x = (x / torch.where(scale == 0, 1, scale)).flatten(1).contiguous()
        its_scales.copy_(scale.squeeze(2))
        if format == "int8":
            its_codes.copy_(x.round().clamp(-_LARGEST_INT8, _LARGEST_INT8))
        else:
            nearest = torch.bucketize(x, (levels[:-1] + levels[1:]) / 2, out_int32=True)
            its_codes.view(torch.uint8).copy_(nearest[:, ::2] * 16 + nearest[:, 1::2])
    return codes, scales


def _allocate(codes: Tensor, scales: Tensor) -> Tensor:
    return scales.new_empty((len(scales), scales.shape[1] * BLOCK))


def _decode(codes: Tensor, scales: Tensor) -> Tensor:
    matrix, levels = _allocate(codes, scales), _levels(codes.device)
    pairs = torch.cartesian_prod(levels, levels)
    for band, its_codes, its_scales in _bands(matrix, codes, scales):
        is_int8 = format_of(codes, scales) == "int8"
        band.copy_(its_codes if is_int8 else pairs[its_codes.int() & 255].flatten(1))
        band.unflatten(1, (-1, BLOCK)).mul_(its_scales.unsqueeze(2))
    return matrix


# An op of its own, so that tracing keeps it whole.
torch.library.define("berth::dequantize", "(Tensor codes, Tensor scales) -> Tensor")
torch.library.impl("berth::dequantize", "default", _decode)
torch.library.register_fake("berth::dequantize", _allocate)


def decode(codes: Tensor, scales: Tensor, columns: int) -> Tensor:
    """The matrix in float32."""
    blocks: Tensor = torch.ops.berth.dequantize(codes, scales)
    return blocks[:, :columns]
