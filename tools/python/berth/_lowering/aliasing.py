"""Turns PyTorch's views and in-place ops into pure values.

Tensors that share memory and a place in autograd's graph share a `Storage`, which holds the newest
value of the whole. Each tensor is a chain of views of that: a read follows the chain, and a write
goes back up it. A detached tensor has a storage of its own, which shares only values with another.
"""

from __future__ import annotations

from . import ops
from .ir import UnsupportedError, Value, View


class Storage:
    def __init__(
        self, value: Value, read_only: str | None = None, origin: Alias | None = None
    ) -> None:
        self.value = value
        self.read_only = read_only
        """What the storage is, such as "a parameter", if the model may not write to it."""
        self.origin = origin
        """The tensor whose memory it shows, if that has another gradient."""
        self.is_rigid = False
        """Whether its origin may not change either."""
        self._seen = origin and origin.read()

    @property
    def root(self) -> Storage:
        """The storage that owns the memory."""
        return self.origin.storage.root if self.origin else self

    def read(self) -> Value:
        if self.origin and (now := self.origin.read()) is not self._seen:
            if self.is_rigid:
                raise UnsupportedError(f"after a change in place under {self.read_only}")
            self._seen, self.value = now, ops.overwrite(self.value, now)
        return self.value

    def write(self, value: Value) -> None:
        if self.read_only:
            raise UnsupportedError(f"in place on {self.read_only}")
        if self.origin:
            self.origin.write(ops.overwrite(self.origin.read(), value))
            self._seen = self.origin.read()
        self.value = value


class Alias:
    """One tensor's window on a storage."""

    def __init__(self, storage: Storage, views: tuple[View, ...] = ()) -> None:
        self.storage = storage
        self._views = views
        self._seen: tuple[Value, Value] | None = None  # The whole, and this tensor's part of it.

    @property
    def is_whole(self) -> bool:
        return not self._views

    def read(self) -> Value:
        whole = self.storage.read()
        if self._seen is None or self._seen[0] is not whole:
            self._seen = whole, self._chain()[-1]
        return self._seen[1]

    def write(self, value: Value) -> None:
        for view, old in reversed(list(zip(self._views, self._chain(), strict=False))):
            value = view.put(old, value)
        self.storage.write(value)

    def view(self, value: Value) -> Alias:
        """The alias for `value`, which view ops made of this tensor's current value."""
        views: list[View] = []
        link, source = value, self.read()
        while link is not source:
            if link.view is None:
                raise UnsupportedError("as a view")
            views.insert(0, link.view)
            link = link.operands[0]
        alias = Alias(self.storage, (*self._views, *views))
        alias._seen = self.storage.value, value
        return alias

    def _chain(self) -> list[Value]:
        values = [self.storage.read()]
        for view in self._views:
            values.append(view.take(values[-1]))
        return values
