"""Layers whose weight is held as codes and scales, and is expanded each time that it is read."""

from collections.abc import Callable, Collection, Sequence
from functools import cache
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from . import _codes
from ._errors import BerthError

CANNOT_CHANGE = "a quantized weight cannot be changed; call berth.dequantize(model) first"
_WRITING = {"__set__", "__setitem__"} | {
    f"__i{name}__" for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
}


class _Expanded(Tensor):
    """A weight, or a view of one, that is only a copy. It refuses writes, which would be lost."""

    @classmethod
    def __torch_function__(
        cls, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        name = getattr(func, "__name__", "")
        written = [kwargs.get("out")]
        if name in _WRITING or (name.endswith("_") and not name.endswith("__")):
            written.append(args[0] if args else kwargs.get("tensor"))
        if any(isinstance(each, cls) for each in tree_leaves(written)):
            raise BerthError(CANNOT_CHANGE)

        with torch._C.DisableTorchFunctionSubclass():
            copies = [x.untyped_storage() for x in tree_leaves(args) if isinstance(x, cls)]

            def guarded(result: Tensor) -> Tensor:
                is_view = result.layout == torch.strided and result.untyped_storage() in copies
                return result.as_subclass(cls) if is_view else result

            return tree_map_only(Tensor, guarded, func(*args, **kwargs))


def read_only(weight: Tensor) -> Tensor:
    return weight if torch.compiler.is_compiling() else weight.as_subclass(_Expanded)


def sparing(scales: Collection[Tensor], fn: Callable[[Tensor], Tensor]) -> Callable[..., Tensor]:
    """`fn`, which may move the scales, and yet leaves them in float32."""

    def apply(x: Tensor) -> Tensor:
        is_scales = any(x is each for each in scales)
        return fn(x.view(torch.int32)).view(torch.float32) if is_scales else fn(x)

    return apply


def is_transposed(layer: nn.Module) -> bool:
    """Whether it is Hugging Face's Conv1D, whose weight is [inputs, outputs]."""
    return any(
        each.__name__ == "Conv1D" and each.__module__.startswith("transformers.")
        for each in type(layer).__mro__
    )


def require_finite(name: str, weight: Tensor) -> None:
    if not weight.is_meta and not torch.stack(weight.detach().aminmax()).float().isfinite().all():
        raise BerthError(f"cannot quantize '{name}': it has elements that are not finite")


class Quantized(nn.Module):
    """Goes in front of a layer's own class, whose `forward` then finds this `weight`."""

    _plain_class: ClassVar[type[nn.Module]]
    weight_codes: nn.Parameter
    weight_scales: nn.Parameter
    _weight_dtype: torch.dtype
    _weight_columns: int
    _tied_layers: list[nn.Module]

    @staticmethod
    def _encode_weight(layers: list[nn.Module], format: _codes.Format) -> None:
        """The layers have one weight."""
        weight = layers[0].get_parameter("weight")
        matrix = weight.t() if is_transposed(layers[0]) else weight
        codes, scales = (
            nn.Parameter(x, requires_grad=False) for x in _codes.encode(matrix, format)
        )
        for layer in layers:
            del layer.weight
            plain: type = type(layer)
            layer.__class__ = class_with(Quantized, plain)
            assert isinstance(layer, Quantized)
            layer._weight_dtype, layer._weight_columns = matrix.dtype, matrix.shape[1]
            layer._tied_layers = [other for other in layers if other is not layer]
            layer.weight_codes, layer.weight_scales = codes, scales

    def _restore_weight(self, weight: nn.Parameter) -> None:
        del self.weight_codes, self.weight_scales
        del self._weight_dtype, self._weight_columns, self._tied_layers
        self.__class__ = self._plain_class  # type: ignore[assignment]
        # A layer lists its weight first.
        others = dict(self._parameters)
        self._parameters.clear()
        self._parameters.update({"weight": weight, **others})

    def _decode_weight(self) -> Tensor:
        matrix = _codes.decode(self.weight_codes, self.weight_scales, self._weight_columns)
        matrix = matrix.to(self._weight_dtype)
        return matrix.t() if is_transposed(self) else matrix

    @property
    def weight(self) -> Tensor:
        return read_only(self._decode_weight())

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "weight":
            raise BerthError(CANNOT_CHANGE)
        super().__setattr__(name, value)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _blank, (self._plain_class,), self.__getstate__()  # type: ignore[no-untyped-call]

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """`to(dtype)` changes what the weight expands to, and leaves the scales in float32."""
        scales = self.weight_scales
        self._weight_dtype = fn(scales.new_empty(0, dtype=self._weight_dtype)).dtype
        super()._apply(sparing([scales], fn), recurse)  # type: ignore[no-untyped-call]
        self._tie_again()
        return self

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        """An ordinary weight is quantized as it loads."""
        name = f"{prefix}weight"
        if name in state_dict:
            weight = state_dict.pop(name)
            shape = [len(self.weight_codes), self._weight_columns]
            shape = shape[::-1] if is_transposed(self) else shape
            if list(weight.shape) != shape:
                raise BerthError(f"'{name}' must have the shape {shape}, not {list(weight.shape)}")
            require_finite(name, weight)
            state_dict[f"{name}_codes"], state_dict[f"{name}_scales"] = _codes.encode(
                weight.t() if is_transposed(self) else weight,
                _codes.format_of(self.weight_codes, self.weight_scales),
            )
        super()._load_from_state_dict(state_dict, prefix, *rest)
        self._tie_again()

    def _tie_again(self) -> None:
        """Leaving `meta` makes new parameters, and a model's own way to tie them needs `weight`."""
        for other in self._tied_layers:
            if isinstance(other, Quantized):
                other.weight_codes, other.weight_scales = self.weight_codes, self.weight_scales


@cache
def class_with(front: type, plain: type) -> type[nn.Module]:
    members = {"_plain_class": plain, "__module__": __name__}
    return type(f"Quantized{plain.__name__}", (front, plain), members)


def _blank(plain: type, front: type = Quantized) -> nn.Module:
    """Pickled models refer to this by its name."""
    return object.__new__(class_with(front, plain))
