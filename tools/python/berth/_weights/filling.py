"""Gives a model's tensors the values of a file, without ever holding much of it."""

import torch
from torch import Tensor

from .. import _codes
from .._errors import BerthError
from .._experts import QuantizedExperts
from .._inputs import readable
from .._quantize import unquantized_outline
from .._quantized import Quantized, is_transposed, require_finite
from .._runtime.spaces import Spaces
from .._state.model import ModelState, StateTensor
from .files import WeightFile


class Filler:
    def __init__(self, state: ModelState, file: WeightFile, spaces: Spaces | None) -> None:
        self._state, self._file, self._spaces = state, file, spaces
        self.outline = state
        """The model as the file sees it, which may be from before it was quantized."""
        kinds = Quantized, QuantizedExperts
        is_quantized = any(isinstance(module, kinds) for module in state.model.modules())
        if is_quantized and not any(name.endswith("_codes") for name in file.shapes):
            self.outline = ModelState(unquantized_outline(state.model), roams=True)
            self.outline.keep_only(lambda x: state.has(x.name) or state.has(f"{x.name}_codes"))

    def fill(self, found: StateTensor, *, mmap: bool) -> list[StateTensor]:
        """Takes a tensor of the outline, and returns those of the model that it has filled."""
        if not self._state.has(found.name):
            parts = [self._state.named(f"{found.name}_{part}") for part in ("codes", "scales")]
            self._quantize(found, *map(self._with_room, parts))
            return list(map(self._settled, parts))
        entry, spaces = self._state.named(found.name), self._spaces
        place = None if entry.order else self._file.place_of(found)
        if spaces and place and spaces.read_from(entry.name, entry.get(), *place):
            return [entry]
        if mmap and place and not spaces and (view := self._file.view(found)) is not None:
            entry.get().data = readable(view)
        else:
            self._copy(found, self._with_room(entry))
        return [self._settled(entry)]

    def _with_room(self, entry: StateTensor) -> Tensor:
        if self._spaces:
            self._spaces.give_room(entry.name, entry.get())
        if entry.get().is_meta:
            raise BerthError(f"'{entry.name}' is on the meta device, and so cannot take a value")
        return entry.get().detach()

    def _settled(self, entry: StateTensor) -> StateTensor:
        if self._spaces:
            self._spaces.settle_one(entry.name, entry.get())
        return entry

    def _copy(self, found: StateTensor, tensor: Tensor) -> None:
        dense = tensor.contiguous()
        for place, stored in self._file.chunks(found):
            self._write(dense.view(-1)[place], stored)
        if dense is not tensor:
            self._write(tensor, dense)

    def _quantize(self, found: StateTensor, codes: Tensor, scales: Tensor) -> None:
        """A band of rows at a time. Of a transposed weight, those are whole blocks of each row."""
        format, columns = _codes.format_of(codes, scales), found.spec.shape[-1]
        is_turned = is_transposed(self._state.model.get_submodule(found.name.rpartition(".")[0]))
        rows = _codes.block_elements() if is_turned else 1
        filled = [0, 0]
        for _, stored in self._file.chunks(found, rows * columns):
            require_finite(found.name, band := stored.view(-1, columns))
            parts = _codes.encode(band.t() if is_turned else band, format)
            for number, (whole, part) in enumerate(zip((codes, scales), parts, strict=True)):
                count = part.shape[is_turned]
                self._write(whole.narrow(int(is_turned), filled[number], count), part)
                filled[number] += count

    def _write(self, target: Tensor, values: Tensor) -> None:
        with torch.no_grad():
            target.copy_(values)
        if self._spaces:
            self._spaces.drop_pages()
