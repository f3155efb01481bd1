"""A compiled training step."""

import threading
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from . import _calls
from ._checkpoint import Checkpoints, FilePath
from ._errors import BerthError
from ._importer import Traced
from ._inputs import Signature
from ._memory import Memory
from ._runtime import Instance
from ._state import ModelState
from ._updates import Updates


class Step:
    """What `berth.compile` returns. Call it as the model would be called."""

    def __init__(
        self,
        instance: Instance,
        state: ModelState,
        signature: Signature,
        updates: Updates,
        memory: Memory,
        entries: Mapping[str, Traced],
    ) -> None:
        self._instance = instance
        self._state = state
        self._signature = signature
        self._updates = updates
        self._memory = memory
        self._entries = entries
        self._checkpoints = Checkpoints(instance, state, updates)
        self._lock = threading.Lock()  # There is one arena, and ctypes releases the GIL.

    @property
    def memory(self) -> Memory:
        return self._memory

    def __call__(self, /, *args: Any, **kwargs: Any) -> Tensor:
        """Runs forward, backward and the update, and returns the loss."""
        with self._lock, torch.inference_mode(False), torch.no_grad():
            inputs, state = self._signature.bind(args, kwargs), self._state.current()
            update = self._updates.prepare(state, self._instance.has)
            written = dict(update.tensors)
            if self._updates.kind != "none":
                written |= {n: state[n] for n in self._updates.groups if self._instance.has(n)}
            loss = self._run("train", inputs, state, written, update.numbers)
            for action in update.on_success:
                action()
            return loss

    def evaluate(self, /, *args: Any, **kwargs: Any) -> Tensor:
        """The loss of the model in eval mode, whichever mode it is in now. Nothing is saved."""
        if "evaluate" not in self._entries:
            raise BerthError("the step cannot evaluate; compile it with evaluate=True")
        with self._lock, torch.inference_mode(False), torch.no_grad():
            inputs = self._signature.bind(args, kwargs)
            state = self._state.current(any_mode=True, allow_hooks=True)
            return self._run("evaluate", inputs, state, {}, {})

    def save(
        self, path: FilePath, *, metadata: Mapping[str, str] | None = None, frozen: bool = False
    ) -> None:
        """Writes a checkpoint: weights, buffers, the optimizer's state and the random state.

        Args:
            path: A safetensors file, which is replaced whole or not at all.
            metadata: Text that `load` returns, such as a position in the data.
            frozen: Also writes the frozen weights, and not only their fingerprints.
        """
        with self._lock, torch.inference_mode(False), torch.no_grad():
            self._checkpoints.save(path, metadata or {}, frozen=frozen)

    def load(
        self, path: FilePath, *, weights_only: bool = False, mmap: bool = False
    ) -> dict[str, str]:
        """Resumes from a checkpoint, or loads the weights of any other file. Returns its metadata.

        Args:
            path: A safetensors file, Hugging Face's index of shards, or a folder with either.
            weights_only: Takes only the parameters and buffers of a checkpoint.
            mmap: Makes frozen weights views of the file, instead of copying them.
        """
        with self._lock, torch.inference_mode(False), torch.no_grad():
            return self._checkpoints.load(path, weights_only=weights_only, mmap=mmap)

    def _run(
        self,
        entry: str,
        inputs: Mapping[str, Tensor],
        state: Mapping[str, Tensor],
        written: Mapping[str, Tensor],
        numbers: Mapping[str, float],
    ) -> Tensor:
        traced = self._entries[entry]
        [(shape, dtype)] = traced.results
        loss = torch.empty(shape, dtype=dtype, device=self._instance.device)
        tensors = _calls.gather(self._instance, entry, state, inputs, draws=traced.draws)
        tensors[f"{entry}.loss"] = loss
        buffers = {name: state[name] for name in traced.written}
        _calls.run(self._instance, entry, tensors, {**buffers, **written}, numbers)
        return loss
