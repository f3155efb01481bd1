"""Tells quickly that tensors which passed every check last time are still the same ones."""

from collections.abc import Iterable, Sequence
from itertools import chain
from operator import is_
from typing import Any, TypeVar

from torch import Tensor
from torch.optim import Optimizer

T = TypeVar("T")


def are_same(now: Iterable[Any], before: Sequence[Any]) -> bool:
    found = list(now)
    return len(found) == len(before) and all(map(is_, found, before))


def fetched(objects: list[T]) -> list[T]:
    """Copying touches them in a tight loop, where cache misses overlap. That halves a cold pass."""
    return objects.copy()


class Placed:
    """Some tensors, and where they lay."""

    def __init__(self, tensors: Iterable[Tensor]) -> None:
        self.tensors = list(tensors)
        self._addresses = list(map(Tensor.data_ptr, self.tensors))

    def have_stayed(self) -> bool:
        return list(map(Tensor.data_ptr, fetched(self.tensors))) == self._addresses


class SteadyOptimizer:
    """An optimizer as an update left it. Until others touch it, the next can take it as it is."""

    def __init__(
        self, optimizer: Optimizer, tensors: dict[str, Tensor], counts: Sequence[Tensor]
    ) -> None:
        """Each of `counts` holds the `step` of all the parameters in a group."""
        self.tensors = tensors
        self._optimizer = optimizer
        self._placed = Placed(tensors.values())
        self._sizes = [len(group["params"]) for group in optimizer.param_groups]
        self._held = list(self._parameters())
        self._owners = list(optimizer.state)
        self._slots = list(self._state())
        self._counts = counts
        self._stamps = self._stamps_of_counts()

    def holds(self) -> bool:
        return (
            [len(group["params"]) for group in self._optimizer.param_groups] == self._sizes
            and are_same(self._parameters(), self._held)
            and are_same(self._optimizer.state, self._owners)
            and are_same(self._state(), self._slots)
            and self._placed.have_stayed()
            and self._stamps_of_counts() == self._stamps
        )

    def count_update(self) -> None:
        for counts in self._counts:
            counts.add_(1)
        self._stamps = self._stamps_of_counts()

    def _parameters(self) -> Iterable[Tensor]:
        return chain.from_iterable(group["params"] for group in self._optimizer.param_groups)

    def _state(self) -> Iterable[Any]:
        return chain.from_iterable(map(dict.values, self._optimizer.state.values()))

    def _stamps_of_counts(self) -> list[Any]:
        """Reading those of a fused optimizer would wait for the GPU."""
        return [x.tolist() if x.is_cpu else x._version for x in self._counts]
