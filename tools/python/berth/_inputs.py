"""The arguments that a model was compiled for."""

from collections.abc import Hashable, Mapping, Sequence
from copy import copy
from dataclasses import astuple, dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten_with_path, tree_unflatten

from ._errors import BerthError
from ._spelling import suggestion

_CUDA_ALIGNMENT = 16

Inputs = Sequence[Any] | Mapping[str, Any]


@dataclass(frozen=True)
class TensorSpec:
    name: str
    shape: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device
    axis_names: tuple[str | None, ...] | None = None
    """See `with_axis_names`."""

    @classmethod
    def of(cls, name: str, tensor: Tensor) -> Self:
        axis_names = getattr(tensor, "_berth_axis_names", None)
        return cls(name, tuple(tensor.shape), tensor.dtype, tensor.device, axis_names)

    def empty(self, shape: Sequence[int]) -> Tensor:
        return torch.empty(shape, dtype=self.dtype, device=self.device)

    def check(self, tensor: object, kind: str, *, or_smaller: bool = False) -> Tensor:
        """Returns `tensor` if it is of this shape, type and device."""
        if isinstance(tensor, Tensor) and tensor.layout == torch.strided:
            if (tensor.dtype, tensor.device) == (self.dtype, self.device):
                if tensor.shape == self.shape:
                    return tensor
                if or_smaller and tensor.ndim == len(self.shape):
                    return self._check_bounds(tensor)
            got = _describe(tensor.shape, tensor.dtype, tensor.device)
        else:
            got = f"a {tensor.layout} tensor" if isinstance(tensor, Tensor) else repr(tensor)
        wanted = _describe(self.shape, self.dtype, self.device)
        resized = isinstance(tensor, Tensor) and tensor.shape != self.shape
        advice = "; to plan for several sizes, compile with dynamic=True or shapes="
        raise BerthError(
            f"{kind} '{self.name}' is {got}, but the step was compiled for {wanted}"
            + (advice if kind == "input" and resized and not or_smaller else "")
        )

    def _check_bounds(self, tensor: Tensor) -> Tensor:
        for axis, (size, bound) in enumerate(zip(tensor.shape, self.shape, strict=True)):
            if size > bound:
                raise BerthError(
                    f"input '{self.name}' has the size {size} along axis {axis}, but the step was "
                    f"compiled for at most {bound}; compile it for the largest input"
                )
            if size == 0 < bound:
                raise BerthError(f"input '{self.name}' is empty along axis {axis}")
        return tensor


def with_axis_names(example: Tensor, names: Sequence[str | None]) -> Tensor:
    """Lets only its named axes vary. Axes of one name are one size, which the IR calls so."""
    vars(example)["_berth_axis_names"] = tuple(names)
    return example


def without_values(example: Tensor) -> Tensor:
    """For one that only has the right shape and type."""
    vars(example)["_berth_is_blank"] = True
    return example


class Examples:
    """The values of an example's tensors. Only those that a trace has looked at are kept."""

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        self._lent = {
            name: x
            for name, x in tensors.items()
            if not (x.is_meta or hasattr(x, "_berth_is_blank"))
        }
        self._kept: dict[str, Tensor] = {}

    def has(self, name: str) -> bool:
        return name in self._kept or name in self._lent

    def __getitem__(self, name: str) -> Tensor:
        if name not in self._kept:
            self._kept[name] = self._lent[name].detach().clone()
        return self._kept[name]

    def cropped(self, specs: Sequence[TensorSpec]) -> "Examples":
        shapes = {spec.name: tuple(map(slice, spec.shape)) for spec in specs}
        return Examples({name: x[shapes[name]] for name, x in self.tensors().items()})

    def tensors(self) -> dict[str, Tensor]:
        return self._lent | self._kept

    def release(self) -> None:
        """The caller may change or free the others."""
        self._lent = {}


def is_aligned(tensor: Tensor) -> bool:
    """One that is mapped from a file may not be, and kernels cannot read it then."""
    return tensor.data_ptr() % (_CUDA_ALIGNMENT if tensor.is_cuda else tensor.element_size()) == 0


def readable(tensor: Tensor) -> Tensor:
    """`tensor` if kernels can read it where it lies, or else a copy."""
    tensor = tensor.resolve_neg().contiguous()
    return tensor if is_aligned(tensor) else tensor.clone()


def _describe(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> str:
    return f"{str(dtype).removeprefix('torch.')}{list(shape)} on {device}"


def split_inputs(inputs: Inputs) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if isinstance(inputs, Mapping):
        return (), dict(inputs)
    if isinstance(inputs, tuple | list):
        return tuple(inputs), {}
    raise BerthError(
        "inputs must be a tuple of arguments or a dict of keyword arguments, "
        f"not a {type(inputs).__name__}"
    )


class Signature:
    """Arguments are named by keyword or as `input0`, `input1`; nested ones as `input0.mask`."""

    def __init__(self, inputs: Inputs, *, gradients: bool = False, dynamic: bool = False) -> None:
        self.dynamic = dynamic
        """Whether a call's tensors may be smaller than the examples."""
        leaves, self._structure = _flatten(*split_inputs(inputs))
        self._names = list(leaves)
        self._constants = {name: x for name, x in leaves.items() if not isinstance(x, Tensor)}
        self.tensors = [
            TensorSpec.of(name, x) for name, x in leaves.items() if isinstance(x, Tensor)
        ]
        for name, constant in self._constants.items():
            if not isinstance(constant, bool | int | float | str | torch.dtype | None):
                raise BerthError(
                    f"input '{name}' has the type {type(constant).__name__}; inputs can be "
                    "tensors, numbers, strings and None, and tuples, lists and dicts of those"
                )
        self.numbers = {name: x for name, x in self._constants.items() if _is_number(x)}
        self._gradients = gradients
        self.wrt = {s.name for s in self.tensors if gradients and leaves[s.name].requires_grad}
        """The inputs that get a gradient: with `gradients`, those whose examples require one."""
        self.examples = Examples(self.bind(*split_inputs(inputs))[0])
        self.repeats: list[Self] = []
        """Later examples that differ from it only in the values of their tensors."""
        self.key = key_of(*split_inputs(inputs), dynamic=dynamic)

    @property
    def text(self) -> str:
        texts = {name: repr(x) for name, x in self._constants.items()}
        texts |= {x.name: _describe(x.shape, x.dtype, x.device) for x in self.tensors}
        return ", ".join(f"{name}: {texts[name]}" for name in self._names)

    def resized(self, sizes: Mapping[Any, int]) -> Self:
        """`sizes` has some axes, each as the name of its input and its number."""
        other = copy(self)
        other.tensors = [
            replace(x, shape=tuple(sizes.get((x.name, n), size) for n, size in enumerate(x.shape)))
            for x in self.tensors
        ]
        other.examples, other.repeats = self.examples.cropped(other.tensors), []
        return other

    def arguments(
        self, tensors: Sequence[Tensor], numbers: Mapping[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The model's arguments, with these in the places of the examples."""
        leaves = self._constants | {s.name: x for s, x in zip(self.tensors, tensors, strict=True)}
        leaves |= numbers
        args, kwargs = tree_unflatten([leaves[name] for name in self._names], self._structure)
        return args, kwargs

    def bind(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """Checks the arguments of a call, and returns its tensors and its numbers by name."""
        leaves, _ = _flatten(args, kwargs)
        if leaves.keys() != set(self._names):
            missing = [name for name in self._names if name not in leaves]
            hints = (suggestion(name, missing) for name in leaves if name not in self._names)
            raise BerthError(
                f"the step was compiled for the inputs {self._names}, but got {list(leaves)}"
                + next(filter(None, hints), "")
            )
        for name, constant in self._constants.items():
            is_alike = type(leaves[name]) is type(constant)
            if not (is_alike and (name in self.numbers or leaves[name] == constant)):
                raise BerthError(
                    f"input '{name}' is {leaves[name]!r}, but the step was compiled for "
                    f"{constant!r}; only tensors, and numbers of one type, can differ between calls"
                )
        tensors = {
            spec.name: spec.check(leaves[spec.name], "input", or_smaller=self.dynamic)
            for spec in self.tensors
        }
        for name, tensor in tensors.items():
            if not tensor.requires_grad or name in self.wrt:
                continue
            if not self._gradients:
                raise BerthError(
                    f"input '{name}' requires a gradient, but a step gives gradients only to the "
                    "model's parameters; detach it, or use berth.function"
                )
            if torch.is_grad_enabled():
                raise BerthError(
                    f"input '{name}' requires a gradient, but its example did not; detach it, or "
                    "compile for an example that does"
                )
        return tensors, {name: leaves[name] for name in self.numbers}


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def key_of(args: tuple[Any, ...], kwargs: dict[str, Any], *, dynamic: bool) -> Hashable:
    """Equal for calls that one trace serves, unless numbers or sizes that vary steer it."""

    def outline(x: Any) -> object:
        if isinstance(x, Tensor):
            return x.ndim if dynamic else x.shape, x.dtype, x.device
        return type(x), None if _is_number(x) else repr(x)

    return frozenset((name, outline(x)) for name, x in _flatten(args, kwargs)[0].items())


def describe_inputs(args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
    return ", ".join(
        f"{name}: {_describe(x.shape, x.dtype, x.device) if isinstance(x, Tensor) else repr(x)}"
        for name, x in _flatten(args, kwargs)[0].items()
    )


def _flatten(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[dict[str, Any], Any]:
    leaves, structure = tree_flatten_with_path((args, kwargs))
    named = {}
    for (_, *path), leaf in leaves:
        first, *rest = (astuple(key)[0] for key in path)  # type: ignore[call-overload]
        name = ".".join(map(str, [f"input{first}" if isinstance(first, int) else first, *rest]))
        if name in named:
            raise BerthError(f"two inputs are both named '{name}'")
        named[name] = leaf
    return named, structure
