"""Mixtures of experts whose stacked weights are held as codes and scales."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from . import _codes
from ._errors import BerthError
from ._quantized import CANNOT_CHANGE, _blank, class_with, read_only, require_finite, sparing


def is_stack_of_experts(module: nn.Module, weight: Tensor) -> bool:
    """As transformers holds them: a matrix for each of the module's `num_experts`."""
    return weight.ndim == 3 and getattr(module, "num_experts", None) == len(weight)


class QuantizedExperts(nn.Module):
    """Goes in front of a module's own class. The matrices of a stack follow each other as rows."""

    _plain_class: ClassVar[type[nn.Module]]
    _stacks: dict[str, tuple[torch.Size, torch.dtype]]

    @staticmethod
    def _encode_stack(module: nn.Module, key: str, format: _codes.Format) -> None:
        stack = module.get_parameter(key)
        parts = _codes.encode(stack.flatten(0, 1), format)
        delattr(module, key)
        if not isinstance(module, QuantizedExperts):
            plain: type = type(module)
            module.__class__ = class_with(QuantizedExperts, plain)
            vars(module)["_stacks"] = {}
        vars(module)["_stacks"][key] = stack.shape, stack.dtype
        for name, part in zip(_parts_of(key), parts, strict=True):
            module.register_parameter(name, nn.Parameter(part, requires_grad=False))

    def _restore_stacks(self) -> None:
        stacks = {key: self._decode_stack(key).contiguous() for key in self._stacks}
        del self._stacks
        self.__class__ = self._plain_class  # type: ignore[assignment]
        for key, stack in stacks.items():
            for name in _parts_of(key):
                delattr(self, name)
            self.register_parameter(key, nn.Parameter(stack, requires_grad=False))

    def _decode_stack(self, key: str) -> Tensor:
        shape, dtype = self._stacks[key]
        codes, scales = map(self.get_parameter, _parts_of(key))
        return _codes.decode(codes, scales, shape[2]).to(dtype).view(shape)

    def __getattr__(self, name: str) -> Any:
        if name in vars(self).get("_stacks", ()):
            return read_only(self._decode_stack(name))
        return super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self).get("_stacks", ()):
            raise BerthError(CANNOT_CHANGE)
        super().__setattr__(name, value)

    def __reduce_ex__(self, protocol: Any) -> Any:
        classes = self._plain_class, QuantizedExperts
        return _blank, classes, self.__getstate__()  # type: ignore[no-untyped-call]

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        scales = {key: self.get_parameter(f"{key}_scales") for key in self._stacks}
        for key, (shape, dtype) in self._stacks.items():
            self._stacks[key] = shape, fn(scales[key].new_empty(0, dtype=dtype)).dtype
        super()._apply(sparing(scales.values(), fn), recurse)  # type: ignore[no-untyped-call]
        return self

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        """An ordinary stack is quantized as it loads."""
        for key, (shape, _) in self._stacks.items():
            if (stack := state_dict.pop(name := prefix + key, None)) is None:
                continue
            if stack.shape != shape:
                raise BerthError(
                    f"'{name}' must have the shape {list(shape)}, not {list(stack.shape)}"
                )
            require_finite(name, stack)
            format = _codes.format_of(*map(self.get_parameter, _parts_of(key)))
            parts = _codes.encode(stack.flatten(0, 1), format)
            state_dict.update(zip(_parts_of(name), parts, strict=True))
        super()._load_from_state_dict(state_dict, prefix, *rest)


def _parts_of(name: str) -> tuple[str, str]:
    return f"{name}_codes", f"{name}_scales"
