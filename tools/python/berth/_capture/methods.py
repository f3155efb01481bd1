"""What Python does with tensors other than to call ops: their flags, `.data`, hooks and values."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack

from .derivatives import Derivatives
from .numbers import Number
from .operands import Operands
from .recorder import Recorder
from .substitutes import Substitutes
from .tape import Rebind
from .values import Values

_GET_DATA, _SET_DATA = Tensor.data.__get__, Tensor.data.__set__  # type: ignore[attr-defined]
_GRAD = Tensor.grad.__get__, Tensor.grad.__set__  # type: ignore[union-attr]
_SET_REQUIRES_GRAD = Tensor.requires_grad_, Tensor.requires_grad.__set__  # type: ignore[attr-defined]
_GET_DEVICE = [getattr(Tensor, x).__get__ for x in ("device", "is_meta", "is_cpu", "is_cuda")]
_AUTOGRAD = torch.autograd.backward, torch.autograd.grad, Tensor.backward
_PLAIN_TYPES = {Tensor, FakeTensor, torch.nn.Parameter}
_READING_ALL = Tensor.tolist, Tensor.numpy, Tensor.__array__
PEEKS = {
    *(Tensor.item, Tensor.tolist, Tensor.numpy, Tensor.__array__, Tensor.__bool__),
    *(Tensor.__int__, Tensor.__float__, Tensor.__index__, Tensor.__format__, Tensor.__repr__),
}


class Methods(TorchFunctionMode):
    def __init__(
        self, recorder: Recorder, derivatives: Derivatives, operands: Operands, values: Values
    ) -> None:
        super().__init__()
        self._recorder = recorder
        self._derivatives = derivatives
        self._operands = operands
        self._values = values
        self._substitutes = Substitutes()
        self._flags: dict[int, tuple[Tensor, bool, Any]] = {}
        derivatives.intercepting_calls = self._entered

    def _entered(self) -> Any:
        """PyTorch leaves a mode while it handles a call, which may run more of the model."""
        return nullcontext() if self in _get_current_function_mode_stack() else self

    @contextmanager
    def keeping_flags(self) -> Iterator[None]:
        """Forward may turn a real tensor's `requires_grad` off and on, but not change it."""
        try:
            yield
        finally:
            changed = [each for each in self._flags.values() if each[0].requires_grad != each[1]]
            for tensor, before, _ in changed:
                tensor.requires_grad_(before)
        for _, _, location in changed:
            self._recorder.refuse(
                "forward changes requires_grad of a parameter for good",
                location,
                edit="do that before compiling",
            )

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if self._operands.are_in(args, kwargs):
            run = partial(self._call, [each for each in types if each is not Number])
            return self._operands.call(run, func, args, kwargs)
        return self._call(types, func, args, kwargs)

    def _call(self, types: Any, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        recorder = self._recorder
        if func in _AUTOGRAD or not _PLAIN_TYPES.issuperset(types):
            return func(*args, **kwargs)  # These may run more of the model.
        with recorder.unwatched():
            if args and isinstance(args[0], Tensor):
                result = self._call_method(func, args[0], args[1:], kwargs)
                if result is not NotImplemented:
                    return result
            if not recorder.is_in_engine and getattr(func, "__name__", "") != "__get__":
                self._derivatives.check_saved_tensors_hooks((tuple(args), kwargs))
            result = self._substitutes.call(func, args, kwargs)
            if kwargs.get("requires_grad") and isinstance(result, FakeTensor):
                self._derivatives.note_leaf(result)
            return result

    def _call_method(
        self, func: Any, tensor: Tensor, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        recorder = self._recorder
        is_state = recorder.is_state(tensor)
        if func == _GET_DATA:
            # This shares the version, so backward objects if a write spoils what it saved.
            return tensor.detach()
        if recorder.may_be_elsewhere(tensor) and func in _GET_DEVICE:
            return recorder.where_it_counts(func)
        if func == _SET_DATA:
            return self._set_data(recorder.twin_of(tensor), args[0])
        if func in _SET_REQUIRES_GRAD:
            return self._set_requires_grad(tensor, bool([*args, *kwargs.values(), True][0]))
        if func is Tensor.register_hook:
            return self._derivatives.register_hook(tensor, *args, **kwargs)
        if func is Tensor.register_post_accumulate_grad_hook or (is_state and func in _GRAD):
            recorder.refuse("the model uses a parameter's .grad, which a step does not show it")
        if func is Tensor.__deepcopy__:
            return tensor.detach().clone()
        if func is torch._assert:
            return self._values.check(tensor, *map(str, [*args, *kwargs.values()]))
        if not is_state and func in _READING_ALL:
            values = self._values.read(tensor)
            with recorder.in_earnest():
                result = func(values, *args, **kwargs)
            if isinstance(result, np.ndarray):
                result.setflags(write=False)  # A write would not reach the tensor.
            return result
        if is_state and func in PEEKS:
            if func is not Tensor.__repr__:
                recorder.twin_of(tensor)
                recorder.tape.peeked.append((tensor, recorder.locator.here()))
            with recorder.in_earnest():
                return func(tensor, *args, **kwargs)
        return NotImplemented

    def _set_data(self, tensor: Tensor, data: Tensor) -> None:
        recorder = self._recorder
        if tensor.requires_grad or (tensor.shape, tensor.dtype) != (data.shape, data.dtype):
            recorder.refuse(
                "the model sets .data of a tensor that has a gradient, or to another shape or type",
                edit="keep such state in a buffer",
            )
        source = recorder.handle_of(data)
        recorder.tape.events.append(
            Rebind(recorder.handle_of(tensor), source, recorder.locator.here())
        )
        torch.autograd.graph.increment_version(tensor)

    def _set_requires_grad(self, tensor: Tensor, wanted: bool) -> Tensor:
        recorder = self._recorder
        if recorder.is_state(tensor):
            before = self._flags.get(id(tensor), (tensor, tensor.requires_grad))[1]
            self._flags[id(tensor)] = tensor, before, recorder.locator.here()
            recorder.twin_of(tensor).requires_grad_(wanted)
        elif wanted and not tensor.requires_grad:
            self._derivatives.note_leaf(tensor)
        return tensor.requires_grad_(wanted)
