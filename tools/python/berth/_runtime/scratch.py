"""Room for offloaded tensors that are still PyTorch's own: files, or pinned memory."""

import mmap
import os
import weakref
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryFile

import torch
from torch import Tensor

from .._errors import BerthError
from .._memory import size_text

HOST = "host"
_LEAST_GROWTH = 16 << 20


def space_named(offload: str | os.PathLike[str] | None) -> str | None:
    """The driver's `--offload`. A folder stays the same if the process moves to another."""
    if offload is None or offload == HOST:
        return None if offload is None else HOST
    if not isinstance(offload, str | os.PathLike) or not offload or "\0" in str(offload):
        raise BerthError(f'offload is {offload!r}, but must be "host" or a folder')
    return str(Path(offload).expanduser().absolute())


class _Area:
    """A file without a name, or else memory, that is mapped whole. Its tensors keep it alive."""

    def __init__(self, size: int, folder: Path | None) -> None:
        self.used = 0
        self.descriptor = -1
        if folder:
            with TemporaryFile(dir=folder) as file:
                os.posix_fallocate(file.fileno(), 0, size)
                self.descriptor = os.dup(file.fileno())
            weakref.finalize(self, os.close, self.descriptor)
        self.pages = mmap.mmap(self.descriptor, size)
        self.address = torch.frombuffer(self.pages, dtype=torch.uint8).data_ptr()

    def pin(self) -> None:
        cudart = torch.cuda.cudart()
        if int(cudart.cudaHostRegister(self.address, len(self.pages), 0)):
            raise OSError("the memory cannot be pinned; offload to a folder instead")
        weakref.finalize(
            self, lambda *held: cudart.cudaHostUnregister(held[0]), self.address, self.pages
        )


class Scratch:
    """A step reads and writes a file itself, so its pages take memory only if eager uses them."""

    def __init__(self, offload: str, device: torch.device) -> None:
        self._folder = None if offload == HOST else Path(offload)
        self._pins = offload == HOST and device.type == "cuda"
        self._areas: list[_Area] = []
        self._free: dict[int, list[tuple[_Area, int]]] = defaultdict(list)

    def reserve(self, sizes: list[int]) -> None:
        """Makes sure now of the room for tensors of these sizes."""
        if size := sum(map(_in_pages, sizes)):
            self._grow(size)

    def zeros(self, size: int) -> Tensor:
        """Bytes, whose room is used again once no tensor shows them."""
        room = _in_pages(size)
        if is_used := bool(self._free[room]):
            area, offset = self._free[room].pop()
        else:
            area = next((x for x in self._areas if x.used + room <= len(x.pages)), None) or (
                self._grow(max(room, _LEAST_GROWTH))
            )
            offset, area.used = area.used, area.used + room
        tensor = torch.frombuffer(area.pages, dtype=torch.uint8, count=size, offset=offset)
        weakref.finalize(tensor.untyped_storage(), self._free[room].append, (area, offset))
        return tensor.zero_() if is_used else tensor

    def place_of(self, tensor: Tensor) -> tuple[int, int] | None:
        """The descriptor of its file, or -1, and its offset; None if it lies elsewhere."""
        for area in self._areas if tensor.is_cpu else ():
            if 0 <= (offset := tensor.data_ptr() - area.address) < len(area.pages):
                return area.descriptor, offset
        return None

    def drop_pages(self) -> None:
        """Leaves to the files what PyTorch has touched."""
        for area in self._areas if self._folder else ():
            area.pages.madvise(mmap.MADV_DONTNEED)

    def _grow(self, size: int) -> _Area:
        try:
            area = _Area(size, self._folder)
            if self._pins:
                area.pin()
        except OSError as error:
            place = f"'{self._folder}'" if self._folder else "the host's memory"
            raise BerthError(
                f"cannot take {size_text(size)} in {place} for what is offloaded: "
                f"{error.strerror or error}"
            ) from error
        self._areas.append(area)
        return area


def _in_pages(size: int) -> int:
    return size + -size % mmap.PAGESIZE
