"""Looks into the objects that a run has left in the model."""

import gc
from collections import deque
from collections.abc import Container, Hashable
from types import CodeType, FunctionType, ModuleType
from typing import Any
from unittest.mock import ANY

from torch import Size, Tensor, nn

from .holders import PLAIN
from .sizes import SYMBOLIC

_DEEPEST = 8


def _parts_of(value: Any) -> list[Any]:
    if isinstance(value, (*PLAIN, *SYMBOLIC, Tensor, type, ModuleType, CodeType)):
        return []
    if isinstance(value, dict):
        return [*dict.keys(value), *dict.values(value), getattr(value, "__dict__", None) or None]
    if isinstance(value, list | tuple | deque):
        return list(value)
    if isinstance(value, FunctionType):
        return [*(value.__closure__ or ()), value.__defaults__]
    return gc.get_referents(value)


def objects_in(value: Any, older: Container[int]) -> list[tuple[Any, bool]]:
    """Each object that it leads to, and whether that leads to a tensor. Stops at `older` ones."""
    found: dict[int, tuple[Any, bool]] = {}

    def visit(each: Any) -> bool:
        if id(each) not in found:
            found[id(each)] = each, isinstance(each, Tensor)
            if id(each) not in older and any([visit(part) for part in _parts_of(each)]):  # noqa: C419
                found[id(each)] = each, True
        return found[id(each)][1]

    visit(value)
    return list(found.values())


def tensors_in(value: Any, older: Container[int] = ()) -> list[Tensor]:
    return [each for each, _ in objects_in(value, older) if isinstance(each, Tensor)]


class _Shape:
    """A size that varies is like any other."""

    def __init__(self, shape: Size) -> None:
        self._sizes = [size if type(size) is int else ANY for size in shape]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Shape) and self._sizes == other._sizes

    def __hash__(self) -> int:
        return len(self._sizes)


def outline(value: Any, depth: int = 0) -> Hashable:
    """Equal for values that differ only in which tensors they hold."""
    kind: Any = type(value)
    if isinstance(value, Tensor):
        return Tensor, _Shape(value.shape), value.dtype, value.device
    if isinstance(value, PLAIN):
        return kind, repr(value)
    if isinstance(value, FunctionType):
        return value.__code__
    if isinstance(value, nn.Module | type | ModuleType):
        return id(value)
    if depth == _DEEPEST or kind.__module__.startswith("torch."):
        return (kind,)
    if isinstance(value, set | frozenset):
        return kind, frozenset(outline(each, depth + 1) for each in value)
    if hasattr(value, "tobytes"):
        return kind, value.tobytes()
    parts = (
        _parts_of(vars(value))
        if hasattr(value, "__dict__") and not isinstance(value, dict)
        else _parts_of(value)
    )
    return kind, tuple(outline(part, depth + 1) for part in parts)
