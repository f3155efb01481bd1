"""A compiled program, loaded through the C API of runtime/berth.h."""

import ctypes
import os
import weakref
from collections import defaultdict
from collections.abc import Callable, Collection, Container, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_uint32, c_void_p
from functools import partial
from itertools import compress, count, starmap, takewhile
from operator import ne
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._errors import BerthError
from .bindings import Binding, Bindings, Role
from .overlaps import Overlaps
from .slots import FixedSlots

_API_VERSION = 1
_LOAD_PARTIAL = 1
_LOAD_IGNORE_EXTRA = 2


class _Options(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("memory", c_void_p),
        ("memory_bytes", c_size_t),
        ("stream", c_void_p),
        ("seed", ctypes.c_uint64),
        ("external_roles", c_uint32),
        ("threads", ctypes.c_int32),
    )


class _TensorInfo(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("role", c_int),
        ("dtype", c_int),
        ("rank", c_size_t),
        ("shape", c_void_p),
        ("bytes", c_size_t),
        ("alias_count", c_size_t),
        ("aliases", c_void_p),
        ("has_initializer", c_int),
        ("owner", c_char_p),
        ("slot", c_char_p),
        ("group", ctypes.c_int32),
    )


class _EntryInfo(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("kind", c_int),
        ("input_count", c_size_t),
        ("inputs", POINTER(POINTER(_TensorInfo))),
        ("output_count", c_size_t),
        ("outputs", POINTER(POINTER(_TensorInfo))),
    )


class _Bucket(ctypes.Structure):
    _fields_ = (
        ("index", c_size_t),
        ("data", c_void_p),
        ("count", c_size_t),
        ("dtype", c_int),
        ("stream", c_void_p),
    )


_Hook = ctypes.CFUNCTYPE(c_int, c_void_p, POINTER(_Bucket))
BucketHook = Callable[[int, Tensor], bool]
"""Takes a bucket's index and contents, and says whether it succeeded. It must not raise."""


class _Reducer(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("rank", ctypes.c_int32),
        ("rank_count", ctypes.c_int32),
        ("context", c_void_p),
        ("start", _Hook),
        ("wait", _Hook),
    )


class _ExtraTensor(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("dtype", c_char_p),
        ("rank", c_size_t),
        ("shape", POINTER(ctypes.c_int64)),
        ("data", c_void_p),
        ("bytes", c_size_t),
    )


class _SaveOptions(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("roles", c_uint32),
        ("flags", c_uint32),
        ("extra", POINTER(_ExtraTensor)),
        ("extra_count", c_size_t),
    )


class Extra(NamedTuple):
    """A contiguous tensor of the host, to save beside the program's."""

    dtype: str
    tensor: Tensor


class EntryInfo(NamedTuple):
    name: str
    inputs: list[str]
    outputs: list[str]


_FUNCTIONS: dict[str, tuple[Any, ...]] = {  # The result's type, then the arguments'.
    "model_program": (c_void_p,),
    "berth_api_version": (c_int,),
    "berth_last_error": (c_char_p,),
    "berth_program_entry": (POINTER(_EntryInfo), c_void_p, c_size_t),
    "berth_program_tensor": (POINTER(_TensorInfo), c_void_p, c_size_t),
    "berth_program_memory_bytes": (c_size_t, c_void_p, c_uint32),
    "berth_model_create": (c_int, c_void_p, POINTER(_Options), POINTER(c_void_p)),
    "berth_model_destroy": (None, c_void_p),
    "berth_model_bind": (c_int, c_void_p, c_char_p, c_void_p, c_size_t),
    "berth_model_write": (c_int, c_void_p, c_char_p, c_void_p, c_size_t),
    "berth_model_read": (c_int, c_void_p, c_char_p, c_void_p, c_size_t),
    "berth_model_set_stream": (c_int, c_void_p, c_void_p),
    "berth_model_pending": (c_int, c_void_p, POINTER(ctypes.c_int64)),
    "berth_model_update": (c_int, c_void_p, POINTER(c_int)),
    "berth_model_set_reducer": (c_int, c_void_p, POINTER(_Reducer)),
    "berth_model_start_profile": (c_int, c_void_p),
    "berth_model_finish_profile": (c_int, c_void_p, c_char_p, POINTER(c_char_p)),
    "berth_model_save_with": (c_int, c_void_p, c_char_p, POINTER(_SaveOptions)),
    "berth_model_load": (c_int, c_void_p, c_char_p, c_uint32, c_uint32),
    "berth_model_resume": (c_int, c_void_p, c_char_p),
    "berth_model_set_metadata": (c_int, c_void_p, c_char_p, c_char_p),
    "berth_model_run": (c_int, c_void_p, c_char_p),
}


class Instance:
    """A `berth_model` that owns only its arena: PyTorch owns the tensors, and lends them."""

    external_roles = int(~(Role.CONSTANT | Role.HYPERPARAMETER | Role.ACCUMULATOR))

    def __init__(self, library: Path, device: torch.device) -> None:
        self.device = device
        self._api = _load(library)
        self._program = self._api.model_program()
        pointers = map(partial(self._api.berth_program_tensor, self._program), count())
        self.bindings = Bindings(_binding_of(x.contents) for x in takewhile(bool, pointers))
        self.has = self.bindings.__contains__
        self._numbers: dict[str, float] = {}
        self._bound: dict[str, int] = {}
        """The addresses that lasting tensors are bound to."""
        self._overlaps: dict[str, Overlaps] = defaultdict(Overlaps)
        options = _Options(ctypes.sizeof(_Options), external_roles=self.external_roles)
        self._slots: FixedSlots | None = None
        self._block: Tensor | None = None
        self._updated = c_int()
        if device.type == "cuda":
            size = self._api.berth_program_memory_bytes(self._program, self.external_roles)
            self._block = _allocate(size, device)
            options.memory, options.memory_bytes = self._block.data_ptr(), size
            options.stream = torch.cuda.current_stream(device).cuda_stream
            # A function's results and saved block move with its inputs, so slots would not help.
            inputs = [x for x in self.bindings.values() if x.role == Role.INPUT]
            self._slots = FixedSlots(self._block.device, inputs if self.has("train.loss") else None)
        self._model = c_void_p()
        with self._on_device():
            self._check(self._api.berth_model_create(self._program, options, byref(self._model)))
        weakref.finalize(self, self._api.berth_model_destroy, self._model)

    def entries(self) -> list[EntryInfo]:
        found: list[EntryInfo] = []
        while pointer := self._api.berth_program_entry(self._program, len(found)):
            entry = pointer.contents
            inputs = [entry.inputs[i][0].name.decode() for i in range(entry.input_count)]
            outputs = [entry.outputs[i][0].name.decode() for i in range(entry.output_count)]
            found.append(EntryInfo(entry.name.decode(), inputs, outputs))
        return found

    def run(
        self,
        entry: str,
        tensors: Mapping[str, Tensor],
        written: Collection[str],
        numbers: Mapping[str, float],
    ) -> None:
        """Runs an entry on contiguous tensors, and with these values of its hyperparameters.

        `written` names those that it changes, and that others may know of.
        """
        addresses = list(map(Tensor.data_ptr, tensors.values()))
        self._overlaps[entry].refuse(tensors, addresses, written)
        moved = dict(compress(tensors.items(), map(ne, map(self._bound.get, tensors), addresses)))
        with self._on_device():
            self._begin_call(numbers)
            with self._in_slots(moved, written) as bound:
                self._run_on(entry, bound, moved)

    def pending(self) -> int:
        """How many training calls have accumulated since the last update."""
        calls = ctypes.c_int64()
        self._check(self._api.berth_model_pending(self._model, byref(calls)))
        return calls.value

    def has_updated(self) -> bool:
        """Whether the latest run of the entry `update` found any call pending."""
        return bool(self._updated)

    def set_reducer(self, rank: int, rank_count: int, start: BucketHook, wait: BucketHook) -> None:
        block = (
            self._block
        )  # The hooks may not refer to the instance, or it would outlive its step.

        def wrap(hook: BucketHook) -> Any:
            return _Hook(lambda _, bucket: not hook(bucket[0].index, _view(bucket[0], block)))

        size = ctypes.sizeof(_Reducer)
        self._reducer = _Reducer(size, rank, rank_count, None, wrap(start), wrap(wait))
        with self._on_device():
            self._check(self._api.berth_model_set_reducer(self._model, self._reducer))

    def start_profile(self) -> None:
        self._check(self._api.berth_model_start_profile(self._model))

    def finish_profile(self, trace: str | os.PathLike[str] | None) -> str:
        summary, path = c_char_p(), None if trace is None else os.fsencode(trace)
        self._check(self._api.berth_model_finish_profile(self._model, path, byref(summary)))
        return (summary.value or b"").decode(errors="replace")

    def save(
        self,
        path: bytes,
        roles: Role,
        tensors: Mapping[str, Tensor],
        numbers: Mapping[str, float],
        metadata: Mapping[str, str],
        extras: Mapping[str, Extra | None],
    ) -> None:
        """An extra that is None stands for the program's tensor of that name."""
        array = (_ExtraTensor * len(extras))(*starmap(_describe, extras.items()))
        options = _SaveOptions(ctypes.sizeof(_SaveOptions), roles, 0, array, len(extras))
        with self._on_device():
            self._begin_call(numbers)
            self._check(self._api.berth_model_set_metadata(self._model, None, None))
            for key, text in metadata.items():
                self._call("set_metadata", key, text.encode(errors="replace"))
            with self._lending(tensors, written=()):
                self._check(self._api.berth_model_save_with(self._model, path, options))

    def load(
        self, path: bytes, roles: Role, tensors: Mapping[str, Tensor], *, ignore_extra: bool = True
    ) -> None:
        """Overwrites those of the tensors that the file holds."""
        mode = _LOAD_PARTIAL | (_LOAD_IGNORE_EXTRA if ignore_extra else 0)
        with self._on_device():
            self._begin_call({})
            with self._lending(tensors, written=tensors):
                self._check(self._api.berth_model_load(self._model, path, roles, mode))

    def resume(
        self, path: bytes, tensors: Mapping[str, Tensor], numbers: Mapping[str, float]
    ) -> dict[str, float]:
        """Overwrites the tensors, and returns the file's values of the hyperparameters."""
        with self._on_device():
            self._begin_call(numbers)
            self._numbers = {}
            with self._lending(tensors, written=tensors):
                self._check(self._api.berth_model_resume(self._model, path))
            for name in numbers:
                number = ctypes.c_double()
                self._call("read", name, byref(number), 8)
                self._numbers[name] = number.value
        return dict(self._numbers)

    def _begin_call(self, numbers: Mapping[str, float]) -> None:
        if self.device.type == "cuda":
            stream = torch.cuda.current_stream(self.device).cuda_stream
            self._check(self._api.berth_model_set_stream(self._model, stream))
        for name, number in numbers.items():
            if self._numbers.get(name) != number:
                self._call("write", name, byref(ctypes.c_double(number)), 8)
                self._numbers[name] = number

    def _in_slots(
        self, tensors: Mapping[str, Tensor], written: Container[str]
    ) -> AbstractContextManager[Mapping[str, Tensor]]:
        return self._slots.holding(tensors, written) if self._slots else nullcontext(tensors)

    @contextmanager
    def _lending(self, tensors: Mapping[str, Tensor], written: Container[str]) -> Iterator[None]:
        self._bound.clear()  # A load that fails leaves a tensor without a value.
        with self._in_slots(tensors, written) as bound:
            for name, tensor in bound.items():
                self._call("bind", name, tensor.data_ptr(), tensor.nbytes)
            yield

    def _run_on(self, entry: str, bound: Mapping[str, Tensor], given: Mapping[str, Tensor]) -> None:
        """`bound` has each of the `given` tensors, or its slot."""
        for name, tensor in bound.items():
            self._bound.pop(name, None)
            self._call("bind", name, tensor.data_ptr(), tensor.nbytes)
            if tensor is given[name] and self.bindings[name].role & Role.LASTING.value:
                self._bound[name] = tensor.data_ptr()
        self._execute(entry)

    def _execute(self, entry: str) -> None:
        if entry == "update":
            self._check(self._api.berth_model_update(self._model, byref(self._updated)))
        else:
            self._call("run", entry)

    def _call(self, verb: str, name: str, *arguments: Any) -> None:
        function = getattr(self._api, f"berth_model_{verb}")
        self._check(function(self._model, name.encode(), *arguments))

    def _check(self, status: int) -> None:
        if status:
            raise BerthError(self._api.berth_last_error().decode(errors="replace"))

    def _on_device(self) -> AbstractContextManager[Any]:
        return torch.cuda.device(self.device) if self.device.type == "cuda" else nullcontext()


def _binding_of(info: _TensorInfo) -> Binding:
    name, owner, slot = ((x or b"").decode() for x in (info.name, info.owner, info.slot))
    return Binding(name, info.role, info.bytes, owner, slot, info.group)


def _describe(name: str, extra: Extra | None) -> _ExtraTensor:
    if extra is None:
        return _ExtraTensor(name.encode())
    dtype, x = extra
    shape = (ctypes.c_int64 * x.ndim)(*x.shape)
    return _ExtraTensor(name.encode(), dtype.encode(), x.ndim, shape, x.data_ptr(), x.nbytes)


def _view(bucket: _Bucket, block: Tensor | None) -> Tensor:
    """`block` is the model's, if PyTorch allocated it."""
    dtype = (torch.float32, torch.float64)[bucket.dtype]
    size = bucket.count * dtype.itemsize
    if block is not None:
        return block.narrow(0, bucket.data - block.data_ptr(), size).view(dtype)
    if size == 0:
        return torch.empty(0, dtype=dtype)
    return torch.frombuffer((ctypes.c_char * size).from_address(bucket.data), dtype=dtype)


def _allocate(size: int, device: torch.device) -> Tensor:
    """From PyTorch's allocator, which may be holding the free memory of the GPU."""
    try:
        return torch.empty(size, dtype=torch.uint8, device=device)
    except torch.OutOfMemoryError:
        free, total = (n / (1 << 20) for n in torch.cuda.mem_get_info(device))
        raise BerthError(
            f"the arena needs {size / (1 << 20):.1f} MiB, and {device} has {free:.1f} MiB free of "
            f"{total:.1f} MiB; free some, or compile with a smaller budget"
        ) from None


def _load(path: Path) -> ctypes.CDLL:
    try:
        library = ctypes.CDLL(str(path))
        for name, (result, *arguments) in _FUNCTIONS.items():
            function = getattr(library, name)
            function.restype, function.argtypes = result, arguments
    except (OSError, AttributeError) as error:
        raise BerthError(f"cannot load the compiled step: {error}") from error
    if (version := library.berth_api_version()) != _API_VERSION:
        raise BerthError(f"{path} has version {version} of the C API, not {_API_VERSION}")
    return library
