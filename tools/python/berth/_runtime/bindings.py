"""The tensors of a program, and what the program says that each is for."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import torch

from .header import C

_OF_UPDATES = C.BERTH_ROLE_OPTIMIZER | C.BERTH_ROLE_HYPERPARAMETER | C.BERTH_ROLE_GRADIENT


class Binding(NamedTuple):
    """As `berth_tensor_info` has it, with empty texts for none."""

    name: str
    role: int
    bytes: int
    owner: str
    slot: str
    group: int
    shape: tuple[int, ...] = ()
    dtype: torch.dtype = torch.uint8
    space: int = C.BERTH_SPACE_DEVICE

    @property
    def is_in_file(self) -> bool:
        return bool(self.space == C.BERTH_SPACE_FILE)

    @property
    def is_offloaded(self) -> bool:
        return self.is_in_file or self.space == C.BERTH_SPACE_HOST

    @property
    def is_sharded(self) -> bool:
        return bool(self.space == C.BERTH_SPACE_RANKS)


class Bindings(dict[str, Binding]):
    """By their names."""

    def __init__(self, bindings: Iterable[Binding]) -> None:
        super().__init__((each.name, each) for each in bindings)
        self._slots: dict[str | int, dict[str, str]] = defaultdict(dict)
        for each in self.values():
            if each.slot and each.role & _OF_UPDATES:
                self._slots[each.owner or each.group][each.slot] = each.name

    def slots_of(self, owner: str | int) -> dict[str, str]:
        """By slot, the names of what an update keeps for a parameter, or for a group's number."""
        return self._slots[owner]
