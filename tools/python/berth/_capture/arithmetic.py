"""Remembers PyTorch's arithmetic on sizes that vary.

Its C++ calls Python for each stride of each tensor, and every layer asks the same again.
"""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

from torch.fx.experimental.sym_node import SymNode
from torch.fx.experimental.symbolic_shapes import ShapeEnv

_OPERATORS = "add", "sub", "mul", "eq", "ne", "lt", "le", "gt", "ge", "sym_and", "sym_or", "sym_max"


class Arithmetic:
    def __init__(self, sizes: ShapeEnv) -> None:
        self._sizes = sizes
        self._methods: dict[str, Any] = {x: self._of_two(getattr(SymNode, x)) for x in _OPERATORS}
        self._methods["wrap_int"] = self._of_number(SymNode.wrap_int)

    @contextmanager
    def remembered(self) -> Iterator[None]:
        with mock.patch.multiple(SymNode, **self._methods):
            yield

    def _of_two(self, compute: Callable[[SymNode, SymNode], SymNode]) -> Callable[..., Any]:
        known: dict[Hashable, SymNode] = {}

        def method(x: SymNode, y: SymNode) -> SymNode:
            # What is known of a size that is data, which has no hint, may yet change.
            if x.shape_env is not self._sizes or x._hint is None or y._hint is None:
                return compute(x, y)
            key = x._expr, x.pytype, y._expr, y.pytype
            return known.get(key) or known.setdefault(key, compute(x, y))

        return method

    def _of_number(self, compute: Callable[[SymNode, int], SymNode]) -> Callable[..., Any]:
        known: dict[int, SymNode] = {}

        def method(x: SymNode, number: int) -> SymNode:
            if x.shape_env is not self._sizes:
                return compute(x, number)
            return known.get(number) or known.setdefault(number, compute(x, number))

        return method
