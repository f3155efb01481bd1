"""Ops that read or write at positions given by tensors."""

from collections.abc import Sequence

import torch

from ..._sizes.symbolic import Size, Symbolic, equate, is_computed, is_surely_at_most, prod
from .. import ops
from ..ir import Shape, UnsupportedError, Value
from ..ops import Operand, Span
from ..registry import Call, counts, lowers

Indices = Sequence[Value | None]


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
        x = x if axis == but else ops.take_range(x, axis, Span(0, min(size, x.shape[axis])))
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
        missing = 0 if other == axis else max(x.shape[other] - indices.shape[other], 0)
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


def _is_within(indices: Value, size: Size) -> bool:
    """Positions that run through an axis of the example are taken to do so at all sizes."""
    while indices.name in ("reshape", "broadcast", "transpose") or _adds_zero(indices):
        indices = indices.operands[0]
    if indices.name == "iota":
        both = indices.shape[0], size
        return isinstance(size, Symbolic) and not any(map(is_computed, both)) and equate(*both)
    return indices.name == "nonzero" and is_surely_at_most(prod(indices.operands[0].shape), size)


def _adds_zero(x: Value) -> bool:
    return x.name == "add" and x.operands[1].form.startswith("constant dense<0> ")


def _wrapped(indices: Value, size: Size) -> Value:
    """Checked first, as wrapping or merging indices could bring a bad one into range."""
    if _is_within(indices, size):
        return indices
    indices = ops.cast(indices, torch.int64)
    check = ops.check_index(indices, -size, size)
    result = ops.select(ops.compare("lt", indices, 0), ops.add(indices, size), indices)
    result.checks = [check]
    return result


def _is_mask(index: Value | None) -> bool:
    return index is not None and index.dtype in (torch.bool, torch.uint8)


def _place_of(indices: Indices) -> int:
    """Of the indices' axes in the result."""
    given = [axis for axis, index in enumerate(indices) if index is not None]
    return given[0] if given[-1] - given[0] + 1 == len(given) else 0


def _without_masks(
    x: Value, indices: Indices, picked: Shape, *, may_broadcast: bool = False
) -> tuple[Value, Indices]:
    """A mask becomes positions along its axes, which are merged.

    `picked` ends like the shape of `x[indices]`, and so tells how many positions there are.
    """
    if not any(map(_is_mask, indices)):
        return x, indices
    for axis, mask in enumerate(indices):
        if mask and _is_mask(mask):
            for size, own in zip(mask.shape, x.shape[axis:], strict=False):
                equate(size, own)
            x = ops.flatten(x, axis, axis + mask.rank)
    later = x.rank - sum(index is not None for index in indices) - _place_of(indices)
    count = picked[-1 - later] if later < len(picked) else 1
    others = (index for index in indices if index and not _is_mask(index))
    count = ops.broadcast_shapes((count,), *(index.shape for index in others))[-1]
    if count == 1 and may_broadcast:
        raise UnsupportedError("with one value for a mask that is not the only index")
    return x, [ops.nonzero(i, count) if i and _is_mask(i) else i for i in indices]


def _count_walked(shape: Shape, given: dict[int, Value]) -> int:
    """How many of the first indices only run through their axes, as in `x[arange(len(x)), y]`."""
    rank = max(index.rank for index in given.values())
    for place, (axis, index) in enumerate(given.items()):
        own = (1,) * (rank - index.rank) + index.shape
        while index.name == "reshape" or _adds_zero(index):
            index = index.operands[0]
        walks = index.name == "iota" and own == ops.resized((1,) * rank, place, *index.shape)
        if not walks or not (index.shape == (shape[axis],) or _is_within(index, shape[axis])):
            return place
    return 0


class _Selection:
    """NumPy's advanced indexing, as one index along one axis of a rearranged tensor."""

    def __init__(self, shape: Shape, indices: Indices, *, keeps_walked: bool = False) -> None:
        """Axes that are kept stay apart, so that a loop can cut them."""
        given = {axis: index for axis, index in enumerate(indices) if index is not None}
        others = [axis for axis in range(len(shape)) if axis not in given]
        self.axis = _place_of(indices)
        self.order = [*others[: self.axis], *given, *others[self.axis :]]
        kept = _count_walked(shape, given) if keeps_walked else 0
        self._count = len(given) - kept
        first, *rest = list(given)[kept:]
        merged = _wrapped(given[first], shape[first])
        for axis in rest:
            merged = ops.add(ops.mul(merged, shape[axis]), _wrapped(given[axis], shape[axis]))
        self.index_shape = ops.broadcast_shapes(*(index.shape for index in given.values()))
        own = *self.index_shape[:kept], prod(self.index_shape[kept:])
        self.indices = ops.reshape(
            ops.broadcast(merged, self.index_shape),
            ops.resized((1,) * (len(others) + 1), self.axis, *own),
        )
        self.axis += kept

    def arrange(self, x: Value) -> Value:
        return ops.flatten(ops.transpose(x, self.order), self.axis, self.axis + self._count)

    def restore(self, arranged: Value, shape: Shape) -> Value:
        inverse = [self.order.index(axis) for axis in range(len(shape))]
        return ops.transpose(ops.reshape(arranged, [shape[axis] for axis in self.order]), inverse)


@counts("index.Tensor", "_unsafe_index.Tensor")
def index(call: Call, x: Value, indices: Indices) -> Value:
    x, indices = _without_masks(x, indices, call.shape)
    selection = _Selection(x.shape, indices, keeps_walked=True)
    picked = ops.gather(selection.arrange(x), selection.indices, selection.axis)
    return ops.reshape(picked, call.shape)


@counts("nonzero_numpy", "where")
def nonzero_as_tuple(call: Call, x: Value) -> list[Value]:
    x = _at_least_1d(x)
    rest = ops.nonzero(x, call.shape[0])
    coordinates: list[Value] = []
    for size in reversed(x.shape[1:]):
        coordinates.insert(0, ops.binary("rem", rest, size))
        rest = ops.div(rest, size)
    return [rest, *coordinates]


@counts("nonzero", "argwhere")
def nonzero(call: Call, x: Value) -> Value:
    columns = [ops.reshape(each, (*each.shape, 1)) for each in nonzero_as_tuple(call, x)]
    return ops.take_range(ops.concat(columns, 1), 1, Span(0, x.rank))


@lowers("index_put", "_unsafe_index_put")
def index_put(
    call: Call, x: Value, indices: Indices, new: Value, accumulate: bool = False
) -> Value:
    mask, *others = (index for index in indices if index)
    later = x.rank - indices.index(mask) - mask.rank
    if _is_mask(mask) and not others and new.shape[-1 - later : new.rank - later] in ((), (1,)):
        shape = (1,) * (x.rank - mask.rank + 1 - new.rank) + new.shape
        shape = ops.resized(shape[mask.rank - 1 - x.rank :], indices.index(mask), *[1] * mask.rank)
        mask = ops.reshape(ops.cast(mask, torch.bool), mask.shape + (1,) * later)
        new = ops.reshape(ops.cast(new, x.dtype), shape)
        return ops.select(mask, ops.add(x, new) if accumulate else new, x)
    never_repeats = _is_mask(mask) and not others
    x, indices = _without_masks(x, indices, new.shape, may_broadcast=True)
    return ops.reshape(_put(x, indices, new, accumulate, never_repeats), call.shape)


def _put(x: Value, indices: Indices, new: Value, accumulate: bool, never_repeats: bool) -> Value:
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
    targets, turns = ops.reshape(selection.indices, (count,)), ops.add(ops.iota(count), 1)
    if never_repeats:
        writer = ops.scatter_add(ops.full([base.shape[axis]], 0, torch.int64), targets, turns, 0)
    else:
        hits = ops.compare("eq", ops.positions((base.shape[axis], count), 0), targets)
        writer = ops.reduce("max", ops.select(hits, turns, 0), [1])
    writer = _along(writer, axis, base.rank)
    is_written = ops.compare("gt", writer, 0)
    # As in eager, a write that another has hidden also gets the gradient of its place.
    if new.differentiable and new.shape != base.shape and not never_repeats:
        winners = ops.sub(ops.gather(writer, selection.indices, axis), 1)
        sums = ops.scatter_add(ops.full(new.shape, 0, new.dtype), winners, new, axis)
        new = ops.overwrite(sums, new)
    result = ops.select(is_written, ops.gather(ops.pad(new, axis, 1, 0), writer, axis), base)
    if new.differentiable and new.shape == base.shape:
        # As when a sort is undone. This way the gradient is a gather too, and is never stored.
        sums = ops.scatter_add(ops.select(is_written, 0, base), selection.indices, new, axis)
        result = ops.straight_through(ops.detach(result), sums)
    return selection.restore(result, x.shape)
