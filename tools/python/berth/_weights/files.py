"""Reads weights through the runtime's own code, which says what fills what."""

import ctypes
import json
import math
import os
import weakref
from collections.abc import Iterable, Iterator, Sequence
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor

from .._errors import BerthError
from .._runtime.header import C
from .._runtime.rules import rules
from .._state import extras
from .._state.model import StateTensor
from .layout import Layout, Shapes

FilePath = str | os.PathLike[str]

_CHUNK_BYTES = 4 << 20


def encode_path(path: FilePath) -> bytes:
    if not isinstance(path, str | os.PathLike) or b"\0" in os.fsencode(path):
        raise BerthError(f"{path!r} is not a path")
    return os.fsencode(path)


class WeightFile:
    """A safetensors file, an index of shards, or a folder with either."""

    def __init__(self, path: FilePath) -> None:
        self._handle = rules().berth_weights_create()
        weakref.finalize(self, rules().berth_weights_destroy, self._handle)
        self._call("open", encode_path(path))
        self.shards: dict[str, Path] = {}
        """By the name of each stored tensor."""
        self.shapes: Shapes = {}
        self.metadata: dict[str, str] = {}
        paths = (rules().berth_weights_shard(self._handle, number) for number in count())
        for shard in map(Path, map(os.fsdecode, takewhile(bool, paths))):
            # For PyTorch it would be mapped writable, which counts against limits on memory.
            with safe_open(shard, "numpy") as opened:
                self.metadata |= opened.metadata() or {}
                for name in opened.offset_keys():
                    self.shards[name] = shard
                    self.shapes[name] = opened.get_slice(name).get_shape()
        self._numbers: dict[StateTensor, int] = {}

    def match(
        self,
        layouts: Sequence[Layout],
        sought: Sequence[StateTensor],
        others: Iterable[str],
        *,
        ignore_extra: bool,
    ) -> list[StateTensor]:
        """Returns those that the file has. `others` name the rest of the model. Call it once."""
        names = [name.encode() for name in others]
        self._sought = (C.berth_tensor_info * len(sought))(*map(_describe, sought))
        self._others = (ctypes.c_char_p * len(names))(*names)
        text = json.dumps([each.plain() for each in layouts]).encode()
        mode = C.BERTH_LOAD_IGNORE_EXTRA if ignore_extra else 0
        self._call("match", text, self._sought, len(sought), self._others, len(names), mode)
        self._numbers = {entry: number for number, entry in enumerate(sought)}
        return [entry for entry in sought if self._found(entry) is not None]

    def view(self, entry: StateTensor) -> Tensor | None:
        """Of the file's pages, unless the weight has to be converted or assembled."""
        name = self._found(entry)
        return extras.read(self.shards[name], name) if name else None

    def place_of(self, entry: StateTensor) -> tuple[int, int] | None:
        """A descriptor and an offset, unless the weight has to be converted or assembled."""
        offset = ctypes.c_uint64()
        number = self._numbers[entry]
        descriptor = rules().berth_weights_descriptor(self._handle, number, ctypes.byref(offset))
        return None if descriptor < 0 else (descriptor, offset.value)

    def agrees(self, entry: StateTensor) -> bool:
        own = entry.get().detach().reshape(-1)
        return all(
            torch.equal(own[place].cpu().view(torch.uint8), stored.view(torch.uint8))
            for place, stored in self.chunks(entry)
        )

    def chunks(self, entry: StateTensor, multiple: int = 1) -> Iterator[tuple[slice, Tensor]]:
        """The stored elements in row-major order, and where each run of them belongs."""
        dtype, total = entry.spec.dtype, math.prod(entry.spec.shape)
        size = multiple * max(1, _CHUNK_BYTES // (multiple * dtype.itemsize))
        buffer = torch.empty(min(total, size), dtype=dtype, device="cpu")
        for start in range(0, total, size):
            run = buffer[: total - start]
            offset = start * dtype.itemsize
            self._call("read", self._numbers[entry], offset, run.data_ptr(), run.nbytes)
            yield slice(start, start + len(run)), run

    def _found(self, entry: StateTensor) -> str | None:
        name = rules().berth_weights_found(self._handle, self._numbers[entry])
        return None if name is None else str(name.decode())

    def _call(self, verb: str, *arguments: Any) -> None:
        if error := getattr(rules(), f"berth_weights_{verb}")(self._handle, *arguments):
            raise BerthError(error.decode(errors="replace"))


def _describe(entry: StateTensor) -> Any:
    role = C.BERTH_ROLE_TRAINABLE if entry.requires_grad else C.BERTH_ROLE_FROZEN
    shape, aliases = entry.spec.shape, [name.encode() for name in entry.aliases]
    return C.berth_tensor_info(
        name=entry.name.encode(),
        role=role if entry.is_parameter else C.BERTH_ROLE_BUFFER,
        dtype=getattr(C, f"BERTH_{extras.spelling_of(entry.spec.dtype)}"),
        rank=len(shape),
        shape=(ctypes.c_int64 * len(shape))(*shape),
        alias_count=len(aliases),
        aliases=(ctypes.c_char_p * len(aliases))(*aliases),
    )
