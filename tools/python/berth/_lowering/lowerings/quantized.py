"""Quantized weights: our own, and the 4-bit ones of bitsandbytes, which are read where they lie."""

from collections.abc import Sequence
from math import prod

import torch

from ..._codes import block_elements
from .. import ops
from ..ir import UnsupportedError, Value
from ..registry import LOWERINGS, Call
from .layers import linear

_NESTED_BLOCK = 256


def _expanded(format: str, codes: Value, scales: Value) -> Value:
    rows, blocks = scales.shape
    shape = rows, blocks * block_elements()
    matrix = ops.emit(f"dequantize {format} $0, $1", [codes, scales], shape, torch.float32)
    matrix.differentiable = False
    return matrix


def dequantize(call: Call, codes: Value, scales: Value) -> Value:
    return _expanded("int8" if codes.shape == call.shape else "nf4", codes, scales)


def _repeated(x: Value, times: int, count: int) -> Value:
    """The first `count` of a vector whose elements each come `times` in a row."""
    wide = ops.broadcast(ops.reshape(x, (*x.shape, 1)), (*x.shape, times))
    return ops.take_range(ops.flatten(wide, 0, 2), 0, ops.Span(0, count))


def dequantize_blockwise(
    _call: Call, codes: Value, scales: Value, levels: Value, block: int, _dtype: object = None
) -> Value:
    flat = ops.flatten(codes, 0, codes.rank)
    found = ops.gather(levels, ops.cast(flat, torch.int64), 0)
    return ops.reshape(ops.mul(found, _repeated(scales, block, int(flat.shape[0]))), codes.shape)


def dequantize_4bit(
    _call: Call,
    packed: Value,
    scales: Value,
    block: int,
    format: str,
    shape: Sequence[int],
    _dtype: object = None,
) -> Value:
    """Its blocks run on from row to row. Unless rows are whole blocks, the matrix is stored."""
    if packed.dtype != torch.uint8:
        raise UnsupportedError("with another bnb_4bit_quant_storage than uint8")
    ours, count = block_elements(), prod(shape)
    blocks = -(-count // ours)
    rows = shape[0] if shape[-1] % ours == 0 else 1
    codes = ops.cast(ops.flatten(packed, 0, packed.rank), torch.int8)
    codes = ops.reshape(
        ops.pad(codes, 0, 0, blocks * ours // 2 - codes.shape[0]),
        (rows, blocks * ours // 2 // rows),
    )
    is_coarser = block % ours == 0
    own = (
        _repeated(scales, block // ours, blocks)
        if is_coarser
        else ops.full([blocks], 1, torch.float32)
    )
    matrix = _expanded(format, codes, ops.reshape(own, (rows, blocks // rows)))
    if is_coarser and matrix.shape == tuple(shape):
        return matrix
    flat = ops.take_range(ops.flatten(matrix, 0, 2), 0, ops.Span(0, count))
    return ops.reshape(
        flat if is_coarser else ops.mul(flat, _repeated(scales, block, count)), shape
    )


def gemm_4bit(
    call: Call,
    x: Value,
    packed: Value,
    shape: Sequence[int],
    scales: Value,
    block: int,
    format: str,
    bias: Value | None = None,
    absmax_8bit: Value | None = None,
    absmax_code: Value | None = None,
    absmax_offset: Value | None = None,
) -> Value:
    if absmax_8bit and absmax_code and absmax_offset:
        scales = dequantize_blockwise(call, absmax_8bit, scales, absmax_code, _NESTED_BLOCK)
        scales = ops.add(scales, absmax_offset)
    weight = dequantize_4bit(call, packed, scales, block, format, shape)
    return linear(call, x, ops.cast(weight, x.dtype), bias and ops.cast(bias, x.dtype))


LOWERINGS["berth.dequantize.default"] = dequantize
for _lowering in (dequantize_blockwise, dequantize_4bit, gemm_4bit):
    LOWERINGS[f"bitsandbytes.{_lowering.__name__}.default"] = _lowering
