"""Finds the Python state that a run can have read, and remembers it as it was before the run.

Code reaches state only by name: an attribute, a global, a variable of a closure. So as each
function starts, the names in its code are followed from all that has been reached so far, starting
with the model. That finds more than was read, but not less, and wraps none of the model's objects.
"""

import builtins
import dis
import gc
import io
import logging
import random
import sys
import weakref
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache, partial
from types import (
    BuiltinMethodType,
    CodeType,
    FrameType,
    FunctionType,
    GeneratorType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, autocast

from . import holders
from .frames import CAPTURE, Location, callers, is_foreign, is_the_models
from .holders import GENERATORS, PLAIN, Change, Holder, Namespace, Slot, Unwatched
from .numbers import fix_if_typed
from .tally import Tally

_QUIET = (
    "logging",
    "warnings",
    "_py_warnings",
    "importlib",
    "_frozen_importlib",
    "inspect",
    "typing",
    "sympy",
    "torch.fx.experimental",
)
"""What these do, and all that they call, is no part of the model."""
_LOOK_AT_ALL = {"vars", "__dict__", "__getattribute__", "attrgetter", "globals"}
_LEAVES = (*PLAIN, Tensor, Tally, Unwatched, CodeType, logging.Logger, io.IOBase)
_WRAPPERS = partial, MethodType, property, staticmethod, classmethod, MappingProxyType, slice
_WRAPPERS += type({}.values()), type({}.items()), tuple, frozenset  # type: ignore[assignment]
_IMMUTABLE_TYPE = 1 << 8
_HEAP_TYPE = 1 << 9
_BUILTINS = vars(builtins)


class _Names(NamedTuple):
    """With the first line that has each."""

    attributes: dict[str, int]
    globals: dict[str, int]
    imports: list[str]
    looks_at_all: bool


@lru_cache(maxsize=4096)
def _names_in(code: CodeType, *, exactly: bool) -> _Names:
    if not exactly:
        names = dict.fromkeys(code.co_names, 0)
        texts = dict.fromkeys((x for x in code.co_consts if isinstance(x, str)), 0)
        return _Names(names | texts if "__dict__" in names else names, names, [], False)
    found = _Names({}, {}, [], not _LOOK_AT_ALL.isdisjoint(code.co_names))
    for each in dis.get_instructions(code):
        line = (each.positions and each.positions.lineno) or code.co_firstlineno
        if not isinstance(each.argval, str):
            continue
        if each.opname == "IMPORT_NAME":
            found.imports.append(each.argval)
        elif each.opname.endswith(("_GLOBAL", "_NAME")):
            found.globals.setdefault(each.argval, line)
        elif each.opcode in dis.hasname or each.opname.endswith("_DEREF"):
            found.attributes.setdefault(each.argval, line)
        elif each.opname == "LOAD_CONST" and found.looks_at_all:
            found.attributes.setdefault(each.argval, line)
            found.globals.setdefault(each.argval, line)
    return found


def _is_dunder(key: object) -> bool:
    return isinstance(key, str) and key.startswith("__") and key.endswith("__")


def _is_code(value: object) -> bool:
    return callable(value) or issubclass(type(value), ModuleType | property | classmethod)


class Reads:
    def __init__(
        self, roots: Iterable[tuple[str, Any]], device_type: str, refuse: Callable[..., Any]
    ) -> None:
        """`roots` are the objects that the run starts from, with their names."""
        self.holders: list[Holder] = [holders.Ambient(device_type)]
        self.names: set[str] = set()
        self.reached: dict[int, Any] = {}
        self.caches: list[Any] = []
        """Functions that `functools` has given one."""
        self.prints = 0
        self.asks_outside = False
        """Whether the run looked at a clock or a file, which may answer otherwise next time."""
        self.has_stand_ins = False
        self.builtins: dict[str, Callable[..., Any]] = {}
        """What the model gets in the place of some of Python's."""
        self._own_builtins: dict[str, Callable[..., Any]] = {}
        self._refuse = refuse
        self._namespaces: dict[int, Namespace] = {}
        self._unnamed: dict[str, list[Namespace]] = defaultdict(list)
        self._unstarted: dict[CodeType, list[FunctionType]] = defaultdict(list)
        self._started: dict[CodeType, tuple[_Names, type | None]] = {}
        self._globals: set[int] = set()
        self._opened: set[str] = set()
        self._pending: list[tuple[Any, Slot | None]] = []
        self._quiet: FrameType | None = None
        self._before_import: set[tuple[int, Any]] | None = None
        self._is_active = False

        for path, root in roots:
            self._reach(root, None, path)
        for generator in (random._inst, np.random.mtrand._rand):
            self._reach(generator, None, "random")
        self._follow()

    @contextmanager
    def watching(self) -> Iterator[None]:
        def naming(function: Callable[..., Any]) -> Callable[..., Any]:
            def named(owner: object, name: str, /, *rest: Any) -> Any:
                if self._is_active and self._quiet is None and name not in self.names:
                    self._name([name])
                return function(owner, name, *rest)

            return named

        before: Any = sys.getprofile()
        self.builtins |= {"getattr": naming(getattr), "hasattr": naming(hasattr)}
        self._own_builtins = {name: _BUILTINS[name] for name in self.builtins}
        self._activate()
        try:
            yield
        finally:
            self._deactivate()
            # cProfile's is not a function that Python could call.
            before.enable() if hasattr(before, "enable") else sys.setprofile(before)

    @contextmanager
    def paused(self) -> Iterator[None]:
        if not self._is_active:
            yield
            return
        self._deactivate()
        try:
            yield
        finally:
            self._activate()

    @contextmanager
    def resumed(self) -> Iterator[None]:
        self._activate()
        try:
            yield
        finally:
            self._deactivate()

    def _activate(self) -> None:
        self._is_active = True
        _BUILTINS.update(self.builtins)
        sys.setprofile(self._on_event)

    def _deactivate(self) -> None:
        self._is_active = False
        sys.setprofile(None)
        _BUILTINS.update(self._own_builtins)

    def changes(self) -> list[Change]:
        """What the run did to the model's state. An import's doings are not the model's."""
        return [
            change
            for holder in self.holders
            if not holder.is_foreign
            for change in holder.changes()
            if not self._is_incidental(change)
        ]

    def restore(self) -> None:
        for holder in dict.fromkeys(change.slot.holder for change in self.changes()):
            if isinstance(holder, Namespace):
                for change in holder.changes():
                    if not self._is_incidental(change):
                        holder.put(change.slot.key, change.old)
            else:
                holder.restore()

    def slots_of_tensors(self) -> dict[int, list[Slot]]:
        """By each tensor's identity, where the run found it."""
        slots = defaultdict(list)
        for holder in self.holders:
            for key in holder.named if isinstance(holder, Namespace) else holder.before:
                if issubclass(type(value := holder.before.get(key)), Tensor):
                    slots[id(value)].append(Slot(holder, key))
        return slots

    def release(self) -> None:
        """Lets go of all that need not stay alive for `location_of`."""
        for holder in self.holders:
            holder.before = {}
        for table in (self.reached, self._namespaces, self._unnamed, self._unstarted):
            table.clear()
        self.holders = []
        del self._refuse

    def location_of(self, slot: Slot | str) -> Location:
        """A line of the model that names the slot, or else what leads to it."""
        place: Slot | str | None = slot
        while place is not None:
            name, owner = (place, None) if isinstance(place, str) else _name_and_owner(place)
            uses = [
                (kind is not type(owner), code.co_filename, line)
                for code, (names, kind) in self._started.items()
                if (line := names.attributes.get(name) or names.globals.get(name))
            ]
            if uses:
                _, file, line = min(uses, key=lambda use: (use[0], "site-packages" in use[1]))
                return Location("", file, line)
            place = None if isinstance(place, str) else place.holder.reached_by
        return Location()

    def _is_incidental(self, change: Change) -> bool:
        holder, key = change.slot
        if not isinstance(holder, Namespace):
            return False
        is_shared = id(holder.target) in self._globals or isinstance(holder.owner, ModuleType)
        is_import = change.old is holders.ABSENT and isinstance(change.new, ModuleType)
        return _is_dunder(key) or is_import or (is_shared and key not in self.names | holder.named)

    # Following the run

    def _on_event(self, frame: FrameType, event: str, argument: Any) -> None:
        if self._quiet is not None:
            if event == "return" and frame is self._quiet:
                self._quiet = None
                self._forgive_import()
        elif event == "call":
            self._on_call(frame)
        elif event == "return":
            self._check_types(frame)
        elif event == "c_call" and not frame.f_code.co_filename.startswith(CAPTURE):
            self._on_builtin(frame, argument)

    def _on_call(self, frame: FrameType) -> None:
        code = frame.f_code
        if code not in self._started:
            module = str(frame.f_globals.get("__name__"))
            if code.co_filename.startswith(CAPTURE):
                return
            if f"{module}.".startswith(tuple(f"{package}." for package in _QUIET)):
                self._quiet = frame
                if code.co_name == "_find_and_load":
                    self._before_import = {each.slot.identity for each in self.changes()}
                return
            self._start(frame, is_exact=not is_foreign(module))
        self._check_types(frame)
        if self._started[code][0].looks_at_all:
            for value in list(frame.f_locals.values()):
                self._open(value)
            self._follow()

    def _check_types(self, frame: FrameType) -> None:
        if self.has_stand_ins and is_the_models(frame):
            fix_if_typed(frame)

    def _start(self, frame: FrameType, *, is_exact: bool) -> None:
        code, table = frame.f_code, frame.f_globals
        names = _names_in(code, exactly=is_exact)
        first = frame.f_locals.get(code.co_varnames[0]) if is_exact and code.co_argcount else None
        self._started[code] = names, None if first is None else type(first)
        for function in self._unstarted.pop(code, ()):
            self._reach_insides(function)
        module = sys.modules.get(table.get("__name__", ""))
        # Any other table was made by this run, for `exec`.
        if id(table) in self._globals or getattr(module, "__dict__", None) is table:
            self._globals.add(id(table))
            namespace = self._namespace(table, module, None, "", is_foreign=not is_exact)
            for name in names.globals:
                self._watch(namespace, name)
        package = table.get("__package__")
        for name in names.imports:
            for full in (name, name.partition(".")[0], f"{package}.{name}".rstrip(".")):
                self._pending.append((sys.modules.get(full), None))
        if names.looks_at_all:
            self._opened.update(names.attributes, names.globals)
            for namespace in list(self._namespaces.values()):
                if namespace.reached_by and namespace.reached_by.key in self._opened:
                    self._open(namespace.owner)
        self._name([code.co_name, *names.attributes])

    def _on_builtin(self, frame: FrameType, function: Any) -> None:
        name, owner = function.__name__, getattr(function, "__self__", None)
        module = getattr(owner, "__name__", None) if isinstance(owner, ModuleType) else None
        if function is print:
            self.prints += 1
        elif (
            module == "time" or name == "open" or (isinstance(owner, io.IOBase) and "read" in name)
        ):
            self.asks_outside = True
        elif (module == "posix" and name in ("urandom", "getrandom")) or (
            name == "seed"
            and isinstance(owner, random.Random)
            and frame.f_locals.get("a", 0) is None
        ):
            caller = next(filter(is_the_models, callers(frame)), frame)
            self.refuse_draw(Location("", caller.f_code.co_filename, caller.f_lineno))

    def refuse_draw(self, location: Location) -> None:
        self._refuse(
            "the model draws or seeds random numbers of Python or NumPy, which a step would repeat "
            "in every call",
            location,
            edit="draw them with torch, or pass them in as an input",
        )

    def _forgive_import(self) -> None:
        """A module that is imported for the first time may register itself somewhere."""
        earlier, self._before_import = self._before_import, None
        for change in self.changes() if earlier is not None else ():
            if earlier is not None and change.slot.identity not in earlier:
                change.slot.holder.before[change.slot.key] = change.new

    # Following names

    def _name(self, names: Iterable[str]) -> None:
        was_active, self._is_active = self._is_active, False
        for name in names:
            if name not in self.names:
                self.names.add(name)
                for namespace in self._unnamed.pop(name, ()):
                    self._watch(namespace, name)
        self._follow()
        self._is_active = was_active

    def _follow(self) -> None:
        while self._pending:
            self._reach(*self._pending.pop())

    def _watch(self, namespace: Namespace, key: str) -> None:
        value = namespace.before.get(key, holders.ABSENT)
        if key in namespace.named or (_is_dunder(key) and type(value) is not FunctionType):
            return
        is_users = key == "environ" or key.endswith("_hooks")
        if namespace.is_foreign and not is_users and not _is_code(value):
            return
        namespace.named.add(key)
        is_callable_object = not isinstance(
            value, FunctionType | ModuleType | type | BuiltinMethodType | property | MethodType
        )
        if not namespace.is_foreign or is_users or not is_callable_object:
            self._pending.append((value, Slot(namespace, key)))

    def _open(self, owner: object) -> None:
        """Watches all of its attributes."""
        table = _attributes_of(owner) if id(owner) in self.reached else None
        namespace = self._namespaces.get(id(table))
        if namespace and not isinstance(owner, type | ModuleType):
            for key in namespace.before:
                self._watch(namespace, key)

    def _namespace(
        self,
        table: dict[str, Any],
        owner: Any,
        slot: Slot | None,
        path: str | None,
        *,
        is_foreign: bool,
    ) -> Namespace:
        if id(table) not in self._namespaces:
            kind = holders.ClassNamespace if isinstance(owner, type) else Namespace
            namespace = self._namespaces[id(table)] = kind(table, slot, path, is_foreign)
            namespace.owner = owner
            self.holders.append(namespace)
        return self._namespaces[id(table)]

    def _reach_attributes(
        self,
        table: dict[str, Any],
        owner: Any,
        slot: Slot | None,
        path: str | None,
        *,
        is_foreign: bool,
    ) -> None:
        namespace = self._namespace(table, owner, slot, path, is_foreign=is_foreign)
        for key in namespace.before:
            if key in self.names or (_is_dunder(key) and not isinstance(owner, ModuleType)):
                self._watch(namespace, key)
            else:
                self._unnamed[key].append(namespace)
        if slot and slot.key in self._opened:
            self._open(owner)

    def _add(self, holder: Holder) -> None:
        self.holders.append(holder)
        for key, value in holder.before.items():
            if not issubclass(type(value), _LEAVES):
                self._pending.append((value, Slot(holder, key)))
            if not issubclass(type(key), _LEAVES):
                self._pending.append((key, Slot(holder, key)))

    def _add_fields(
        self, owner: Any, keys: Iterable[str], slot: Slot | None, path: str | None
    ) -> None:
        holder = holders.Fields(owner, slot, path)
        holder.keys = tuple(keys)
        holder.before = holder.items()
        self._add(holder)

    def _reach_insides(self, function: FunctionType) -> None:
        self._globals.add(id(function.__globals__))
        if not is_foreign(function.__globals__.get("__name__")):
            keys = "__code__", "__defaults__", "__kwdefaults__"
            self._add_fields(function, keys, None, function.__qualname__)
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            if id(cell) not in self.reached:
                self.reached[id(cell)] = cell
                self._add_fields(cell, ["cell_contents"], None, name)

    def _reach(self, value: Any, slot: Slot | None, path: str | None = None) -> None:
        kind = type(value)
        if issubclass(kind, _LEAVES) or id(value) in self.reached:
            return
        self.reached[id(value)] = value
        if issubclass(kind, type):
            self._pending += [(base, None) for base in value.__mro__[1:]]
            if value.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE:
                table, foreign = (
                    holders.ClassNamespace.table_of(value),
                    is_foreign(value.__module__),
                )
                self._reach_attributes(table, value, slot, value.__qualname__, is_foreign=foreign)
            return
        if issubclass(kind, ModuleType):
            table = _attributes_of(value) or {}
            name = table.get("__name__")
            self._reach_attributes(table, value, slot, name, is_foreign=is_foreign(name))
            return
        if kind is FunctionType and value.__code__ in self._started:
            self._reach_insides(value)
        elif kind is FunctionType:
            self._unstarted[value.__code__].append(value)
        else:
            self._reach_contents(value, slot, path)
            self._pending.append((kind, None))
        table = _attributes_of(value)  # type: ignore[assignment]
        is_idle = kind is FunctionType and (not table or (slot and slot.holder.is_foreign))
        is_idle = is_idle or (kind is OrderedDict and not table)  # Each module has a dozen.
        if table is not None and not is_idle:
            # One that decorates a function notes in itself what it has replaced.
            self._reach_attributes(table, value, slot, path, is_foreign=issubclass(kind, autocast))

    def _reach_contents(self, value: Any, slot: Slot | None, path: str | None) -> None:
        kind: Any = type(value)
        if issubclass(kind, dict):
            self._add(holders.Table(value, slot, path))
        elif issubclass(kind, list | deque):
            self._add(holders.Sequence(value, slot, path))
        elif issubclass(kind, set):
            self._add(holders.Members(value, slot, path))
        elif issubclass(kind, (ContextVar, bytearray, np.ndarray, *GENERATORS)):
            if kind is not random.SystemRandom:
                self._add(holders.Contents(value, slot, path))
        elif issubclass(kind, _WRAPPERS):
            self._pending += [(each, slot) for each in gc.get_referents(value)]
        elif issubclass(kind, weakref.ref):
            self._pending.append((value(), slot))
        elif kind is BuiltinMethodType:
            self._pending.append((value.__self__, slot))
        elif hasattr(kind, "cache_clear"):
            self.caches.append(value)
        elif kind is GeneratorType or (hasattr(kind, "__next__") and is_foreign(kind.__module__)):
            self._refuse_iterator(slot)
        if keys := _slots_of(kind):
            self._add_fields(value, keys, slot, path)

    def _refuse_iterator(self, slot: Slot | None) -> None:
        if slot and (location := self.location_of(slot)).file:
            self._refuse(
                f"the model uses the iterator '{slot}', which a step would not advance",
                location,
                edit="pass its items in as an input",
            )


def _name_and_owner(slot: Slot) -> tuple[Any, Any]:
    holder, key = slot
    if key == "cell_contents" or (key is None and holder.path):
        return holder.path, None
    return key, getattr(holder, "owner", None)


def _attributes_of(owner: object) -> dict[str, Any] | None:
    try:
        table = object.__getattribute__(owner, "__dict__")
    except AttributeError:
        return None
    return table if isinstance(table, dict) else None


@lru_cache(maxsize=1024)
def _slots_of(kind: type) -> list[str]:
    return [
        key
        for base in kind.__mro__
        if "__slots__" in vars(base) and not is_foreign(base.__module__)
        for key, member in vars(base).items()
        if isinstance(member, MemberDescriptorType)
    ]
