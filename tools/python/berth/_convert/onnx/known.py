"""Values that are known ahead of time: constants, sizes, and what is computed from those.

ONNX computes shapes as tensors, where PyTorch wants Python's numbers. So the nodes behind a shape
run on `Known`s, whose elements may be sizes that vary. An op that has no rule for those fixes them.
"""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

Compute = Callable[[Sequence[Any]], Sequence[Tensor]]
"""Runs a node."""


class Known(NamedTuple):
    elements: tuple[Any, ...]
    """A size stays an integer even where the type is a float's."""
    shape: tuple[int, ...]
    dtype: torch.dtype

    @classmethod
    def of(cls, tensor: Tensor) -> Self:
        return cls(tuple(tensor.flatten().tolist()), tuple(tensor.shape), tensor.dtype)

    @classmethod
    def sizes(cls, sizes: Sequence[int]) -> Self:
        return cls(tuple(sizes), (len(sizes),), torch.int64)

    @property
    def varies(self) -> bool:
        return any(map(varies, self.elements))

    def fixed(self) -> Self:
        return self._replace(elements=tuple(int(x) if varies(x) else x for x in self.elements))

    def numbers(self) -> Any:
        """A flat list, or one number if there are no axes."""
        return list(self.elements) if self.shape else self.elements[0]

    def tensor(self) -> Tensor:
        if self.varies:
            scalars = [torch.full((), each, dtype=self.dtype) for each in self.elements]
            return torch.stack(scalars).reshape(self.shape)
        return torch.tensor(self.elements, dtype=self.dtype).reshape(self.shape)


def varies(number: object) -> bool:
    return isinstance(number, torch.SymInt)


def _truncated_quotient(x: int, y: int) -> int:
    return x // y if bool(x >= 0) == bool(y > 0) else -(-x // y)


_MOVES = {
    "Concat": slice(None),
    "Where": slice(1, 3),
    **dict.fromkeys(["Expand", "Flatten", "Gather", "Identity", "Reshape", "Slice"], slice(1)),
    **dict.fromkeys(["Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"], slice(1)),
}
"""Ops that only move elements, with the inputs whose elements those are."""

_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "Abs": abs,
    "Add": operator.add,
    "Ceil": lambda x: x,
    "Div": _truncated_quotient,
    "Equal": lambda x, y: bool(x == y),
    "Floor": lambda x: x,
    "Greater": lambda x, y: bool(x > y),
    "GreaterOrEqual": lambda x, y: bool(x >= y),
    "Less": lambda x, y: bool(x < y),
    "LessOrEqual": lambda x, y: bool(x <= y),
    "Max": lambda *all_: reduce(torch.sym_max, all_),
    "Min": lambda *all_: reduce(torch.sym_min, all_),
    "Mod": operator.mod,
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Sub": operator.sub,
}
"""What ops do to integers."""


def fold(op_type: str, compute: Compute, inputs: Sequence[Known | None]) -> list[Known]:
    """The results of a node whose inputs are all known."""
    given = [each for each in inputs if each is not None]
    if any(each.varies for each in given):
        if op_type in _MOVES:
            return _moved(compute, inputs, range(len(inputs))[_MOVES[op_type]])
        if result := _calculated(op_type, compute, inputs, given):
            return [result]
    return _computed(compute, inputs)


def _computed(compute: Compute, inputs: Sequence[Known | None]) -> list[Known]:
    fixed = [each and each.fixed() for each in inputs]
    with _untraced():
        return list(map(Known.of, compute(fixed)))


def _moved(compute: Compute, inputs: Sequence[Known | None], moving: range) -> list[Known]:
    """Runs the op on the elements' positions, to see where each goes."""
    pool: list[Any] = []
    numbered = list(inputs)
    for position in moving:
        data = inputs[position]
        assert data is not None
        positions = range(len(pool), len(pool) + len(data.elements))
        numbered[position] = Known(tuple(positions), data.shape, torch.int64)
        pool += data.elements
        dtype = data.dtype
    return [
        Known(tuple(pool[position] for position in each.elements), each.shape, dtype)
        for each in _computed(compute, numbered)
    ]


def _calculated(
    op_type: str, compute: Compute, inputs: Sequence[Known | None], given: Sequence[Known]
) -> Known | None:
    """Only where integers give the op's very result, since floats would round."""
    if op_type not in (*_ARITHMETIC, "Cast", "CastLike", "ReduceProd"):
        return None
    if not all(varies(x) or float(x).is_integer() for each in given for x in each.elements):
        return None
    with_ones = [
        each and each._replace(elements=tuple(1 if varies(x) else x for x in each.elements))
        for each in inputs
    ]
    [like] = _computed(compute, with_ones)
    if op_type == "ReduceProd":
        product = math.prod(given[0].elements)
        return like._replace(elements=(product,)) if len(like.elements) == 1 else None
    if op_type.startswith("Cast"):
        is_wide = like.dtype.itemsize >= 4
        return given[0]._replace(dtype=like.dtype) if is_wide else None
    if op_type == "Div" and like.dtype.is_floating_point:
        return None
    rows = list(zip(*(_broadcast(each, like.shape) for each in given), strict=True))
    if op_type == "Mod" and not all(x >= 0 for row in rows for x in row):
        return None  # Only then does `fmod` matter.
    return like._replace(elements=tuple(_ARITHMETIC[op_type](*row) for row in rows))


def _broadcast(known: Known, shape: Sequence[int]) -> list[Any]:
    integers = [x if varies(x) else int(x) for x in known.elements]
    positions = np.arange(len(integers)).reshape(known.shape)
    return [integers[position] for position in np.broadcast_to(positions, shape).flat]


@contextmanager
def _untraced() -> Iterator[None]:
    with _disable_current_modes(), torch._C.DisableTorchFunction():
        yield
