"""Calls of PyTorch whose arguments hold stand-ins for numbers."""

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor

from .._inputs import TensorSpec
from .numbers import Number, Numbers
from .recorder import Recorder
from .tape import leaves, map_leaves

# A tensor without axes can take the place of a number in these, and in their in-place forms.
# Not in a power, which is quicker and more exact with a constant.
_COMPARING = {"eq", "ne", "lt", "le", "gt", "ge"}
_ARITHMETIC = {
    prefix + name
    for name in ("add", "sub", "mul", "div", "truediv", "true_divide")
    for prefix in ("", "r", "i")
} | {"where", "masked_fill", "fill"}
_FILLING = {"tensor", "as_tensor", "scalar_tensor", "new_tensor", "full", "full_like", "new_full"}
_KEYWORDS = {"other", "value", "fill_value"}

Call = Callable[[Any, Sequence[Any], dict[str, Any]], Any]


def dtype_for(number: object) -> torch.dtype:
    return torch.float64 if isinstance(number, float) else torch.int64


class Operands:
    """For one run."""

    def __init__(self, numbers: Numbers, recorder: Recorder, device: torch.device) -> None:
        self._numbers, self._recorder, self._device = numbers, recorder, device
        self._inputs: dict[str, Tensor] = {}
        self._has_stand_ins = bool(numbers.stand_ins())

    def are_in(self, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
        return self._has_stand_ins and bool(leaves(Number, (tuple(args), kwargs)))

    def call(self, run: Call, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        name = getattr(func, "__name__", "").strip("_")
        may_vary = name in _COMPARING | _ARITHMETIC | _FILLING and not kwargs.get("requires_grad")

        def settled(argument: Any, is_operand: bool) -> Any:
            if may_vary and is_operand and type(argument) is Number:
                self._numbers.operands[argument._formula.text] = argument._formula
                return argument
            return map_leaves(Number, Number._fix, argument)

        given = (
            [settled(x, True) for x in args],
            {k: settled(x, k in _KEYWORDS) for k, x in kwargs.items()},
        )
        args, kwargs = map_leaves(Number, attrgetter("_value"), given)
        operands = leaves(Number, given)
        if not (operands and self._numbers.as_inputs):
            return run(func, args, kwargs)
        if name in _FILLING:
            return run(func, args, kwargs).fill_(self._input_for(operands[0]))

        tensors = leaves(Tensor, given)
        other = next((x for x in tensors if x.dtype != torch.bool), tensors[0])

        def converted(number: Number) -> Tensor:
            dtype = torch.result_type(other, number._value)
            if name not in _COMPARING:  # Eager does not narrow the number first.
                widest = torch.float32 if dtype.is_floating_point else torch.int64
                dtype = torch.promote_types(dtype, widest)
            return self._input_for(number).to(dtype)

        result = run(func, *map_leaves(Number, converted, given))
        if any(result is x for x in tensors):
            return result
        with self._recorder.aside(), torch.no_grad():
            dtype = func(*args, **kwargs).dtype
        return result.to(dtype)

    def _input_for(self, number: Number) -> Tensor:
        name = number._formula.text
        if name not in self._inputs:
            spec = TensorSpec(name, (), dtype_for(number._value), self._device)
            with torch.inference_mode(False):
                _, self._inputs[name] = self._recorder.make_input(spec, requires_grad=False)
        return self._inputs[name]
