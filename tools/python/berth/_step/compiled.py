"""What a compiled step and a compiled function both hold."""

import threading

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
