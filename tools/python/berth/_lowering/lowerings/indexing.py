"""Ops that read or write at positions given by tensors."""

from collections.abc import Sequence
from math import prod

import torch

from .. import ops
from ..ir import Shape, UnsupportedError, Value
from ..ops import Operand
from ..registry import Call, lowers


@lowers("embedding")
def embedding(
    call: Call,
    table: Value,
    indices: Value,
    padding: int = -1,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Value | None:
    if scale_grad_by_freq or sparse:
        raise UnsupportedError("with scale_grad_by_freq or sparse")
    if not table.dtype.is_floating_point:
        return None
    form = "embedding $0, $1" + (f" padding {padding}" if padding >= 0 else "")
    return ops.emit(form, [table, ops.cast(indices, torch.int64)], call.shape)


def _cropped(x: Value, shape: Shape, but: int | None = None) -> Value:
    for axis, size in enumerate(shape):
        x = x if axis == but else ops.take_range(x, axis, range(size))
    return x


def _at_least_1d(x: Value) -> Value:
    return ops.reshape(x, x.shape or (1,))


@lowers("gather")
def gather(call: Call, x: Value, axis: int, indices: Value, sparse_grad: bool = False) -> Value:
    if 0 in indices.shape:  # Then PyTorch takes indices of any rank and type.
        return ops.full(call.shape, 0, call.dtype)
    x, indices = _at_least_1d(x), _at_least_1d(indices)
    axis %= x.rank
    return ops.reshape(ops.gather(_cropped(x, indices.shape, axis), indices, axis), call.shape)


def _along(indices: Value, axis: int, rank: int) -> Value:
    return ops.reshape(indices, ops.resized((1,) * rank, axis, prod(indices.shape)))


@lowers("index_select")
def index_select(call: Call, x: Value, axis: int, indices: Value) -> Value:
    x = _at_least_1d(x)
    axis %= x.rank
    return ops.reshape(ops.gather(x, _along(indices, axis, x.rank), axis), call.shape)


@lowers("scatter_add")
def scatter_add(call: Call, x: Value, axis: int, indices: Value, updates: Value) -> Value:
    if 0 in indices.shape:
        return x
    x, indices = _at_least_1d(x), _at_least_1d(indices)
    axis %= x.rank
    updates = _cropped(_at_least_1d(updates), indices.shape)
    for other in range(x.rank):
        missing = 0 if other == axis else x.shape[other] - indices.shape[other]
        indices, updates = ops.pad(indices, other, 0, missing), ops.pad(updates, other, 0, missing)
    return ops.reshape(ops.scatter_add(x, indices, updates, axis), call.shape)


@lowers("scatter.value")
def scatter_value(call: Call, x: Value, axis: int, indices: Value, number: Operand) -> Value:
    zeros, ones = ops.full(x.shape, 0, torch.int64), ops.full(indices.shape, 1, torch.int64)
    return ops.select(
        ops.compare("gt", scatter_add(call, zeros, axis, indices, ones), 0), number, x
    )


@lowers("one_hot")
def one_hot(call: Call, labels: Value, _classes: int) -> Value:
    hits = ops.compare("eq", ops.reshape(labels, (*labels.shape, 1)), ops.iota(call.shape[-1]))
    hits.checks = [ops.check_index(labels, 0, call.shape[-1])]
    return hits


def _wrapped(indices: Value, size: int) -> Value:
    """Checked first, as wrapping or merging indices could bring a bad one into range."""
    indices = ops.cast(indices, torch.int64)
    check = ops.check_index(indices, -size, size)
    result = ops.select(ops.compare("lt", indices, 0), ops.add(indices, size), indices)
    result.checks = [check]
    return result


class _Selection:
    """NumPy's advanced indexing, as one index along one axis of a rearranged tensor."""

    def __init__(self, shape: Shape, indices: Sequence[Value | None]) -> None:
        given = {axis: index for axis, index in enumerate(indices) if index is not None}
        if any(index.dtype in (torch.bool, torch.uint8) for index in given.values()):
            raise UnsupportedError("with a mask as an index")
        adjacent = max(given) - min(given) + 1 == len(given)
        others = [axis for axis in range(len(shape)) if axis not in given]
        self.axis = min(given) if adjacent else 0
        self.order = [*others[: self.axis], *given, *others[self.axis :]]
        self._count = len(given)
        first, *rest = given
        merged = _wrapped(given[first], shape[first])
        for axis in rest:
            merged = ops.add(ops.mul(merged, shape[axis]), _wrapped(given[axis], shape[axis]))
        self.index_shape = merged.shape
        self.indices = _along(merged, self.axis, len(others) + 1)

    def arrange(self, x: Value) -> Value:
        return ops.flatten(ops.transpose(x, self.order), self.axis, self.axis + self._count)

    def restore(self, arranged: Value, shape: Shape) -> Value:
        inverse = [self.order.index(axis) for axis in range(len(shape))]
        return ops.transpose(ops.reshape(arranged, [shape[axis] for axis in self.order]), inverse)


@lowers("index.Tensor", "_unsafe_index.Tensor")
def index(call: Call, x: Value, indices: Sequence[Value | None]) -> Value:
    selection = _Selection(x.shape, indices)
    picked = ops.gather(selection.arrange(x), selection.indices, selection.axis)
    return ops.reshape(picked, call.shape)


@lowers("index_put", "_unsafe_index_put")
def index_put(
    _call: Call, x: Value, indices: Sequence[Value | None], new: Value, accumulate: bool = False
) -> Value:
    mask = indices[-1]
    is_masked = mask and mask.dtype == torch.bool and not any(indices[:-1])
    if mask and is_masked and prod(new.shape) == 1:
        mask = ops.reshape(mask, mask.shape + (1,) * (x.rank - mask.rank - len(indices) + 1))
        new = ops.reshape(ops.cast(new, x.dtype), ())
        return ops.select(mask, ops.add(x, new) if accumulate else new, x)

    selection = _Selection(x.shape, indices)
    base, axis = selection.arrange(x), selection.axis
    shape = ops.resized(base.shape, axis, *selection.index_shape)
    new = ops.flatten(ops.broadcast(new, shape), axis, axis + len(selection.index_shape))
    if accumulate:
        return selection.restore(ops.scatter_add(base, selection.indices, new, axis), x.shape)

    # Where an index repeats, PyTorch leaves open which write wins; here the last one does.
    count = new.shape[axis]
    if count == 0:
        return x
    places = ops.positions((base.shape[axis], count), 0)
    hits = ops.compare("eq", places, ops.reshape(selection.indices, (count,)))
    writer = _along(ops.reduce("max", ops.select(hits, ops.iota(count), -1), [1]), axis, base.rank)
    written = ops.gather(new, ops.binary("maximum", writer, 0), axis)
    return selection.restore(ops.select(ops.compare("ge", writer, 0), written, base), x.shape)
