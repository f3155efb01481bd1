"""Traces code that surrounds a model's calls, and that will run again at every step.

Such a script does its own bookkeeping then. So what it does to Python's state in the trace is
undone, and what it reads is not guarded. Inside the calls of the model all is as usual.
"""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Protocol

from torch import Tensor, nn

from .contents import tensors_in
from .reads import Reads
from .recorder import Recorder


class Stage:
    def __init__(self, guarded: Reads, recorder: Recorder) -> None:
        self._guarded, self._recorder = guarded, recorder
        self.kept: list[Tensor] = []
        """The tensors that the script has left in Python's state."""

    @contextmanager
    def unguarded(self, roots: Iterable[tuple[str, Any]]) -> Iterator[None]:
        guarded, recorder = self._guarded, self._recorder
        with guarded.paused():
            own = self._own = Reads(roots, "cpu", recorder.refuse)
            own.builtins, recorder.unwatched = dict(guarded.builtins), own.paused
            try:
                with own.watching():
                    yield
                self.kept = [x for each in own.changes() for x in tensors_in(each.new, own.reached)]
            finally:
                recorder.unwatched = guarded.paused
                own.restore()

    def in_earnest(self) -> AbstractContextManager[None]:
        """For work on real tensors."""
        return self._recorder.in_earnest()

    @contextmanager
    def guarded(self) -> Iterator[None]:
        with self._own.paused(), self._guarded.resumed():
            self._recorder.unwatched = self._guarded.paused
            try:
                yield
            finally:
                self._recorder.unwatched = self._own.paused


class Rehearsable(Protocol):
    def rehearse(self, stage: Stage, inputs: dict[str, Any]) -> Any: ...


class Staged(nn.Module):
    """A model that is a script, and the modules that it may call."""

    def __init__(self, script: Rehearsable, modules: dict[str, nn.Module]) -> None:
        super().__init__()
        self.script = script
        for name, module in modules.items():
            self.add_module(name, module)
