"""A compiled program, loaded through the C API of runtime/berth.h."""

import ctypes
import os
import weakref
from collections import defaultdict
from collections.abc import Callable, Collection, Container, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from ctypes import byref, c_char_p, c_int, c_void_p
from functools import partial
from itertools import compress, count, starmap, takewhile
from operator import ne
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._errors import BerthError
from .._lowering.ir import ELEMENT_TYPES
from .bindings import Binding, Bindings
from .header import C, load
from .overlaps import Overlaps
from .rules import rules
from .scratch import Scratch
from .slots import FixedSlots
from .spaces import Spaces

BucketHook = Callable[[int, Tensor, Sequence[int] | None], bool]
"""Takes a bucket's index, its contents and, to gather, where each rank's part starts and the last
ends. It says whether it succeeded, and must not raise."""

_C_NAMES = {"i1": "BOOL", "ui8": "U8"}
_DTYPES = {getattr(C, f"BERTH_{_C_NAMES.get(x, x).upper()}"): t for t, x in ELEMENT_TYPES.items()}

_OWN_ROLES = C.BERTH_ROLE_CONSTANT | C.BERTH_ROLE_HYPERPARAMETER | C.BERTH_ROLE_ACCUMULATOR
_ROLES_OF_A_CALL = C.BERTH_ROLE_INPUT | C.BERTH_ROLE_OUTPUT | C.BERTH_ROLE_SAVED


class Extra(NamedTuple):
    """A contiguous tensor of the host, to save beside the program's."""

    dtype: str
    tensor: Tensor


class EntryInfo(NamedTuple):
    name: str
    inputs: list[str]
    outputs: list[str]


class Instance:
    """A `berth_model` that owns only its arena: PyTorch owns the tensors, and lends them."""

    external_roles = (C.BERTH_ROLES_STATE | _ROLES_OF_A_CALL) & ~_OWN_ROLES

    def __init__(
        self,
        library: Path,
        device: torch.device,
        scratch: Scratch | None = None,
        rank: int | None = None,
    ) -> None:
        """A program that offloads needs `scratch`, and one that shards its `rank`."""
        self.device = device
        self._api = load(library)
        self._api.model_program.restype = c_void_p
        self._program = self._api.model_program()
        pointers = map(partial(self._api.berth_program_tensor, self._program), count())
        self.bindings = Bindings(_binding_of(x.contents) for x in takewhile(bool, pointers))
        self.has = self.bindings.__contains__
        self._numbers: dict[str, float] = {}
        self._sizes: dict[str, int] = {}
        self._bound: dict[str, int] = {}
        """The addresses that lasting tensors are bound to."""
        self._overlaps: dict[str, Overlaps] = defaultdict(Overlaps)
        options = C.berth_options(
            ctypes.sizeof(C.berth_options), external_roles=self.external_roles, rank=rank or 0
        )
        self._slots: FixedSlots | None = None
        self._block: Tensor | None = None
        self._updated = c_int()
        if device.type == "cuda":
            size = self._api.berth_program_memory_bytes(self._program, self.external_roles)
            self._block = _allocate(size, device)
            options.memory, options.memory_bytes = self._block.data_ptr(), size
            options.stream = torch.cuda.current_stream(device).cuda_stream
            # A function's results and saved block move with its inputs, so slots would not help.
            inputs = [x for x in self.bindings.values() if x.role == C.BERTH_ROLE_INPUT]
            offloaded = {x.name for x in self.bindings.values() if x.is_offloaded}
            self._slots = FixedSlots(
                self._block.device, inputs if self.has("train.loss") else None, offloaded
            )
        self._model = c_void_p()
        with self._on_device():
            self._check(self._api.berth_model_create(self._program, options, byref(self._model)))
        weakref.finalize(self, self._api.berth_model_destroy, self._model)
        call = partial(type(self)._call, weakref.proxy(self))
        is_moving = scratch is not None or rank is not None
        self.spaces = Spaces(self.bindings, device, scratch, call) if is_moving else None

    def settle(self, state: Mapping[str, Tensor]) -> None:
        """Takes the room for what is offloaded, and moves the model's tensors that have values."""
        if self.spaces:
            self.spaces.reserve(state, self.external_roles)
            self._settled({n: x for n, x in state.items() if self.has(n) and not x.is_meta})

    def zeros(self, name: str, parameter: Tensor) -> Tensor:
        """For a gradient or a slot of an optimizer."""
        if self.spaces:
            return self.spaces.zeros(name, parameter)
        shape, dtype = self.bindings[name].shape, self.bindings[name].dtype
        if shape == parameter.shape:
            return torch.zeros_like(parameter, dtype=dtype)
        return parameter.new_zeros(shape, dtype=dtype)

    def entries(self) -> list[EntryInfo]:
        found: list[EntryInfo] = []
        while pointer := self._api.berth_program_entry(self._program, len(found)):
            entry = pointer.contents
            inputs = [entry.inputs[i][0].name.decode() for i in range(entry.input_count)]
            outputs = [entry.outputs[i][0].name.decode() for i in range(entry.output_count)]
            found.append(EntryInfo(entry.name.decode(), inputs, outputs))
        return found

    def set_sizes(self, sizes: Mapping[str, int]) -> None:
        """For the runs that follow."""
        for name, value in sizes.items() - self._sizes.items():
            self._call("set_size", name, value)
            self._sizes[name] = value
            self._overlaps.clear()

    def run(
        self,
        entry: str,
        tensors: Mapping[str, Tensor],
        written: Collection[str],
        numbers: Mapping[str, float],
    ) -> None:
        """Runs an entry on tensors without gaps, and with these values of its hyperparameters.

        `written` names those that it changes, and that others may know of.
        """
        tensors = self._settled(tensors)
        addresses = list(map(Tensor.data_ptr, tensors.values()))
        self._overlaps[entry].refuse(tensors, addresses, written)
        moved = dict(compress(tensors.items(), map(ne, map(self._bound.get, tensors), addresses)))
        with self._on_device():
            self._begin_call(numbers)
            with self._in_slots(moved, written) as bound:
                self._run_on(entry, bound, moved)
            if self.spaces and self.device.type == "cuda":  # The host may read what is stored.
                torch.cuda.current_stream(self.device).synchronize()

    def cancel_on_interrupt(self) -> None:
        """Until SIGINT's handler is next set."""
        rules().berth_cancel_on_interrupt(self._api.berth_model_cancel, self._model)

    def withdraw_cancel(self) -> None:
        self._api.berth_model_withdraw_cancel(self._model)

    def pending(self) -> int:
        """How many training calls have accumulated since the last update."""
        calls = ctypes.c_int64()
        self._check(self._api.berth_model_pending(self._model, byref(calls)))
        return calls.value

    def has_updated(self) -> bool:
        """Whether the latest run of the entry `update` found any call pending."""
        return bool(self._updated)

    def set_reducer(self, rank: int, rank_count: int, start: BucketHook, wait: BucketHook) -> None:
        block = self._block  # If the hooks referred to the instance, it would outlive its step.
        self._reducer = C.berth_reducer(ctypes.sizeof(C.berth_reducer), rank, rank_count)

        def wrap(hook: BucketHook) -> Any:
            def call(_context: object, pointer: Any) -> bool:
                bucket = pointer.contents
                starts = bucket.starts[: rank_count + 1] if bucket.starts else None
                return not hook(bucket.index, _view(bucket, block), starts)

            return type(self._reducer.start)(call)

        self._reducer.start, self._reducer.wait = wrap(start), wrap(wait)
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
        roles: int,
        tensors: Mapping[str, Tensor],
        numbers: Mapping[str, float],
        metadata: Mapping[str, str],
        extras: Mapping[str, Extra | None],
    ) -> None:
        """An extra that is None stands for the program's tensor of that name."""
        array = (C.berth_extra_tensor * len(extras))(*starmap(_describe, extras.items()))
        options = C.berth_save_options(
            ctypes.sizeof(C.berth_save_options), roles, 0, array, len(extras)
        )
        with self._on_device():
            self._begin_call(numbers)
            self._check(self._api.berth_model_set_metadata(self._model, None, None))
            for key, text in metadata.items():
                self._call("set_metadata", key, text.encode(errors="replace"))
            with self._lending(tensors, written=()):
                self._check(self._api.berth_model_save_with(self._model, path, options))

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
        in_memory = self._settled(tensors)
        strided = {name: x for name, x in tensors.items() if not x.is_contiguous()}
        copies = {name: x.contiguous() for name, x in strided.items()}  # Files are row-major.
        if self.spaces:
            self.spaces.forget(copies)
        with self._in_slots({**in_memory, **copies}, written) as bound:
            for name, tensor in bound.items():
                self._call("bind", name, tensor.data_ptr(), tensor.nbytes)
            yield
        for name in filter(written.__contains__, strided):
            strided[name].copy_(copies[name])

    def _settled(self, tensors: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        """Those that are to be bound to their memory."""
        if self.spaces is None:
            return tensors
        with self._on_device():
            return self.spaces.settle(tensors)

    def _run_on(self, entry: str, bound: Mapping[str, Tensor], given: Mapping[str, Tensor]) -> None:
        """`bound` has each of the `given` tensors, or its slot."""
        for name, tensor in bound.items():
            self._bound.pop(name, None)
            self._call("bind", name, tensor.data_ptr(), tensor.nbytes)
            if tensor is given[name] and not self.bindings[name].role & _ROLES_OF_A_CALL:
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


def _binding_of(info: Any) -> Binding:
    name, owner, slot = ((x or b"").decode() for x in (info.name, info.owner, info.slot))
    kind = tuple(info.shape[: info.rank]), _DTYPES[info.dtype], info.space
    return Binding(name, info.role, info.bytes, owner, slot, info.group, *kind)


def _describe(name: str, extra: Extra | None) -> Any:
    if extra is None:
        return C.berth_extra_tensor(name.encode())
    dtype, x = extra
    shape = (ctypes.c_int64 * x.ndim)(*x.shape)
    return C.berth_extra_tensor(
        name.encode(), dtype.encode(), x.ndim, shape, x.data_ptr(), x.nbytes
    )


def _view(bucket: Any, block: Tensor | None) -> Tensor:
    """`block` is the model's, if PyTorch allocated it."""
    dtype = _DTYPES[bucket.dtype]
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
