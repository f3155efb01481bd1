"""Tells quickly whether the Python state that a run read is still as that run found it.

A large model has tens of thousands of dicts. Most are empty, and the others have a version, so a
few passes in C find those that must be looked into.
"""

import gc
from collections import OrderedDict
from collections.abc import Callable, Container, Hashable, Iterator, Mapping
from itertools import compress, count
from operator import ne
from types import CellType, FunctionType, ModuleType
from typing import Any

from torch import Tensor
from torch._C._dynamo.guards import dict_version

from .._state.steady import are_same, fetched
from . import holders
from .contents import outline
from .holders import ABSENT, GENERATORS, Change, Holder, Namespace, Slot, Table, same
from .reads import Reads

Test = Callable[[Any], bool]
SlotIdentity = tuple[int, Hashable]

UNKNOWN = object()
"""Stands in a `Change` for values that were not kept, or that say nothing."""


def has_outline_of(value: Any) -> Test:
    wanted = outline(value)
    return lambda now: outline(now) == wanted


class _Record:
    """What one holder had."""

    def __init__(self, holder: Holder, keys: list[Any], names: Container[str]) -> None:
        self.holder = holder
        self.keys = keys
        self.values: dict[Hashable, Any] = {}
        self._names = names
        self.has_size = isinstance(holder, Table | holders.Sequence | holders.Members)
        if isinstance(holder, Namespace):
            self.has_size = holder.owner is not None and not isinstance(holder.owner, ModuleType)

    def changes(self) -> list[Change]:
        holder = self.holder
        found = self._new_keys() if self.has_size else []
        for key, old in self.values.items():
            if (new := holder.get(key)) is not old and not same(old, new):
                found.append(Change(Slot(holder, key), old, new))
        if not found and type(holder) is Table and not same(tuple(holder.target), tuple(self.keys)):
            found.append(Change(Slot(holder, self.keys[0]), UNKNOWN, UNKNOWN))
        return found

    def _new_keys(self) -> list[Change]:
        holder = self.holder
        if isinstance(holder, Namespace):  # An attribute that is new may hide one of the class.
            new = holder.target.keys() - self.keys
            named = (key for key in new if key in self._names or key == "__call__")
            return [Change(Slot(holder, key), ABSENT, holder.get(key)) for key in named]
        if len(holder.target) == len(self.keys):
            return []
        key = next(iter(holder.items().keys() ^ set(self.keys)), None)
        whole = None if isinstance(holder, Table) else holder.reached_by
        return [Change(whole or Slot(holder, key), UNKNOWN, UNKNOWN)]


class Watch:
    def __init__(
        self,
        reads: Reads,
        state: Container[int],
        tests: Mapping[SlotIdentity, Test],
        logs: Container[int],
    ) -> None:
        """`state` has the tensors that a step finds anew by itself, and `logs` the lists that it
        only appends to. `tests` says which values will do for some slots."""
        self._empty: list[_Record] = []
        self._versioned: list[_Record] = []
        self._traversed: list[_Record] = []
        self._others: list[_Record] = []
        self._tested: list[tuple[Slot, Test]] = []
        self._typed: list[Namespace] = []

        dropped: set[Holder] = set()
        for holder in reads.holders:
            by = holder.reached_by
            if id(holder.target) in logs or (by and (by.holder in dropped or by.identity in tests)):
                dropped.add(holder)
            elif not isinstance(holder.target, GENERATORS):
                self._add(holder, reads.names, state, tests)

        self._containers = [record.holder.target for record in self._empty]
        self._dicts = [record.holder.target for record in self._versioned]
        self._versions: list[int | None] = [None] * len(self._dicts)
        # The tuples keep the referents of neighbours apart.
        self._referrers = [x for each in self._traversed for x in (each.holder.target, (UNKNOWN,))]
        self._referents: list[Any] = []
        self._owners = [holder.owner for holder in self._typed]
        self._types = list(map(type, self._owners))

    def changes(self) -> Iterator[Change]:
        if any(fetched(self._containers)):
            for record in compress(self._empty, self._containers):
                yield from record.changes()
        if (versions := list(map(dict_version, fetched(self._dicts)))) != self._versions:
            for index in list(compress(count(), map(ne, versions, self._versions))):
                found = self._versioned[index].changes()
                self._versions[index] = None if found else versions[index]
                yield from found
        if not are_same(referents := gc.get_referents(*self._referrers), self._referents):
            found = [change for record in self._traversed for change in record.changes()]
            self._referents = [] if found else referents
            yield from found
        for record in self._others:
            yield from record.changes()
        for slot, test in self._tested:
            if not test(slot.holder.get(slot.key)):
                yield Change(slot, UNKNOWN, UNKNOWN)
        if list(map(type, fetched(self._owners))) != self._types:
            for namespace, old in zip(self._typed, self._types, strict=True):
                if (new := type(namespace.owner)) is not old:
                    yield Change(Slot(namespace, "__class__"), old, new)

    def _add(
        self,
        holder: Holder,
        names: Container[str],
        state: Container[int],
        tests: Mapping[SlotIdentity, Test],
    ) -> None:
        before = holder.items() if holder.is_foreign else holder.before
        record = _Record(holder, list(before), names)
        if isinstance(holder, Namespace) and record.has_size and not isinstance(holder.owner, type):
            self._typed.append(holder)
        for key in holder.named if isinstance(holder, Namespace) else before:
            slot, value = Slot(holder, key), before.get(key, ABSENT)
            if slot.identity in tests:
                self._tested.append((slot, tests[slot.identity]))
            elif isinstance(value, Tensor):
                self._tested += [] if id(value) in state else [(slot, has_outline_of(value))]
            else:
                record.values[key] = value

        # An OrderedDict keeps its version when a key moves.
        may_reorder = isinstance(holder.target, OrderedDict) and len(before) > 1
        if record.has_size and not before:
            self._empty.append(record)
        elif isinstance(holder, Table) and not may_reorder:
            self._versioned.append(record)
        elif type(holder.target) in (CellType, FunctionType, list, set):
            self._traversed.append(record)
        elif record.has_size or record.values:
            self._others.append(record)
