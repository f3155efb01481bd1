"""Fixed addresses for the tensors that are new with each call."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor

_SMALL_BYTES = 16  # A loss, a count of steps, a seed.


class FixedSlots:
    """A CUDA graph freezes addresses, and is captured again whenever one changes.

    So once an input or a small tensor has moved, it passes through a slot that stays where it is.
    Anything else is too large to hold twice, and seldom moves.
    """

    def __init__(self, input_bytes: Mapping[str, int]) -> None:
        self._input_bytes = input_bytes
        self._places: dict[str, Tensor] = {}
        self._first_addresses: dict[str, int] = {}
        self._slots: dict[str, Tensor] = {}

    @contextmanager
    def holding(self, tensors: Mapping[str, Tensor]) -> Iterator[Mapping[str, Tensor]]:
        """Gives the tensors to bind, and copies results back unless the call fails."""
        with torch.inference_mode():
            slots = {
                name: self._slots[name].copy_(tensor)
                for name, tensor in tensors.items()
                if name in self._slots or self._make_slot(name, tensor)
            }
            yield {**tensors, **slots}
            for name, slot in slots.items():
                if name not in self._input_bytes:
                    tensors[name].data.copy_(slot)

    def _make_slot(self, name: str, tensor: Tensor) -> bool:
        moved = self._first_addresses.setdefault(name, tensor.data_ptr()) != tensor.data_ptr()
        if moved and name in self._input_bytes:
            place = self._place_of(name, tensor.device)
            self._slots[name] = place[: tensor.nbytes].view(tensor.dtype).view(tensor.shape)
        elif moved and tensor.nbytes <= _SMALL_BYTES:
            self._slots[name] = torch.empty_like(tensor)
        return name in self._slots

    def _place_of(self, name: str, device: torch.device) -> Tensor:
        """Inputs named ENTRY.NAME take turns in one place for each NAME."""
        _, _, short = name.partition(".")
        if short not in self._places:
            sizes = (n for each, n in self._input_bytes.items() if each.partition(".")[2] == short)
            self._places[short] = torch.empty(max(sizes), dtype=torch.uint8, device=device)
        return self._places[short]
