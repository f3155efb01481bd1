"""The tables of what ATen ops become, and PyTorch's type promotion."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from .._sizes.symbolic import Symbolic
from . import ops
from .ir import Shape, Value


@dataclass(frozen=True)
class Call:
    """What a lowering knows beyond its op's arguments."""

    shape: Shape
    """Of the (first) result, as PyTorch computed it."""
    dtype: torch.dtype
    write: Callable[[int, Value], None]
    """Gives new contents to the argument at a position."""

    def promote(self, *operands: ops.Operand) -> list[Value]:
        """The operands, in the type of the result."""
        return [ops.cast(operand, self.dtype) for operand in operands]


def promote_together(x: ops.Operand, y: ops.Operand) -> list[Value]:
    """The operands in their common type, for ops whose result has another."""

    def stand_in(operand: ops.Operand) -> Any:
        if isinstance(operand, Value):
            return torch.empty((1,) * min(operand.rank, 1), dtype=operand.dtype, device="meta")
        if isinstance(operand, Symbolic):
            return 0 if operand.expr.is_integer else 0.0
        return operand

    dtype = torch.result_type(stand_in(x), stand_in(y))
    return [ops.cast(x, dtype), ops.cast(y, dtype)]


Lowering = Callable[..., Value | Sequence[Value] | None]
"""Takes a `Call` and the op's arguments, with values for tensors, and returns its results.

They are cast to the types that PyTorch gives them. `None` asks for PyTorch's decomposition.
"""

LOWERINGS: dict[str, Lowering] = {}

DECOMPOSITIONS: dict[str, Callable[..., Any]] = {}
"""Definitions of ops by other PyTorch ops. They come before PyTorch's own."""

COUNTING: dict[str, Lowering] = {}
"""The lowerings whose result may have a new size, which they compute."""

_Function = TypeVar("_Function", bound=Callable[..., Any])


def _registrar(table: dict[str, Any], overloads: Sequence[str]) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        for overload in overloads:
            table[f"aten.{overload}" if "." in overload else f"aten.{overload}.default"] = function
        return function

    return register


def lowers(*overloads: str) -> Callable[[_Function], _Function]:
    """Registers a lowering for ATen overloads, such as `add.Tensor`, or `relu` for a default."""
    return _registrar(LOWERINGS, overloads)


def counts(*overloads: str) -> Callable[[_Function], _Function]:
    return lambda function: _registrar(COUNTING, overloads)(lowers(*overloads)(function))


def decomposes(*overloads: str) -> Callable[[_Function], _Function]:
    """Registers a decomposition, which takes the op's own arguments."""
    return _registrar(DECOMPOSITIONS, overloads)
