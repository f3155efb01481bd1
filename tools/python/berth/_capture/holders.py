"""Each kind of Python object that can change, seen as a table of slots."""

from __future__ import annotations

import gc
import pickle
import random
from collections.abc import Callable, Hashable
from contextvars import ContextVar
from dataclasses import dataclass
from types import MethodType
from typing import Any, NamedTuple

import numpy as np
import torch


class _Absent:
    def __repr__(self) -> str:
        return "nothing"


ABSENT = _Absent()
PLAIN = (type(None), bool, int, float, complex, str, bytes, range, np.generic, np.dtype, _Absent)
PLAIN += (torch.dtype, torch.device, torch.layout, torch.memory_format)  # type: ignore[assignment]
GENERATORS = random.Random, np.random.RandomState, np.random.Generator


def same(a: object, b: object) -> bool:
    """Whether one can stand for the other: the same object, or equal and unchangeable."""
    if a is b or type(a) is not type(b):
        return a is b
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and all(map(same, a, b))
    if isinstance(a, float | np.generic):
        return repr(a) == repr(b)
    return isinstance(a, (*PLAIN, MethodType)) and a == b


class Unwatched:
    """For objects of Berth's own that a run can reach. They are no state of the model."""


class Slot(NamedTuple):
    holder: Holder
    key: Hashable

    @property
    def identity(self) -> tuple[int, Hashable]:
        """Equal for the same slot as two runs saw it."""
        return id(self.holder.target), self.key

    def __str__(self) -> str:
        return self.holder.name_of(self.key)


class Change(NamedTuple):
    slot: Slot
    old: Any
    new: Any


@dataclass(eq=False)
class Holder:
    target: Any
    reached_by: Slot | None = None
    path: str | None = None
    """What messages call it, if not the slot that it was reached by."""
    is_foreign: bool = False

    def __post_init__(self) -> None:
        self.before = self.items()

    def items(self) -> dict[Any, Any]:
        raise NotImplementedError

    def put(self, key: Any, value: Any) -> None:
        """`ABSENT` removes."""
        raise NotImplementedError

    def get(self, key: Any) -> Any:
        return self.items().get(key, ABSENT)

    def name_of(self, key: Any) -> str:
        return str(self)

    def changes(self) -> list[Change]:
        before, now = self.before, self.items()
        keys = [key for key in now if not same(before.get(key, ABSENT), now[key])]
        keys += [key for key in reversed(before) if key not in now]
        return [
            Change(Slot(self, key), before.get(key, ABSENT), now.get(key, ABSENT)) for key in keys
        ]

    def restore(self) -> None:
        for change in self.changes():
            self.put(change.slot.key, change.old)

    def __str__(self) -> str:
        return str(self.reached_by or "") if self.path is None else self.path


class Table(Holder):
    """A dict."""

    def items(self) -> dict[Any, Any]:
        return dict(dict.items(self.target))

    def get(self, key: Any) -> Any:
        return dict.get(self.target, key, ABSENT)

    def put(self, key: Any, value: Any) -> None:
        if value is ABSENT:
            self.target.pop(key, None)
        else:
            self.target[key] = value

    def name_of(self, key: Any) -> str:
        if self.reached_by and self.reached_by.key in ("_modules", "_parameters", "_buffers"):
            return self.reached_by.holder.name_of(key)
        return f"{self}[{key!r}]"


class Namespace(Table):
    """The attributes of an object, of which a run can have read only those that its code names."""

    owner: Any = None
    named: set[str]

    def __post_init__(self) -> None:
        super().__post_init__()
        self.named = set()

    def name_of(self, key: Any) -> str:
        return f"{self}.{key}" if str(self) else str(key)


class ClassNamespace(Namespace):
    @staticmethod
    def table_of(kind: type) -> dict[str, Any]:
        [table] = gc.get_referents(vars(kind))
        return table  # type: ignore[no-any-return]

    def put(self, key: Any, value: Any) -> None:
        if value is ABSENT:
            type.__delattr__(self.owner, key)
        else:
            type.__setattr__(self.owner, key, value)


class Fields(Holder):
    """Attributes that lie in no dict: those of `__slots__`, a function, or a closure's cell."""

    keys: tuple[str, ...] = ()

    def items(self) -> dict[Any, Any]:
        return {key: value for key in self.keys if (value := self.get(key)) is not ABSENT}

    def get(self, key: Any) -> Any:
        try:
            return object.__getattribute__(self.target, key)
        except (AttributeError, ValueError):
            return ABSENT

    def put(self, key: Any, value: Any) -> None:
        if value is ABSENT:
            object.__delattr__(self.target, key)
        else:
            object.__setattr__(self.target, key, value)

    def name_of(self, key: Any) -> str:
        return str(self) if key == "cell_contents" else f"{self}.{key}"


class Sequence(Holder):
    """A list or a deque."""

    def items(self) -> dict[Any, Any]:
        return dict(enumerate(self.target))

    def get(self, key: Any) -> Any:
        return self.target[key] if key < len(self.target) else ABSENT

    def put(self, key: Any, value: Any) -> None:
        while value is ABSENT and len(self.target) > key:
            self.target.pop()
        if value is not ABSENT and key < len(self.target):
            self.target[key] = value
        elif value is not ABSENT:
            self.target.append(value)

    def restore(self) -> None:
        if self.changes():
            self.target.clear()
            self.target.extend(self.before.values())

    def name_of(self, key: Any) -> str:
        return f"{self}[{key}]"


class Members(Holder):
    """A set."""

    def items(self) -> dict[Any, Any]:
        return {each: each for each in self.target}

    def get(self, key: Any) -> Any:
        return key if key in self.target else ABSENT

    def put(self, key: Any, value: Any) -> None:
        (self.target.discard if value is ABSENT else self.target.add)(key)


class Contents(Holder):
    """What has one value, which must be asked for: an array's bytes, or a generator's state."""

    def items(self) -> dict[Any, Any]:
        return {None: self._access()[0]()}

    def put(self, key: Any, value: Any) -> None:
        self._access()[1](value)

    def _access(self) -> tuple[Callable[[], Any], Callable[[Any], Any]]:
        x = self.target
        if isinstance(x, ContextVar):
            return lambda: x.get(ABSENT), lambda value: value is ABSENT or x.set(value)
        if isinstance(x, bytearray):
            return lambda: bytes(x), lambda value: x.__setitem__(slice(None), value)
        if isinstance(x, np.ndarray):
            return x.tobytes, lambda value: np.copyto(
                x, np.frombuffer(value, x.dtype).reshape(x.shape)
            )
        if isinstance(x, random.Random):
            return x.getstate, x.setstate
        bits: Any = x.bit_generator if isinstance(x, np.random.Generator) else x
        return lambda: pickle.dumps(bits.__getstate__()), lambda value: bits.__setstate__(
            pickle.loads(value)
        )


def autocast_dtype(device_type: str) -> torch.dtype | None:
    is_on = torch.amp.is_autocast_available(device_type) and torch.is_autocast_enabled(device_type)
    return torch.get_autocast_dtype(device_type) if is_on else None


class Ambient(Holder):
    """The settings of PyTorch that a caller may have made. `target` is the type of device."""

    def items(self) -> dict[Any, Any]:
        return {
            "autocast": autocast_dtype(self.target) or "off",
            "the default dtype": torch.get_default_dtype(),
        }

    def restore(self) -> None:
        torch.set_default_dtype(self.before["the default dtype"])

    def name_of(self, key: Any) -> str:
        return str(key)
