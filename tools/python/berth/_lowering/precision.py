"""Where PyTorch rounds to 16 bits: once for each op, and before the ops that autocast lists."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._pytree import tree_leaves, tree_map_only

from . import ops
from .ir import EXACT, HALVES, Value
from .lowerings import elementwise, layers, losses, reductions, windows
from .registry import Call

_ARITHMETIC = {module.__name__ for module in (elementwise, layers, losses, reductions, windows)}
_AS_THEY_ARE = {
    *(layers.matmul, layers.linear, layers.addmm, layers.attention, layers.dropout),
    *(windows.convolution, elementwise.where, elementwise.masked_fill, elementwise.relu),
}
_ONE_STEP = {"add", "sub", "mul", "neg"}
_PRODUCTS = ("matmul", "grouped_matmul", "convolution", "transposed_convolution", "attention")


def lower(lowering: Callable[..., Any], op: OpOverload, call: Call, args: Any, kwargs: Any) -> Any:
    """Runs a lowering, in f32 if in 16 bits it would round its steps or its Python numbers."""
    if call.dtype in HALVES and _rounds_early(lowering, op, tree_leaves((args, kwargs))):
        call = replace(call, dtype=torch.float32)
        args, kwargs = tree_map_only(Value, _widened, (args, kwargs))
    return lowering(call, *args, **kwargs)


def _rounds_early(lowering: Callable[..., Any], op: OpOverload, arguments: list[Any]) -> bool:
    function = lowering.func if isinstance(lowering, partial) else lowering
    if function.__module__ not in _ARITHMETIC or function in _AS_THEY_ARE:
        return False
    return op._opname not in _ONE_STEP or len(arguments) > 2 or not all(map(_is_exact, arguments))


def _is_exact(argument: Any) -> bool:
    if isinstance(argument, Value):
        return argument.dtype in (*HALVES, torch.bool)
    return isinstance(argument, int | float) and (
        abs(argument) < 256 and float(argument).as_integer_ratio()[0].bit_length() <= 8
    )


def _widened(x: Value) -> Value:
    return ops.cast(x, torch.float32) if x.dtype in HALVES else x


def in_f32(function: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
    """Decomposes an elementwise op so that only its result is rounded to 16 bits."""
    dtypes = {x.dtype for x in tree_leaves((args, kwargs)) if isinstance(x, Tensor)}
    if len(dtypes) != 1 or (dtype := dtypes.pop()) not in HALVES:
        return function(*args, **kwargs)
    args, kwargs = tree_map_only(Tensor, Tensor.float, (args, kwargs))
    result = function(*args, **kwargs)
    return result.to(dtype) if result.is_floating_point() else result


def keep_exact(result: Value) -> None:
    """Hides from mixed precision the products that the lowering of one op has just made."""
    pending = [result]
    while pending:
        value = pending.pop()
        if value.location is None:
            if value.form.startswith(_PRODUCTS) and EXACT not in value.form:
                value.form = value.form.replace(" : ", f"{EXACT} : ", 1)
            pending += value.operands


@cache
def follows_autocast(op: OpOverload, device_type: str) -> bool:
    """Whether autocast converts the op's operands, which is then to the type of its result."""
    key = f"Autocast{device_type.upper()}"
    return torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key)
