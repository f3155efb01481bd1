"""What a compiled step and a compiled function both hold."""

import threading
from typing import Any

from torch import Tensor

from .._errors import BerthError
from .._lowering import Imported
from .._memory import Memory
from .._runtime.instance import Instance


class Compiled:
    def __init__(self, instance: Instance, imported: Imported, memory: Memory) -> None:
        self._instance, self._memory, self._entries = instance, memory, imported.entries
        self._state, self._signatures = imported.state, imported.signatures
        self._lock = threading.Lock()  # There is one arena, and ctypes releases the GIL.

    @property
    def memory(self) -> Memory:
        return self._memory

    def _select(
        self, stem: str, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[str, dict[str, Tensor]]:
        """The suffix of the entry that serves a call, and its inputs by name."""
        refusals = []
        for suffix, signature in self._signatures.matching(args, kwargs):
            tensors, numbers = signature.bind(args, kwargs)
            try:
                return suffix, tensors | self._entries[stem + suffix].guard.operands(numbers)
            except BerthError as error:
                refusals.append(error)
        raise refusals[0]
