"""Tells quickly whether the Python state that a run read is still as that run found it."""

from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping
from itertools import chain, compress, count, repeat
from operator import is_not, ne
from types import ModuleType
from typing import Any

from torch import Tensor

from . import holders
from .contents import outline
from .holders import ABSENT, GENERATORS, Change, Holder, Namespace, Slot, same
from .reads import Reads

Test = Callable[[Any], bool]
SlotIdentity = tuple[int, Hashable]

UNKNOWN = object()
"""Stands in a `Change` for values that were not kept, or that say nothing."""


def has_outline_of(value: Any) -> Test:
    wanted = outline(value)
    return lambda now: outline(now) == wanted


class _Column:
    """Slots that one call of `map` reads. Only one that holds another object is looked into."""

    def __init__(self, read: Callable[[list[Any], list[Any]], Iterable[Any]]) -> None:
        self._read = read
        self._slots: list[Slot] = []
        self._targets: list[Any] = []
        self._keys: list[Any] = []
        self._values: list[Any] = []

    def add(self, slot: Slot, value: Any) -> None:
        self._slots.append(slot)
        self._targets.append(slot.holder.target)
        self._keys.append(slot.key)
        self._values.append(value)

    def changes(self) -> Iterator[Change]:
        differing = map(is_not, self._read(self._targets, self._keys), self._values)
        for index in list(compress(count(), differing)):
            slot, old = self._slots[index], self._values[index]
            if same(old, new := slot.holder.get(slot.key)):
                self._values[index] = new
            else:
                yield Change(slot, old, new)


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
        self._names = reads.names
        self._entries = _Column(lambda tables, keys: map(dict.get, tables, keys, repeat(ABSENT)))
        self._others = _Column(lambda _, keys: map(_get, self._getters, keys))
        self._getters: list[Callable[[Any], Any]] = []
        self._tested: list[tuple[Slot, Test]] = []
        self._sized: list[tuple[Holder, list[Any]]] = []
        """With the keys that each had."""
        self._ordered: list[tuple[Holder, list[Any]]] = []
        self._typed: list[Namespace] = []

        dropped: set[Holder] = set()
        for holder in reads.holders:
            by = holder.reached_by
            if id(holder.target) in logs or (by and (by.holder in dropped or by.identity in tests)):
                dropped.add(holder)
            elif not isinstance(holder.target, GENERATORS):
                self._add(holder, state, tests)

        self._containers = [holder.target for holder, _ in self._sized]
        self._sizes = [len(keys) for _, keys in self._sized]
        self._dicts = [holder.target for holder, _ in self._ordered]
        self._order = [key for _, keys in self._ordered for key in keys]
        self._owners = [holder.owner for holder in self._typed]
        self._types = list(map(type, self._owners))

    def changes(self) -> Iterator[Change]:
        if (sizes := list(map(len, self._containers))) != self._sizes:
            for index in list(compress(count(), map(ne, sizes, self._sizes))):
                yield from self._resized(index)
        yield from self._entries.changes()
        yield from self._others.changes()
        for slot, test in self._tested:
            if not test(slot.holder.get(slot.key)):
                yield Change(slot, UNKNOWN, UNKNOWN)
        if (types := list(map(type, self._owners))) != self._types:
            for namespace, old, new in zip(self._typed, self._types, types, strict=True):
                if old is not new:
                    yield Change(Slot(namespace, "__class__"), old, new)
        if any(map(is_not, chain.from_iterable(self._dicts), self._order)):
            for holder, keys in self._ordered:
                if not same(tuple(holder.target), tuple(keys)):
                    yield Change(Slot(holder, keys[0]), UNKNOWN, UNKNOWN)

    def _add(
        self, holder: Holder, state: Container[int], tests: Mapping[SlotIdentity, Test]
    ) -> None:
        before = holder.items() if holder.is_foreign else holder.before
        if isinstance(holder, Namespace):
            if holder.owner is not None and not isinstance(holder.owner, ModuleType):
                self._sized.append((holder, list(before)))
                self._typed += [] if isinstance(holder.owner, type) else [holder]
        elif isinstance(holder, holders.Table | holders.Sequence | holders.Members):
            self._sized.append((holder, list(before)))
            if isinstance(holder, holders.Table) and len(before) > 1:
                self._ordered.append(self._sized[-1])

        for key in holder.named if isinstance(holder, Namespace) else before:
            slot, value = Slot(holder, key), before.get(key, ABSENT)
            if slot.identity in tests:
                self._tested.append((slot, tests[slot.identity]))
            elif isinstance(value, Tensor):
                self._tested += [] if id(value) in state else [(slot, has_outline_of(value))]
            elif isinstance(holder, holders.Table):
                self._entries.add(slot, value)
            else:
                self._others.add(slot, value)
                self._getters.append(holder.get)

    def _resized(self, index: int) -> Iterator[Change]:
        holder, keys = self._sized[index]
        now = holder.items()
        if not isinstance(holder, Namespace):
            key = next(iter(now.keys() ^ set(keys)), None)
            whole = None if isinstance(holder, holders.Table) else holder.reached_by
            yield Change(whole or Slot(holder, key), UNKNOWN, UNKNOWN)
            return
        # An attribute that is new may hide one of the class.
        named = [key for key in now.keys() - set(keys) if key in self._names or key == "__call__"]
        for key in named:
            yield Change(Slot(holder, key), ABSENT, now[key])
        if not named:
            self._sized[index], self._sizes[index] = (holder, list(now)), len(now)


def _get(getter: Callable[[Any], Any], key: Any) -> Any:
    return getter(key)
