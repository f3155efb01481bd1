"""Products in which each row has a matrix of its own choosing, as in a mixture of experts."""

from functools import partial

import torch

from ..._sizes.symbolic import highest, prod
from .. import ops
from ..ir import PRODUCT_TYPES, UnsupportedError, Value
from ..registry import LOWERINGS, Call, lowers


def _transposed(stack: Value) -> Value:
    return ops.transpose(stack, [0, 2, 1])


def _is_transposed(stack: Value) -> bool:
    return stack.form.startswith("transpose $0 [0, 2, 1]")


def _has_factors(stack: Value) -> bool:
    """Whether it is made of products that are smaller apart, as an adapter's update is."""
    if stack.name == "matmul":
        return all(x.rank == 3 and x.shape[0] == stack.shape[0] for x in stack.operands) and (
            sum(highest(prod(x.shape)) for x in stack.operands) < highest(prod(stack.shape))
        )
    if stack.name == "mul":
        return stack.operands[1].rank == 0 and _has_factors(stack.operands[0])
    is_sum = stack.name == "add" and all(x.shape == stack.shape for x in stack.operands)
    return (is_sum or _is_transposed(stack)) and any(map(_has_factors, stack.operands))


def _product(rows: Value, stack: Value, groups: Value, *, transposed: bool = False) -> Value:
    """Goes through the factors of a stack one by one, so that their product is never made."""
    if rows.dtype not in PRODUCT_TYPES:
        raise UnsupportedError(f"on {rows.dtype}")
    times = partial(_product, groups=groups, transposed=transposed != _is_transposed(stack))
    if _is_transposed(stack):
        return times(rows, stack.operands[0])
    if _has_factors(stack):
        first, second = stack.operands
        if stack.name == "matmul":
            first, second = (second, first) if transposed else (first, second)
            return times(times(rows, first), second)
        if stack.name == "mul":
            return ops.mul(times(rows, first), second)
        return ops.add(times(rows, first), times(rows, second))
    stack = _transposed(stack) if transposed else stack
    shape = rows.shape[0], stack.shape[2]
    return ops.emit("grouped_matmul $0, $1, $2", [rows, stack, groups], shape)


@lowers("_grouped_mm")
def grouped_mm(
    call: Call,
    x: Value,
    stack: Value,
    offs: Value | None = None,
    bias: Value | None = None,
    out_dtype: torch.dtype | None = None,
) -> Value:
    """Rows past the last group, which PyTorch leaves unset, go with the last."""
    if bias or stack.rank != 3 or (x.rank == 2) != bool(offs):
        raise UnsupportedError("with a bias, or without a stack of matrices on its right")
    if offs is None:
        return ops.matmul(x, stack)
    ends = ops.take_range(ops.cast(offs, torch.int64), 0, ops.Span(0, stack.shape[0] - 1))
    passed = ops.compare("ge", ops.positions(x.shape, 0), ends)
    return _product(x, stack, ops.reduce("sum", ops.cast(passed, torch.int64), [1]))


LOWERINGS["transformers.grouped_mm_fallback.default"] = grouped_mm


def _chosen_matrices(x: Value) -> tuple[Value, Value] | None:
    """The stack and the choices, if `x` is `stack[choices]` or its transpose."""
    if _is_transposed(x):
        inner = _chosen_matrices(x.operands[0])
        return inner and (_transposed(inner[0]), inner[1])
    if x.rank == 3 and x.form.startswith("gather $0, $1 axis 0"):
        stack, choices = x.operands
        if choices.shape[1:] == (1, 1) and stack.shape[1:] == x.shape[1:]:
            return stack, ops.reshape(choices, x.shape[:1])
    return None


def _permuted(rows: Value, order: Value, inverse: Value) -> Value:
    """The gradient is a gather too, where a scatter would be stored, and in f32."""
    order, inverse = (ops.reshape(x, (rows.shape[0], 1)) for x in (order, inverse))
    result = ops.gather(rows, order, 0)
    if not rows.differentiable:
        return result
    scattered = ops.scatter_add(ops.full(rows.shape, 0, rows.dtype), inverse, rows, 0)
    return ops.straight_through(result, scattered)


def _in_groups(rows: Value, stack: Value, groups: Value) -> Value:
    """Sorts the rows by their groups, so that each matrix is read once."""
    count = rows.shape[0]
    keys = ops.add(ops.mul(groups, count), ops.iota(count))
    precedes = ops.compare("lt", keys, ops.reshape(keys, (count, 1)))
    places = ops.reduce("sum", ops.cast(precedes, torch.int64), [1])
    order = ops.scatter_add(ops.full([count], 0, torch.int64), places, ops.iota(count), 0)
    product = _product(_permuted(rows, order, places), stack, ops.gather(groups, order, 0))
    return _permuted(product, places, order)


def with_chosen_matrices(x: Value, y: Value) -> Value | None:
    """`x @ y`, without a copy for each row, if one is rows and the other matrices from a stack."""
    if x.rank != 3 or y.rank != 3 or x.shape[0] != y.shape[0]:
        return None
    if x.shape[1] == 1 and (chosen := _chosen_matrices(y)):
        return _in_groups(ops.flatten(x, 1, 3), *chosen)
    if y.shape[2] == 1 and (chosen := _chosen_matrices(_transposed(x))):
        return _in_groups(ops.flatten(y, 1, 3), *chosen)
    return None
