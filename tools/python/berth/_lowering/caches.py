"""Constants that forward computes once and keeps, such as a mask or a table of angles.

A step computes them in every call. That is eager's result for as long as what they were made from
stays the same, and the cache holds nothing else. If they were made from the model's tensors, the
first call also fills the cache: a later call in eager might fill it from other values.
"""

import zlib
from collections.abc import Callable, Container

import torch
from torch import Tensor

from .._capture.contents import tensors_in
from .._capture.holders import Change
from .._capture.replay import Replay, events_behind
from .._capture.tape import Handle
from .._capture.watch import Test, has_outline_of
from .._errors import COMPILE_AGAIN, BerthError
from .._state.model import StateTensor
from .._state.origins import version_of
from .lowered import Lowered

_ALWAYS_COMPARED = 1024
"""The most elements of a tensor that is looked at even if its version says that it is unchanged."""


class Ingredient:
    """A tensor that a cache is made from. From the first call on, its values may not change."""

    def __init__(self, entry: StateTensor) -> None:
        self._entry = entry
        self._stamp: tuple[int, int] | None = None
        self._checksum: int | None = None

    def check(self) -> None:
        tensor = self._entry.get()
        if _stamp_of(tensor) == self._stamp and tensor.numel() > _ALWAYS_COMPARED:
            return
        checksum = zlib.crc32(tensor.detach().cpu().reshape(-1).view(torch.uint8).numpy().data)
        if self._checksum not in (None, checksum):
            raise BerthError(
                f"forward keeps what it first computed from '{self._entry.name}', which changed "
                f"{COMPILE_AGAIN}"
            )
        self._stamp, self._checksum = _stamp_of(tensor), checksum


def recipe_for(first: Lowered, handle: Handle) -> Callable[[], Tensor]:
    """Computes a constant of `first` in eager, from the tensors that the model holds by then."""
    replay, state = Replay(events_behind(first.run.tape.events, [handle])), first.state
    return lambda: replay.run(lambda source: state[source].get()).tensors[handle]


def holds_cached(first: Lowered, change: Change, used: Container[Handle]) -> Test:
    """Whether a call has left in a slot what `first` did, as far as later calls use it."""
    is_alike = has_outline_of(change.new)
    handles = [first.run.kept.get(id(x), (x, None))[1] for x in tensors_in(change.new)]
    recipes = [recipe_for(first, x) if x and x in used else None for x in handles]
    accepted: list[tuple[int, int]] = []

    def test(value: object) -> bool:
        if not is_alike(value):
            return False
        found = tensors_in(value)
        if (stamps := list(map(_stamp_of, found))) != accepted:
            pairs = zip(found, recipes, strict=True)
            if not all(recipe is None or torch.equal(x, recipe()) for x, recipe in pairs):
                return False
            accepted[:] = stamps
        return True

    return test


def _stamp_of(tensor: Tensor) -> tuple[int, int]:
    return tensor.data_ptr(), version_of(tensor)
