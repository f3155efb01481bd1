"""Runs ATen ops on meta tensors, and builds the graph value that each tensor stands for.

An op is lowered by our table if it is there. Otherwise a decomposition of it runs, and its
ops come back here.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from .._capture.frames import Location
from .._capture.sizes import SYMBOLIC, Asker, Environment, plain
from .._sizes.symbolic import Size, equate, most, size_from
from . import complex_numbers, decompositions, lowerings, ops, precision  # noqa: F401  (for their ops)
from .aliasing import Alias, Storage
from .ir import Shape, UnsupportedError, Value
from .registry import DECOMPOSITIONS, LOWERINGS, Call

_META = torch.device("meta")


def meta_like(tensor: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    dtype = dtype or tensor.dtype
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=dtype, device=_META)


def tensors_in(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def is_assertion(op: object) -> bool:
    return str(op).startswith(("aten._assert", "aten.sym_constrain"))


class Tracer(TorchDispatchMode):
    """Must be used in inference mode, where composite ops reach a dispatch mode whole."""

    def __init__(self, sizes: Environment) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._sizes = sizes
        self._asker = Asker.OP
        self.location = Location()
        self.exact = False
        """Whether the model has turned autocast off, which keeps products in their own type."""
        self._aliases: dict[int, tuple[Tensor, Alias]] = {}  # Holding a tensor keeps its id taken.
        self._known_sizes: dict[Any, Size] = {}
        self._known_for: dict[Any, Any] = {}
        self._decomposing: list[tuple[OpOverload, list[Any]]] = []

    @contextmanager
    def lowering(self) -> Iterator[None]:
        sizes = self._sizes
        sizes.asker, sizes.domain.locate = lambda: self._asker, lambda: self.location
        with ExitStack() as stack:
            # A mode, such as a default device, would send `decompose` back to the op itself.
            stack.enter_context(torch._C.DisableTorchFunction())
            stack.enter_context(sizes.domain.staying())
            if sizes.var_to_range:  # Only fake tensors take symbols, and they are slower.
                stack.enter_context(sizes.faking())
            yield

    def shape(self, sizes: Sequence[Any]) -> Shape:
        """From PyTorch's sizes."""
        return tuple(x if type(x) is int else self._size(x) for x in sizes)

    def _size(self, size: Any) -> Size:
        domain = self._sizes.domain
        if self._known_for != domain.ranges:
            self._known_for, self._known_sizes = dict(domain.ranges), {}
        if (formula := plain(size)) not in self._known_sizes:
            found = size_from(domain.polynomial(self._formula(size)), domain)
            self._known_sizes[formula] = most(found, 0)
        return self._known_sizes[formula]

    def _formula(self, number: Any) -> Any:
        if self._sizes.unknown_in(plain(number)):
            raise UnsupportedError("with a size that is data")
        return self._sizes.in_domain(plain(number))

    def _argument(self, argument: Any) -> Any:
        """As a lowering takes it."""
        if isinstance(argument, Tensor):
            return self.value(argument)
        if isinstance(argument, torch.SymBool):
            return self._sizes.domain.decide(self._formula(argument))
        return size_from(self._formula(argument), self._sizes.domain)

    def _have_one_shape(self, x: Tensor | Value, y: Tensor) -> bool:
        first = x.shape if isinstance(x, Value) else self.shape(x.shape)
        return len(first) == y.ndim and all(map(equate, first, self.shape(y.shape)))

    @contextmanager
    def _asking_as(self, asker: Asker) -> Iterator[None]:
        before, self._asker = self._asker, asker
        try:
            yield
        finally:
            self._asker = before

    def define(self, like: Tensor, storage: Storage) -> Tensor:
        """A new meta tensor that stands for all of `storage`."""
        return self._bind(meta_like(like), Alias(storage))

    def value(self, tensor: Tensor) -> Value:
        value = self.alias(tensor).read()
        value.locate(self.location)
        return value

    def run(self, op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any], example: Any) -> Any:
        """Runs one op of the tape, for which PyTorch got the results `example`."""
        args, kwargs = tree_map_only(torch.device, lambda _: _META, (args, kwargs))
        results = self._dispatch(op, args, kwargs, example)
        given = {self.alias(tensor).storage for tensor in tensors_in((args, kwargs))}

        # Later views were traced against the example's strides, which a decomposition may miss.
        def restride(result: Tensor, like: Tensor) -> Any:
            if not self._have_one_shape(result, like):
                return self.give_up(f"{op} with a result of shape {list(like.shape)}", args, like)
            strides = ([*map(plain, each.stride())] for each in (result, like))
            if operator.eq(*strides) or self.alias(result).storage in given:
                return result
            return self._bind(meta_like(like), self.alias(result))

        if isinstance(results, Tensor):
            return restride(results, example)
        return results and [
            restride(result, like) if isinstance(result, Tensor) else result
            for result, like in zip(results, example, strict=True)
        ]

    def detached(self, tensor: Tensor) -> Tensor:
        """A tensor with the same memory, and no gradient."""
        value = ops.detach(self.value(tensor))
        value.locate(self.location)
        return self.define(tensor, Storage(value, origin=self.alias(tensor)))

    def converted(self, tensor: Tensor, dtype: torch.dtype) -> Tensor:
        value = ops.cast(self.value(tensor), dtype)
        value.locate(self.location)
        return self._bind(meta_like(tensor, dtype), Alias(Storage(value)))

    def give_up(self, problem: str, arguments: Any, example: Any) -> Any:
        """Results like `example` that report `problem` if they turn out to be needed."""
        operands = [self.value(tensor) for tensor in tensors_in(arguments)]

        def stand_in(like: Tensor) -> Tensor:
            value = Value("", operands, self.shape(like.shape), like.dtype, problem=problem)
            value.location = self.location
            return self.define(like, Storage(value))

        return tree_map_only(Tensor, stand_in, example)

    def __torch_dispatch__(
        self, func: OpOverload, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func.namespace == "prim":  # A fake tensor is asked for its device.
            return func(*args, **kwargs or {})
        with self._asking_as(Asker.OP):
            return None if is_assertion(func) else self._dispatch(func, args, kwargs or {}, None)

    def _dispatch(
        self, op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any], example: Any
    ) -> Any:
        if lowering := LOWERINGS.get(str(op)):
            results = self._lower(lowering, op, args, kwargs, example)
            if results is not None:
                return results
        if functional := _out_of_place(op):
            result = self._dispatch(functional, _with_defaults(op, args, kwargs), kwargs, None)
            if torch.Tag.inplace_view in op.tags:
                return self._bind(op(*args, **kwargs), self.alias(result))
            self._write(args[0], self.value(result))
            return args[0]
        if functional := _without_out(op):
            *_, out = op._schema.arguments
            others = {name: value for name, value in kwargs.items() if name != out.name}
            result = self._dispatch(functional, args, others, None)
            if not self._have_one_shape(result, kwargs[out.name]):
                raise UnsupportedError("with an `out` of another shape")
            self._write(kwargs[out.name], self.value(result))
            return kwargs[out.name]
        return self._decompose(op, args, kwargs)

    def _lower(
        self,
        lowering: Callable[..., Any],
        op: OpOverload,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        example: Any,
    ) -> Any:
        may_alias = any(result.alias_info for result in op._schema.returns)
        if example is None or may_alias:
            results = op(*args, **kwargs)
        else:
            results = tree_map_only(Tensor, meta_like, example)
        tensors = tensors_in(results)

        def write(position: int, value: Value) -> None:
            self._write(args[position], value)

        call = Call(self.shape(tensors[0].shape), tensors[0].dtype, write)
        value_args, value_kwargs = tree_map_only(
            (Tensor, *SYMBOLIC), self._argument, (args, kwargs)
        )
        if is_complex := complex_numbers.are_in(call, (value_args, value_kwargs)):
            values = complex_numbers.lower(lowering, call, value_args, value_kwargs)
        else:
            values = precision.lower(lowering, op, call, value_args, value_kwargs)
        if values is None:
            return None

        bound = []
        for tensor, value in zip(tensors, tree_leaves(values), strict=True):
            if not self._have_one_shape(value, tensor):
                raise UnsupportedError(f"with a result of shape {list(tensor.shape)}")
            value = ops.cast(value, tensor.dtype)
            if self.exact:
                precision.keep_exact(value)
            value.locate(self.location)
            is_view = may_alias and tensor.untyped_storage() is args[0].untyped_storage()
            if is_view and is_complex:
                alias = Alias(Storage(value, "a view of complex numbers", self.alias(args[0])))
                alias.storage.is_rigid = True
            elif is_view:
                alias = self.alias(args[0]).view(value)
            else:
                alias = Alias(Storage(value))
            if args and tensor is args[0]:
                tensor = tensor.detach()
            bound.append(self._bind(tensor if tensor.is_meta else meta_like(tensor), alias))
        return bound[0] if isinstance(results, Tensor) else type(results)(bound)

    def _decompose(self, op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        # Decompositions end in prims, and prims are defined by ATen ops: a circle means no way out.
        attempt = op, tree_leaves(tree_map(_summary, (args, kwargs)))
        if attempt in self._decomposing:
            raise UnsupportedError
        self._decomposing.append(attempt)
        try:
            with self, self._asking_as(Asker.DEFINITION):
                for decomposition in _decompositions(op):
                    results = decomposition(*args, **kwargs)
                    if results is not NotImplemented:
                        return results
        finally:
            self._decomposing.pop()
        raise UnsupportedError

    def _write(self, tensor: Tensor, value: Value) -> None:
        alias = self.alias(tensor)
        alias.write(ops.cast(value, tensor.dtype))
        alias.storage.value.locate(self.location)

    def _bind(self, tensor: Tensor, alias: Alias) -> Tensor:
        self._aliases[id(tensor)] = tensor, alias
        return tensor

    def alias(self, tensor: Tensor) -> Alias:
        if id(tensor) not in self._aliases:  # A literal of a decomposition.
            if tensor.is_meta:
                raise UnsupportedError
            self._bind(tensor, Alias(Storage(ops.constant(tensor))))
        return self._aliases[id(tensor)][1]


def _summary(argument: Any) -> Any:
    if isinstance(argument, Tensor):
        return *map(plain, argument.shape), argument.dtype
    return plain(argument)


def _with_defaults(op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
    omitted = op._schema.arguments[len(args) :]
    return [*args, *(a.default_value for a in omitted if not a.kwarg_only and a.name not in kwargs)]


def _decompositions(op: OpOverload) -> list[Callable[..., Any]]:
    """Ours, then the definition that autograd itself goes through, then any other."""
    other = getattr(op, "impl_aten", None) or decomposition_table.get(op)
    ours = DECOMPOSITIONS.get(str(op))
    if ours and torch.Tag.pointwise in op.tags:
        ours = partial(precision.in_f32, ours)
    candidates = [ours, op.decompose, other]
    return [candidate for candidate in candidates if candidate]


@cache
def _out_of_place(op: OpOverload) -> OpOverload | None:
    """`add.Tensor` for `add_.Tensor`, and so on."""

    def signature(overload: OpOverload) -> list[str]:
        return [str(argument.type) for argument in overload._schema.arguments]

    name = op._opname
    if op.namespace != "aten" or not op._schema.is_mutable or not name.endswith("_"):
        return None
    name = "__" + name.removeprefix("__i") if name.startswith("__i") else name.removesuffix("_")
    packet = getattr(torch.ops.aten, name, None)
    overloads = [getattr(packet, overload) for overload in packet.overloads()] if packet else []
    return next((each for each in overloads if signature(each) == signature(op)), None)


@cache
def _without_out(op: OpOverload) -> OpOverload | None:
    """`add.Tensor` for `add.out`, and so on."""

    def signature(overload: OpOverload) -> list[str]:
        return [str(each.type) for each in overload._schema.arguments if not each.kwarg_only]

    if sum(argument.is_out for argument in op._schema.arguments) != 1:
        return None
    packet = op.overloadpacket
    overloads = (getattr(packet, overload) for overload in packet.overloads())
    pure = (each for each in overloads if not each._schema.is_mutable)
    return next((each for each in pure if signature(each) == signature(op)), None)
