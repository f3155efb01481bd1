"""Places on the GPU for the tensors that cannot be bound where they lie."""

from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from .bindings import Binding

_SMALL_BYTES = 16  # A loss, a count of steps, a seed.


class FixedSlots:
    """A CUDA graph freezes addresses, and is captured again whenever one changes.

    So once an input or a small tensor has moved, it passes through a slot that stays where it is.
    Anything else is too large to hold twice, and seldom moves. A tensor of the host always passes
    through one: PyTorch lets a model on the GPU use such scalars and indices.
    """

    def __init__(
        self, device: torch.device, inputs: Sequence[Binding] | None, offloaded: Container[str] = ()
    ) -> None:
        """With None for the inputs, only tensors of the host get a slot."""
        self._device, self._offloaded = device, offloaded
        self._inputs = {each.name: each for each in inputs or ()}
        self._follows_moves = inputs is not None
        self._places: dict[str, Tensor] = {}
        self._first_addresses: dict[str, int] = {}
        self._slots: dict[str, Tensor] = {}

    @contextmanager
    def holding(
        self, tensors: Mapping[str, Tensor], written: Container[str]
    ) -> Iterator[Mapping[str, Tensor]]:
        """Gives the tensors to bind, and copies results back unless the call fails."""
        with torch.inference_mode():
            slots = {
                # The host may change pinned memory before a copy that it has not waited for.
                name: self._slot_for(name, x).copy_(
                    x, non_blocking=not (x.is_cpu and x.is_pinned())
                )
                for name, x in tensors.items()
                if name in self._slots or (name not in self._offloaded and self._make_slot(name, x))
            }
            yield {**tensors, **slots}
            for name, slot in slots.items():
                is_guest = tensors[name].device != self._device
                if name in written or not (is_guest or name in self._inputs):
                    tensors[name].data.copy_(slot)

    def _slot_for(self, name: str, tensor: Tensor) -> Tensor:
        """An input's sizes may vary from call to call."""
        if len(self._slots[name]) < tensor.nbytes:
            self._slots[name] = self._allocate(tensor.nbytes)
        elements = self._slots[name][: tensor.nbytes].view(tensor.dtype)
        return elements.as_strided(tensor.shape, tensor.stride())

    def _make_slot(self, name: str, tensor: Tensor) -> bool:
        moved = self._first_addresses.setdefault(name, tensor.data_ptr()) != tensor.data_ptr()
        if moved and name in self._inputs:
            self._slots[name] = self._place_of(self._inputs[name].slot)
        elif tensor.device != self._device or (
            moved and self._follows_moves and tensor.nbytes <= _SMALL_BYTES
        ):
            self._slots[name] = self._allocate(tensor.nbytes)
        return name in self._slots

    def _allocate(self, size: int) -> Tensor:
        return torch.empty(size, dtype=torch.uint8, device=self._device)

    def _place_of(self, slot: str) -> Tensor:
        """The inputs that entries have under one name share a place."""
        if slot not in self._places:
            size = max(each.bytes for each in self._inputs.values() if each.slot == slot)
            self._places[slot] = self._allocate(size)
        return self._places[slot]
