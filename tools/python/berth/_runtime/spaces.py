"""Puts PyTorch's tensors where a plan wants them: on the device, offloaded, or over the ranks."""

import mmap
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from .._errors import BerthError
from .._layouts import bytes_of
from .bindings import Binding, Bindings
from .header import C
from .scratch import Scratch

_CHUNK_BYTES = 4 << 20


class Spaces:
    """A tensor keeps its identity as it moves. One whose values only the program has is on `meta`:
    a rank holds a part of it, or it is read from the user's own file."""

    def __init__(
        self,
        bindings: Bindings,
        device: torch.device,
        scratch: Scratch | None,
        call: Callable[..., None],
    ) -> None:
        """`call` takes a verb of the C API, a tensor's name, and the other arguments."""
        self._bindings, self._device, self._scratch, self._call = bindings, device, scratch, call
        self._in_program: dict[str, Tensor] = {}
        self._in_scratch: dict[str, int] = {}
        """The address of each tensor that is bound to a file."""

    def reserve(self, state: Mapping[str, Tensor], roles: int) -> None:
        """For the offloaded tensors of these roles. Frozen ones on `meta` may need no room."""

        def needs_room(binding: Binding) -> bool:
            tensor = state.get(binding.name)
            if tensor is None or self._scratch is None:
                return True
            may_stay = tensor.is_meta and binding.role == C.BERTH_ROLE_FROZEN
            return not (may_stay and binding.is_in_file) and not self._scratch.place_of(tensor)

        if self._scratch:
            offloaded = [x for x in self._bindings.values() if x.is_offloaded and x.role & roles]
            self._scratch.reserve([each.bytes for each in filter(needs_room, offloaded)])
            self._scratch.drop_pages()

    def zeros(self, name: str, like: Tensor) -> Tensor:
        """For a binding, laid out as `like` if it has that shape."""
        binding = self._bindings[name]
        if binding.is_offloaded and self._scratch:
            room = self._scratch.zeros(binding.bytes)
        elif binding.is_sharded:  # Pages that are never written take no memory.
            room = torch.frombuffer(
                mmap.mmap(-1, binding.bytes, mmap.MAP_PRIVATE), dtype=torch.uint8
            )
        else:
            room = torch.zeros(binding.bytes, dtype=torch.uint8, device=self._device)
        tensor = torch.empty(0, dtype=binding.dtype, device=room.device)
        strides = like.stride() if like.shape == binding.shape else ()
        return tensor.set_(room.untyped_storage(), 0, binding.shape, strides)

    def settle(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Returns those that are still to be bound to their memory."""
        return {name: x for name, x in tensors.items() if self._settle(self._bindings[name], x)}

    def settle_one(self, name: str, tensor: Tensor) -> None:
        if name in self._bindings:
            self._settle(self._bindings[name], tensor)

    def forget(self, names: Iterable[str]) -> None:
        """For tensors that are bound to something else for a while."""
        for name in names:
            self._in_scratch.pop(name, None)

    def drop_pages(self) -> None:
        if self._scratch:
            self._scratch.drop_pages()

    def give_room(self, name: str, tensor: Tensor) -> None:
        """For one that is about to be filled."""
        if tensor.is_meta:
            own = self.zeros(name, tensor) if name in self._bindings else None
            move(tensor, torch.zeros_like(tensor, device=self._device) if own is None else own)

    def read_from(self, name: str, tensor: Tensor, descriptor: int, offset: int) -> bool:
        """Has steps read a frozen weight on `meta` where a file holds it, if they can."""
        binding = self._bindings.get(name)
        if not (binding and binding.is_in_file and binding.role == C.BERTH_ROLE_FROZEN):
            return False
        if tensor.is_meta:
            self._call("bind_file", name, descriptor, offset)
            self._in_program[name] = tensor
            self._in_scratch.pop(name, None)
        return tensor.is_meta

    def gather(self) -> None:
        """Gives each sharded tensor its whole value, in the host's memory."""
        for name, binding in self._bindings.items():
            if binding.is_sharded and (tensor := self._in_program.get(name)) is not None:
                whole = torch.empty_like(tensor, device="cpu")
                self._call("read", name, whole.data_ptr(), whole.nbytes)
                move(self._in_program.pop(name), whole)

    def _settle(self, binding: Binding, tensor: Tensor) -> bool:
        name = binding.name
        if tensor.is_meta:
            if self._in_program.get(name) is not tensor:
                raise BerthError(
                    f"'{name}' is on the meta device, and has no value; load the model's files "
                    "with step.load, or give it one before compiling"
                )
            return False
        self._in_program.pop(name, None)
        if binding.is_sharded:
            self._call("write", name, tensor.data_ptr(), tensor.nbytes)
            if tensor.is_cuda:
                torch.cuda.current_stream(tensor.device).synchronize()
            move(tensor, torch.empty_like(tensor, device="meta"))
            self._in_program[name] = tensor
            return False
        if not (binding.is_offloaded and self._scratch):
            if binding.role & C.BERTH_ROLES_STATE and tensor.device != self._device:
                move(tensor, tensor.detach().to(self._device))
            return True
        if self._in_scratch.get(name) == tensor.data_ptr():
            return False
        if not self._scratch.place_of(tensor):
            move(tensor, self._copied_out(name, tensor))
        if binding.is_in_file:
            self._call("bind_file", name, *self._scratch.place_of(tensor) or ())
            self._in_scratch[name] = tensor.data_ptr()
        return not binding.is_in_file

    def _copied_out(self, name: str, tensor: Tensor) -> Tensor:
        copy = self.zeros(name, tensor)
        chunks = (bytes_of(each).split(_CHUNK_BYTES) for each in (copy, tensor))
        for target, source in zip(*chunks, strict=True):
            target.copy_(source)
            self.drop_pages()
        return copy


def move(tensor: Any, values: Tensor) -> None:
    """As setting `.data` does, which neither enters nor leaves `meta`."""
    if tensor.is_meta or values.is_meta:
        torch._C._swap_tensor_impl(tensor, values.requires_grad_(tensor.requires_grad))
    else:
        tensor.data = values
