"""The tensors of a program, and what the program says that each is for."""

import enum
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple


class Role(enum.IntFlag):
    FROZEN = 1 << 0
    TRAINABLE = 1 << 1
    BUFFER = 1 << 2
    CONSTANT = 1 << 3
    OPTIMIZER = 1 << 4
    HYPERPARAMETER = 1 << 5
    INPUT = 1 << 6
    OUTPUT = 1 << 7
    GRADIENT = 1 << 8
    SAVED = 1 << 9
    ACCUMULATOR = 1 << 10
    CHECKPOINT = TRAINABLE | BUFFER | OPTIMIZER | HYPERPARAMETER | GRADIENT | ACCUMULATOR
    LASTING = FROZEN | TRAINABLE | BUFFER | OPTIMIZER | GRADIENT


class Binding(NamedTuple):
    """As `berth_tensor_info` has it, with empty texts for none."""

    name: str
    role: int
    bytes: int
    owner: str
    slot: str
    group: int


class Bindings(dict[str, Binding]):
    """By their names."""

    def __init__(self, bindings: Iterable[Binding]) -> None:
        super().__init__((each.name, each) for each in bindings)
        self._slots: dict[str | int, dict[str, str]] = defaultdict(dict)
        for each in self.values():
            if each.slot and each.role & (Role.OPTIMIZER | Role.HYPERPARAMETER | Role.GRADIENT):
                self._slots[each.owner or each.group][each.slot] = each.name

    def slots_of(self, owner: str | int) -> dict[str, str]:
        """By slot, the names of what an update keeps for a parameter, or for a group's number."""
        return self._slots[owner]
