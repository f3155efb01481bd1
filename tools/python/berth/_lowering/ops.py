"""A function for each op of the graph dialect. They infer types, and skip ops that do nothing."""

from collections.abc import Callable, Sequence
from functools import partial
from functools import reduce as fold
from typing import NamedTuple

import torch
from sympy import Expr
from torch.utils._python_dispatch import _disable_current_modes

from .._sizes.polynomials import is_polynomial, kind_of
from .._sizes.symbolic import Size, Symbolic, equate, highest, is_computed, most, prod, size_from
from .ir import (
    PRODUCT_TYPES,
    Scalar,
    Shape,
    UnsupportedError,
    Value,
    View,
    literal,
    quote,
    tensor_type,
)

Operand = Value | Scalar | Symbolic


class Span(NamedTuple):
    """Like `range`, for sizes. It does not stop before its start."""

    start: Size
    stop: Size
    step: int = 1

    @property
    def length(self) -> Size:
        return (self.stop - self.start + self.step - 1) // self.step


def emit(
    form: str,
    operands: Sequence[Value],
    shape: Sequence[Size] | None = None,
    dtype: torch.dtype | None = None,
) -> Value:
    """The op `form : operand types`. The result's type defaults to the first operand's."""
    shape = operands[0].shape if shape is None else tuple(shape)
    dtype = dtype or operands[0].dtype
    differentiable = dtype.is_floating_point and any(x.differentiable for x in operands)
    types = ", ".join(x.type for x in operands) or tensor_type(shape, dtype)
    return Value(f"{form} : {types}", operands, shape, dtype, differentiable)


def _retype(name: str, x: Value, shape: Sequence[Size], dtype: torch.dtype) -> Value:
    result = emit(f"{name} $0", [x], shape, dtype)
    result.form += f" to {result.type}"
    return result


def _effect(form: str, x: Value) -> Value:
    return Value(f"{form} : {x.type}", [x], x.shape, x.dtype, result_count=0)


def broadcast_shapes(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes))
    columns = zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True)
    return tuple(fold(_broadcast_size, column) for column in columns)


def _broadcast_size(x: Size, y: Size) -> Size:
    if 1 not in (x, y):
        equate(x, y)
    return y if x == 1 else x


def resized(shape: Shape, axis: int, *sizes: Size) -> Shape:
    """`shape`, with `sizes` in the place of one axis."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


# Sources and state.


def full(shape: Sequence[Size], number: Scalar | Symbolic, dtype: torch.dtype) -> Value:
    if isinstance(number, Symbolic):
        return broadcast(cast(number, dtype), shape)
    return emit(f"constant dense<{literal(number, dtype)}>", [], shape, dtype)


def constant(tensor: torch.Tensor) -> Value:
    def nest(items: list[object] | Scalar) -> str:
        if isinstance(items, list):
            return f"[{', '.join(map(nest, items))}]"  # type: ignore[arg-type]
        return literal(items, tensor.dtype)

    with _disable_current_modes():
        elements = nest(tensor.tolist()) if tensor.numel() else ""
    return emit(f"constant dense<{elements}>", [], tensor.shape, tensor.dtype)


def _computed(number: Symbolic) -> Value:
    """As Python would: in i64 or f64."""

    def operand(expr: Expr) -> Value:
        return cast(size_from(expr, number.domain), dtype)

    expr, kind = number.expr, kind_of(number.expr)
    dtype = torch.int64 if expr.is_integer else torch.float64
    if is_polynomial(expr):
        return Value(f"size {number}", [], (), dtype, sizes=[number])
    if kind in _OF_TWO_SIZES:
        return fold(partial(binary, _OF_TWO_SIZES[kind]), map(operand, expr.args))
    if kind == "Quotient":
        x, y = (cast(operand(each), torch.float64) for each in expr.args)
        return cast(unary("floor", div(x, y)), dtype)
    if kind in _OF_A_SIZE:
        x = cast(size_from(expr.args[0], number.domain), torch.float64)
        return cast(unary(_OF_A_SIZE[kind], x) if _OF_A_SIZE[kind] else x, dtype)
    return full((), number.domain.fix(expr), dtype)


_OF_TWO_SIZES = {"Add": "add", "Mul": "mul", "Min": "minimum", "Max": "maximum"}
_OF_TWO_SIZES |= {"IntTrueDiv": "div", "FloatTrueDiv": "div", "FloatPow": "pow"}
_OF_A_SIZE = {"ToFloat": "", "TruncToInt": "trunc", "FloorToInt": "floor", "CeilToInt": "ceil"}
_OF_A_SIZE |= {"OpaqueUnaryFn_sqrt": "sqrt"}


def iota(size: Size) -> Value:
    return emit("iota", [], [size], torch.int64)


def positions(shape: Shape, axis: int) -> Value:
    """Each element's position along `axis`, in a shape that broadcasts to `shape`."""
    return reshape(iota(shape[axis]), resized((1,) * len(shape), axis, shape[axis]))


def random(shape: Shape, dtype: torch.dtype = torch.float32) -> Value:
    return emit("random", [], shape, dtype)


def read(name: str, shape: Sequence[Size], dtype: torch.dtype) -> Value:
    return emit(f"read @{quote(name)}", [], shape, dtype)


def write(name: str, x: Value) -> Value:
    return _effect(f"write @{quote(name)}, $0", x)


def check_index(indices: Value, lower: Size, upper: Size) -> Value:
    return _effect(f"check_index $0 from {lower} to {upper}", indices)


def check(x: Value, outcome: bool, cause: str) -> Value:
    """Stops the step unless `x` has this truth value."""
    truth, lower = cast(cast(detach(x), torch.bool), torch.int64), int(outcome)
    message = f"{{plan.message = {quote(cause)}}}"
    return _effect(f"check_index $0 from {lower} to {lower + 1} {message}", truth)


# Elementwise ops. A Python number takes the type of the other operand.


def cast(x: Operand, dtype: torch.dtype) -> Value:
    if isinstance(x, complex):
        raise UnsupportedError("with a complex number")
    x = _computed(x) if isinstance(x, Symbolic) else x
    if not isinstance(x, Value):
        return full((), x, dtype)
    return x if x.dtype == dtype else _retype("cast", x, x.shape, dtype)


def _pair(x: Operand, y: Operand) -> list[Value]:
    dtype = next(operand.dtype for operand in (x, y) if isinstance(operand, Value))
    return [cast(x, dtype), cast(y, dtype)]


def _signed(x: Value) -> Value:
    """The dialect only moves, compares and converts what is unsigned."""
    return cast(x, torch.int32)


def unary(name: str, x: Value) -> Value:
    if x.dtype == torch.uint8:
        return cast(unary(name, _signed(x)), x.dtype)
    return emit(f"{name} $0", [x])


def binary(name: str, x: Operand, y: Operand) -> Value:
    operands = _pair(x, y)
    if operands[0].dtype == torch.uint8:
        return cast(binary(name, *map(_signed, operands)), torch.uint8)
    return emit(f"{name} $0, $1", operands, broadcast_shapes(*(v.shape for v in operands)))


add = partial(binary, "add")
sub = partial(binary, "sub")
mul = partial(binary, "mul")
div = partial(binary, "div")


def compare(predicate: str, x: Operand, y: Operand) -> Value:
    operands = _pair(x, y)
    shape = broadcast_shapes(*(v.shape for v in operands))
    return emit(f"compare {predicate} $0, $1", operands, shape, torch.bool)


def select(condition: Value, on_true: Operand, on_false: Operand) -> Value:
    operands = [condition, *_pair(on_true, on_false)]
    shape = broadcast_shapes(*(v.shape for v in operands))
    return emit("select $0, $1, $2", operands, shape, operands[1].dtype)


def reduce(name: str, x: Value, axes: Sequence[int], keep: bool = False) -> Value:
    if not axes:
        return x
    if x.dtype == torch.uint8:
        result = reduce(name, _signed(x), axes, keep)
        return result if name == "argmax" else cast(result, x.dtype)
    shape = [1 if a in axes else size for a, size in enumerate(x.shape) if keep or a not in axes]
    dtype = torch.int64 if name == "argmax" else x.dtype
    return emit(f"{name} $0 over {sorted(axes)}{' keep' if keep else ''}", [x], shape, dtype)


# Derivatives of the model's own.


def straight_through(value: Value, recipient: Value) -> Value:
    form = f"straight_through $0, $1 : {value.type}"
    return Value(form, [value, recipient], value.shape, value.dtype, differentiable=True)


def with_zero_gradient(x: Value, others: Sequence[Value]) -> Value:
    """`x`, which now hands `others` a gradient of zeros."""
    total = x
    for other in others:
        nothing = take_range(reshape(other, [prod(other.shape)]), 0, Span(0, 0))
        total = add(total, cast(reduce("sum", nothing, [0]), x.dtype))
    return straight_through(x, total)


def intercept(x: Value, lacking: Sequence[Value] = ()) -> Value:
    names = ", ".join(f"${position + 1}" for position in range(len(lacking)))
    result = emit(f"intercept $0{f' lacking {names}' if lacking else ''}", [x, *lacking])
    result.differentiable = True
    return result


def cotangents(intercepted: Sequence[Value]) -> tuple[Value, list[Value]]:
    """The op, and its results."""
    names = ", ".join(f"${position}" for position in range(len(intercepted)))
    op = emit(f"cotangent {names}", intercepted)
    op.result_count = len(intercepted)
    return op, [Value(f"#{n}", [op], x.shape, x.dtype) for n, x in enumerate(intercepted)]


def backpropagate(gradient: Value, target: Value) -> Value:
    """As autograd does, this sums a gradient that is broadcast, and converts its type."""
    extra = gradient.rank - target.rank
    spread = [
        a for a, size in enumerate(gradient.shape) if a < extra or size != target.shape[a - extra]
    ]
    gradient = cast(reshape(reduce("sum", gradient, spread), target.shape), target.dtype)
    form = f"backpropagate $0 to $1 : {target.type}"
    return Value(form, [gradient, target], target.shape, target.dtype, result_count=0)


# Views.


def _viewed(
    result: Value, take: Callable[[Value], Value], put: Callable[[Value, Value], Value]
) -> Value:
    result.view = View(take, put)
    return result


def detach(x: Value) -> Value:
    def put(old: Value, new: Value) -> Value:
        if old.differentiable:
            raise UnsupportedError("in place, hidden from autograd, on a tensor with a gradient")
        return detach(new)

    if not x.differentiable:
        return x
    result = unary("detach", x)
    result.differentiable = False
    return _viewed(result, detach, put)


def overwrite(old: Value, new: Value) -> Value:
    """What a write that autograd does not see makes of `old`: its gradient goes where it went."""
    return straight_through(detach(new), old) if old.differentiable else detach(new)


def reshape(x: Value, shape: Sequence[Size]) -> Value:
    if x.shape == tuple(shape):
        return x
    equate(prod(x.shape), prod(shape))
    result = _retype("reshape", x, shape, x.dtype)
    return _viewed(result, partial(reshape, shape=shape), lambda _, new: reshape(new, x.shape))


def flatten(x: Value, first: int, stop: int) -> Value:
    """Merges the axes from `first` up to `stop`."""
    return reshape(x, (*x.shape[:first], prod(x.shape[first:stop]), *x.shape[stop:]))


def broadcast(x: Value, shape: Sequence[Size]) -> Value:
    def put(old: Value, _new: Value) -> Value:
        if 0 in shape:
            return old
        raise UnsupportedError("in place on an expanded tensor")

    shape = broadcast_shapes(tuple(shape), x.shape)
    if prod(x.shape) == prod(shape):
        return reshape(x, shape)
    return _viewed(_retype("broadcast", x, shape, x.dtype), partial(broadcast, shape=shape), put)


def transpose(x: Value, order: Sequence[int]) -> Value:
    if list(order) == list(range(x.rank)):
        return x
    inverse = sorted(range(x.rank), key=lambda axis: order[axis])
    result = emit(f"transpose $0 {list(order)}", [x], [x.shape[axis] for axis in order])
    return _viewed(result, partial(transpose, order=order), lambda _, new: transpose(new, inverse))


def move_axis(x: Value, source: int, destination: int) -> Value:
    order = [axis for axis in range(x.rank) if axis != source]
    order.insert(destination, source)
    return transpose(x, order)


def take_range(x: Value, axis: int, kept: Span) -> Value:
    if kept.length == x.shape[axis]:
        return x
    start, stop, step = kept if kept.length else Span(0, 0)
    form = f"slice $0 axis {axis} from {start} to {stop}{f' step {step}' if step != 1 else ''}"
    result = emit(form, [x], resized(x.shape, axis, kept.length))
    result.sizes = start, stop
    return _viewed(
        result,
        partial(take_range, axis=axis, kept=kept),
        lambda old, new: put_range(old, axis, kept, new),
    )


def put_range(x: Value, axis: int, replaced: Span, new: Value) -> Value:
    """`x`, with `new` at some positions of one axis."""
    if not replaced.length:
        return x
    equate(new.shape[axis], replaced.length)
    size, start = x.shape[axis], replaced.start
    stop = start + (replaced.length - 1) * replaced.step + 1
    if replaced.step == 1:
        before, after = take_range(x, axis, Span(0, start)), take_range(x, axis, Span(stop, size))
        return concat([before, new, after], axis)
    spread = partial(pad, axis=axis, before=start, after=size - stop, between=replaced.step - 1)
    marks = full(resized((1,) * x.rank, axis, replaced.length), True, torch.bool)
    return select(spread(marks), spread(new), x)


# Other data movement.


def pad(x: Value, axis: int, before: Size, after: Size, between: int = 0) -> Value:
    size = before + x.shape[axis] + (between and between * most(x.shape[axis] - 1, 0)) + after
    if size == x.shape[axis]:
        return x
    form = f"pad $0 axis {axis} before {before} after {after}"
    form += f" between {between}" if between else ""
    return emit(form, [x], resized(x.shape, axis, size))


def concat(parts: Sequence[Value], axis: int) -> Value:
    parts = [part for part in parts if part.shape[axis]] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    broadcast_shapes(*(resized(part.shape, axis, 1) for part in parts))  # The other axes are equal.
    names = ", ".join(f"${position}" for position in range(len(parts)))
    shape = resized(parts[0].shape, axis, sum(part.shape[axis] for part in parts))
    return emit(f"concat {names} axis {axis}", parts, shape)


def gather(x: Value, indices: Value, axis: int) -> Value:
    shape = broadcast_shapes(resized(x.shape, axis, 1), indices.shape)
    return emit(f"gather $0, $1 axis {axis}", [x, cast(indices, torch.int64)], shape)


def nonzero(mask: Value, count: Size) -> Value:
    """The positions in the flattened mask. There are `count`, or the step fails."""
    if isinstance(count, Symbolic) and is_computed(count) and count.expr.is_Symbol:
        count.domain.bound(count.expr, highest(prod(mask.shape)))
    return _retype("nonzero", cast(mask, torch.bool), [count], torch.int64)


def scatter_add(base: Value, indices: Value, updates: Value, axis: int) -> Value:
    if base.dtype == torch.uint8:
        return cast(scatter_add(_signed(base), indices, _signed(updates), axis), base.dtype)
    dtype = base.dtype if base.dtype.is_floating_point else torch.int64
    operands = [cast(base, dtype), cast(indices, torch.int64), cast(updates, dtype)]
    return cast(emit(f"scatter_add $0, $1, $2 axis {axis}", operands), base.dtype)


def matmul(x: Value, y: Value) -> Value:
    if x.dtype not in PRODUCT_TYPES:
        raise UnsupportedError(f"on {x.dtype}")
    batch = broadcast_shapes(x.shape[:-2], y.shape[:-2])
    return emit("matmul $0, $1", [x, y], (*batch, x.shape[-2], y.shape[-1]))
