"""The plain attributes of modules, such as a dropout's `p`, which a trace turns into constants."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from unittest import mock

from torch import nn

from ._errors import COMPILE_AGAIN, BerthError

_OF_EVERY_MODULE = frozenset(vars(nn.Module()))


def _is_plain(value: object) -> bool:
    if type(value) in (list, tuple, dict):
        items: Any = value
        return all(map(_is_plain, items.values() if isinstance(items, dict) else items))
    return isinstance(value, bool | int | float | str | None)


class Settings:
    """Only what forward read counts, so that a module may keep counters and notes of its own."""

    def __init__(self, modules: Mapping[str, nn.Module]) -> None:
        self._modules = modules
        self._traced: dict[tuple[str, str], list[Any]] = {}

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Notes what the modules read meanwhile, but for what they also write, as a cache."""
        read, written = set(), set()
        assign = nn.Module.__setattr__

        def noting_get(module: nn.Module, key: str) -> Any:
            read.add((id(module), key))
            return super(nn.Module, module).__getattribute__(key)

        def noting_set(module: nn.Module, key: str, value: Any) -> None:
            written.add((id(module), key))
            assign(module, key, value)

        with mock.patch.multiple(nn.Module, __getattribute__=noting_get, __setattr__=noting_set):
            yield
        read -= written
        for name, module in self._modules.items():
            for key, value in vars(module).items():
                if (id(module), key) in read and key not in _OF_EVERY_MODULE and _is_plain(value):
                    self._traced.setdefault((name, key), [])
        self.remember()

    def remember(self) -> None:
        """Accepts the present values. A module's `train()` may give each mode its own."""
        for (name, key), values in self._traced.items():
            value = vars(self._modules[name]).get(key)
            if _is_plain(value) and value not in values:
                values.append(copy.deepcopy(value))

    def require_unchanged(self) -> None:
        for (name, key), values in self._traced.items():
            value = vars(self._modules[name]).get(key)
            if not (_is_plain(value) and value in values):
                raise BerthError(
                    f"the attribute '{f'{name}.' if name else ''}{key}' changed from {values[0]!r} "
                    f"to {value!r} {COMPILE_AGAIN}, or keep the value in a buffer"
                )
