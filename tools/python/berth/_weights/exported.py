"""What an exported program says of its weights: where they lie, or what they are."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from .._errors import BerthError
from .._experts import QuantizedExperts
from .._lowering.ir import literal, quote
from .._quantized import Quantized
from .._state.model import ModelState, StateTensor
from .files import WeightFile
from .libraries import LibraryFiles

_MAX_CARRIED_BYTES = 64 << 20
"""A model's text takes twice as much, and has a limit."""


class ExportedWeights:
    def __init__(self, state: ModelState) -> None:
        self._state, self._files = state, LibraryFiles(state)
        self._codes = {
            state.name_for(part)
            for layer in state.model.modules()
            if isinstance(layer, Quantized | QuantizedExperts)
            for key, part in layer.named_parameters(recurse=False)
            if key.endswith(("_codes", "_scales"))
        }
        self.initializers: dict[str, str] = {}
        """For the weights that no file holds."""
        self._too_large: list[str] = []
        room = _MAX_CARRIED_BYTES
        for entry in sorted(self._unheld(), key=lambda entry: entry.get().nbytes):
            tensor = entry.get().detach().cpu().reshape(-1)
            if (text := _repeated(tensor)) is None and (room := room - tensor.nbytes) < 0:
                self._too_large.append(entry.name)
            else:
                self.initializers[entry.name] = f"dense<{text or _elements(entry, tensor)}>"

    def attributes(self) -> list[str]:
        """Of the module."""
        layouts = [layout.plain() for layout in self._files.layouts]
        return [f"graph.layouts = {_attribute(layouts)}"] if layouts else []

    def require_enough(self) -> None:
        """Refuses unless the program and the model's own files make the model as it is now."""
        for problem in self._problems():
            raise BerthError(f"the model's weights must be exported with it, since {problem}")

    def _unheld(self) -> Iterator[StateTensor]:
        for entry in self._state.tensors:
            is_fresh = entry.name in self._files.fresh and entry.name not in self._codes
            if (is_fresh or not entry.is_persistent) and 0 not in entry.spec.shape:
                yield entry

    def _problems(self) -> Iterator[str]:
        if self._files.obstacle:
            yield self._files.obstacle
        if self._codes:
            yield "it is quantized; export it unquantized, and give the driver --quantize"
        for name in self._too_large:
            yield f"no file holds '{name}', and it is too large to go into the program"
        for path, layout in self._files.sources:
            file, sought = WeightFile(path), list(map(self._state.named, sorted(layout.names())))
            for entry in file.match([layout], sought, (), ignore_extra=True):
                if not file.agrees(entry):
                    yield f"'{entry.name}' is not as '{path}' has it"


def _repeated(elements: Tensor) -> str | None:
    """The one value that they all have, to the bit."""
    rows = elements.contiguous().view(torch.uint8).view(len(elements), -1)
    if not (rows == rows[0]).all():
        return None
    return literal(bool(rows[0]), torch.bool) if elements.dtype == torch.bool else _hex(rows[0])


def _elements(entry: StateTensor, elements: Tensor) -> str:
    if elements.dtype != torch.bool:
        return _hex(elements.contiguous().view(torch.uint8))
    # MLIR's releases differ in how their hexadecimal form packs booleans.
    return str(elements.view(entry.spec.shape).int().tolist())


def _hex(octets: Tensor) -> str:
    return f'"0x{octets.numpy().tobytes().hex()}"'


def _attribute(value: Any, indent: str = "\n") -> str:
    """With a line for each weight."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{k} = {_attribute(v, indent)}" for k, v in value.items()) + "}"
    if not isinstance(value, list):
        return quote(value) if isinstance(value, str) else str(value)
    if value and isinstance(value[0], dict):
        return "[" + ",".join(f"{indent}  {_attribute(x, indent + '  ')}" for x in value) + "]"
    return f"[{', '.join(map(_attribute, value))}]"
