"""Writes a tape of the ATen ops that Python calls, while autograd runs them on fake tensors.

The model is not touched. It hands ops its own, real tensors, from wherever it keeps them, and each
is swapped for a fake twin on the way in. Ops are seen before autocast and autograd, and so whole.
"""

import sys
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from types import CodeType
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch._dispatch.python import enable_python_dispatcher, no_python_dispatcher
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import FakeTensor, unset_fake_temporarily
from torch._subclasses.schema_check_mode import SchemaCheckMode
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import _StopRecomputationError

from .._errors import BerthError
from .._inputs import TensorSpec
from .autocasts import Autocasts
from .draws import Draws, is_draw
from .frames import CHECKPOINT, Location, Locator, callers
from .sizes import SYMBOLIC, Asker, Environment, is_python_asking, plain
from .tape import Edge, Handle, Op, Rebind, Result, Source, Tape, leaves, map_leaves

_aten = torch.ops.aten
_ENGINE: CodeType = torch.autograd.graph._engine_run_backward.__code__


class _PreDispatch(SchemaCheckMode):
    """PyTorch admits only its own kinds of mode at this level. Nothing of that kind is used."""

    def __init__(self, handler: Callable[..., Any]) -> None:
        TorchDispatchMode.__init__(self, torch._C.DispatchKey.PreDispatch)
        self._handler = handler

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._handler(func, args, kwargs or {})


class _BelowAutograd(TorchDispatchMode):
    def __init__(self, handler: Callable[..., Any]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._handler = handler

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._handler(func, args, kwargs or {})


class Recorder:
    """One serves several runs, so that a later one knows the tensors that an earlier one left."""

    def __init__(
        self,
        locator: Locator,
        device: torch.device,
        sizes: Environment,
        may_be_elsewhere: Callable[[Tensor], bool],
    ) -> None:
        """A tensor that `may_be_elsewhere` counts as being on `device`."""
        self.may_be_elsewhere = may_be_elsewhere
        self._device = device
        self.tape = Tape()
        self.locator = locator
        self.draws = Draws(device)
        self.refusal: BerthError | None = None
        """The first, which stands even if the model catches it."""
        self.is_in_engine = False
        self.has_python_in_backward = False
        self.has_saved_tensors_hooks = False
        """Such as those of checkpointing, through which backward may run the model's code."""
        self._formulas: dict[Hashable, Any] = {}
        self.unwatched: Callable[[], AbstractContextManager[Any]] = nullcontext
        self.dispatch: Callable[[OpOverload, tuple[Any, ...], dict[str, Any]], Any] = self.perform
        """Gets each op that the model calls."""
        self._sizes = sizes
        self._is_muted = False
        self._autocasts = Autocasts()
        self._handles: dict[int, tuple[Tensor, Handle]] = {}  # Holding a tensor keeps its id taken.
        self._by_storage: dict[int, list[Tensor]] = defaultdict(list)
        self._positions: dict[Handle, int] = {}
        self.twins: dict[int, tuple[Source, Tensor]] = {}
        """By the identity of the real tensor."""
        self._originals: dict[int, Tensor] = {}

    @contextmanager
    def recording(self) -> Iterator[Tape]:
        self.tape, self.twins, self.refusal = Tape(), {}, None
        self._sizes.asker, self._sizes.domain.locate = self._asker, self.locator.here
        with ExitStack() as stack:
            stack.enter_context(self.draws.counting())
            stack.enter_context(self._autocasts.following())
            stack.enter_context(self._sizes.faking())
            stack.enter_context(enable_python_dispatcher())
            stack.enter_context(_PreDispatch(self._dispatch))
            yield self.tape

    @contextmanager
    def aside(self) -> Iterator[None]:
        """For Berth's own work on fake tensors, which goes on no tape."""
        before, self._is_muted = self._is_muted, True
        try:
            with self.unwatched(), torch._C.DisableTorchFunction():
                yield
        finally:
            self._is_muted = before

    @contextmanager
    def in_earnest(self) -> Iterator[None]:
        """For work on real tensors."""
        with self.aside(), unset_fake_temporarily():
            yield

    def refuse(self, cause: str, location: Location | None = None, *, edit: str = "") -> NoReturn:
        error = (location or self.locator.here()).error(cause, edit=edit)
        self.refusal = self.refusal or error
        raise error

    def make_input(self, spec: TensorSpec, requires_grad: bool) -> tuple[Source, Tensor]:
        with self.aside():
            tensor = spec.empty(self._sizes.shape_of(spec)).requires_grad_(requires_grad)
            source = Source(self.define(tensor), Location(f"input {spec.name}"), None, spec.name)
        self.tape.events.append(source)
        self._positions[source.result.handle] = len(self.tape.events)
        return source, tensor

    def twin_of(self, tensor: Tensor) -> Tensor:
        """`tensor` itself if it is fake."""
        if isinstance(tensor, FakeTensor):
            return tensor
        if id(tensor) not in self.twins:
            location = self.locator.here(in_forward=True)
            with self.aside(), torch.inference_mode(False):
                self._require_plain(tensor)
                device = self._device if self.may_be_elsewhere(tensor) else tensor.device
                twin = torch.empty_strided(
                    tensor.shape, tensor.stride(), dtype=tensor.dtype, device=device
                ).requires_grad_(tensor.requires_grad)
                source = Source(self.define(twin), location, tensor)
            self.tape.events.append(source)
            self.twins[id(tensor)], self._originals[id(twin)] = (source, twin), tensor
        return self.twins[id(tensor)][1]

    def where_it_counts(self, question: Callable[[Tensor], Any]) -> Any:
        """Answers a question about the device of a tensor that may be elsewhere."""
        with self.aside():
            return question(torch.empty(0, device=self._device))

    def original_of(self, tensor: Tensor) -> Tensor:
        """`tensor` itself if it is no twin."""
        return self._originals.get(id(tensor), tensor)

    def is_state(self, tensor: Tensor) -> bool:
        return not isinstance(self.original_of(tensor), FakeTensor)

    def define(self, tensor: Tensor) -> Result:
        """Describes a fake tensor as it is now, and gives it a handle unless it has one."""
        if id(tensor) not in self._handles:
            handle = Handle(tensor.untyped_storage()._cdata)
            self._handles[id(tensor)] = tensor, handle
            self._by_storage[handle.storage].append(tensor)
        handle = self._handles[id(tensor)][1]
        return Result(handle, tuple(tensor.shape), tensor.stride(), tensor.dtype, _edge_of(tensor))

    def handle_of(self, tensor: Tensor) -> Handle:
        tensor = self.twin_of(tensor)
        if known := self._handles.get(id(tensor)):
            return known[1]
        with self.aside():
            return self._recognize(tensor)

    def position_of(self, tensor: Tensor) -> int:
        """Of the event after the one that gave the tensor its present place in autograd's graph."""
        return self._positions.get(self.handle_of(tensor), len(self.tape.events))

    def renew(self, tensor: Tensor) -> None:
        self._positions[self.handle_of(tensor)] = len(self.tape.events)

    def _require_plain(self, tensor: Tensor) -> None:
        dispatches = type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__
        if dispatches or tensor.layout != torch.strided or tensor.is_quantized or tensor.is_nested:
            kind = type(tensor).__name__ if dispatches else "sparse, nested or quantized tensor"
            self.refuse(f"the model uses a {kind}, and a step takes only plain dense tensors")
        if tensor.grad_fn is not None:
            self.refuse(
                "the model uses a tensor that was computed from parameters before this call",
                edit="compute it in forward, or detach it",
            )

    def _recognize(self, tensor: Tensor) -> Handle:
        """Autograd makes tensors that no op returns, such as those that a Function has saved."""

        def geometry(x: Tensor) -> tuple[Any, ...]:
            return *map(plain, (*x.shape, *x.stride(), x.storage_offset())), x.dtype

        is_fake = not torch._C._functorch.is_functorch_wrapped_tensor(tensor)
        sharers = self._by_storage.get(tensor.untyped_storage()._cdata, ()) if is_fake else ()
        alike = [each for each in sharers if geometry(each) == geometry(tensor)]
        if not alike:
            self.refuse("the model uses a tensor that comes from no op that Berth could follow")
        for each in alike if tensor.grad_fn else ():
            if _edge_of(each) == _edge_of(tensor):
                self._handles[id(tensor)] = tensor, self._handles[id(each)][1]
                return self._handles[id(each)][1]
        handle = self.define(tensor).handle
        self.tape.events.append(Rebind(handle, self.handle_of(alike[0]), self.locator.here()))
        return handle

    def _caller_in_backward(self) -> str | None:
        """Who calls an op: "engine" for autograd's own formulas, or "checkpoint"; else None."""
        for frame in callers(sys._getframe(1)):
            if frame.f_code.co_filename == CHECKPOINT and frame.f_code.co_name == "unpack_hook":
                return "checkpoint"
            if frame.f_code is _ENGINE:
                break
        return "engine" if self.is_in_engine else None

    def _asker(self) -> Asker:
        if self.tape.backward_start and self._caller_in_backward() == "engine":
            return Asker.AUTOGRAD
        if self._is_muted:
            return Asker.OP
        return Asker.MODEL if is_python_asking() else Asker.DEFINITION  # As of indexing.

    def _dispatch(self, op: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._is_muted:
            with no_python_dispatcher():
                return op(*args, **kwargs)
        if torch._C._functorch.peek_interpreter_stack() is not None:
            return self._unbatch(op, args, kwargs)
        return self.dispatch(op, args, kwargs)

    def _unbatch(self, op: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Under `vmap`, tapes the ops that its rules call. Those are seen only below autograd."""

        def record(inner: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            if is_tracked and any(x.requires_grad for x in leaves(Tensor, (args, kwargs))):
                self.refuse(
                    "the model applies vmap or another of torch.func's transforms to a tensor that "
                    "has a gradient",
                    edit="write it with broadcasting",
                )
            return self.perform(inner, args, kwargs)

        is_tracked = torch.is_grad_enabled()
        with self.aside(), no_python_dispatcher(), _BelowAutograd(record):
            return op(*args, **kwargs)

    def perform(self, op: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Runs an op on fake tensors, and tapes it."""
        with self.aside(), no_python_dispatcher(), self._fixing_sizes_on_failure((args, kwargs)):
            caller = self._caller_in_backward() if self.tape.backward_start else None
            if op.namespace in ("prim", "profiler"):
                return op(*args, **kwargs)
            if caller == "engine":
                return self._run_formula(op, args, kwargs)
            if op is _aten.lift_fresh.default and not isinstance(args[0], FakeTensor):
                return self._lift(args[0])
            fakes = map_leaves(Tensor, self.twin_of, (args, kwargs))
            results = self._record(op, *fakes, is_recomputed=caller == "checkpoint")
            return map_leaves(Tensor, self.original_of, results)

    @contextmanager
    def _fixing_sizes_on_failure(self, arguments: Any) -> Iterator[None]:
        """Some kernels take no symbols. Any other error then comes again, with numbers in it."""
        try:
            yield
        except RuntimeError as error:
            if not isinstance(error, GuardOnDataDependentSymNode):
                shapes = [x.shape for x in leaves(Tensor, arguments)]
                self._sizes.give_up_on(leaves(SYMBOLIC, (arguments, shapes)))
            raise

    def _run_formula(self, op: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Layers repeat, and where Python sees no gradient, one tensor serves for all like it."""
        if self.has_python_in_backward or op._schema.is_mutable:
            return op(*args, **kwargs)
        key = op, _outline((args, tuple(kwargs.items())))
        if key not in self._formulas:
            self._formulas[key] = op(*args, **kwargs)
        return self._formulas[key]

    def _lift(self, literal: Tensor) -> Tensor:
        with unset_fake_temporarily():
            values = literal.clone()
        tensor: Tensor = _aten.lift_fresh.default(literal)
        location = self.locator.here(in_forward=True)
        self.tape.events.append(Source(self.define(tensor), location, values, is_literal=True))
        return tensor

    def _record(
        self, op: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any], *, is_recomputed: bool
    ) -> Any:
        self.has_saved_tensors_hooks |= saved_tensors_hooks() is not None
        operands = leaves(Tensor, (args, kwargs))
        arguments = map_leaves(Tensor, self.handle_of, (args, kwargs))
        edges = {self.handle_of(x): edge for x in operands if (edge := _edge_of(x))}
        grad_enabled = torch.is_grad_enabled() and not torch.is_inference_mode_enabled()
        stop = None
        # In C++, these and their derivatives take no symbols.
        is_resizing = "upsample" in op.name() and bool(self._sizes.domain.ranges)
        try:
            with enable_python_dispatcher() if is_resizing else nullcontext():
                results = op(*args, **kwargs)
        except _StopRecomputationError as error:
            # Checkpointing stops when an op saves its last tensor. These have updated by then.
            if "_norm" not in op.name():
                raise
            with torch.no_grad():
                results, stop = op(*args, **kwargs), error

        tensors = leaves(Tensor, results)
        location = self.locator.here(in_forward=True)
        device_type = (tensors or operands or [torch.empty(0)])[0].device.type
        event = Op(
            op,
            args=arguments[0],
            kwargs=arguments[1],
            results=map_leaves(Tensor, self.define, results),
            location=location,
            grad_enabled=grad_enabled,
            autocast=self._autocasts.is_on(device_type),
            device_type=device_type,
            edges=edges,
            is_recomputed=is_recomputed,
        )
        if tensors and is_draw(op, args, kwargs):
            place = self.locator.here()
            event.draw = self._refusing(self.draws.note, op, arguments, tensors[0], place)
        self.tape.events.append(event)
        for tensor in tensors:
            is_written = op._schema.is_mutable and grad_enabled
            if is_written or not any(tensor is each for each in operands):
                self.renew(tensor)
            if is_written and tensor._base is not None and id(tensor._base) in self._handles:
                self.renew(tensor._base)
        if stop:
            raise stop
        return results

    def _refusing(self, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return function(*arguments)
        except BerthError as error:
            self.refusal = self.refusal or error
            raise


def saved_tensors_hooks() -> tuple[Callable[..., Any], Callable[..., Any]] | None:
    hooks: Any = torch._C._autograd._top_saved_tensors_default_hooks(False)
    return hooks  # type: ignore[no-any-return]


def _outline(value: Any) -> Hashable:
    if isinstance(value, Tensor):
        return _outline((value.shape, value.stride())), value.dtype, value.device
    return tuple(map(_outline, value)) if isinstance(value, list | tuple) else plain(value)


def _edge_of(tensor: Tensor) -> Edge | None:
    if not tensor.requires_grad or tensor.is_inference():
        return None
    if tensor.grad_fn is not None:
        return tensor.grad_fn, tensor.output_nr
    # A view that was made under no_grad claims to require a gradient, but passes none on.
    if tensor._is_view() and tensor._base.requires_grad:  # type: ignore[union-attr]
        return None
    return id(tensor), 0
