"""Complex tensors as their two real parts, for the few ops that rotary positions take.

A complex value is never printed: each op that takes one works on its parts.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from torch.utils._pytree import tree_leaves

from . import ops
from .ir import UnsupportedError, Value
from .lowerings import creation, movement
from .registry import LOWERINGS, Call, lowers

_MOVES = {movement.reshape, movement.squeeze, movement.expand, movement.permute, creation.same}
_MOVES |= {movement.transpose, movement.slice_, movement.select, creation.detach}


def _joined(real: Value, imaginary: Value) -> Value:
    shape = ops.broadcast_shapes(real.shape, imaginary.shape)
    parts = [ops.broadcast(part, shape) for part in (real, imaginary)]
    is_differentiable = real.differentiable or imaginary.differentiable
    return Value("complex", parts, shape, real.dtype.to_complex(), is_differentiable)


def _parts(x: Value) -> list[Value]:
    if x.name == "detach":
        return list(map(ops.detach, _parts(x.operands[0])))
    if x.name != "complex":
        raise UnsupportedError(f"on {x.dtype}")
    return list(x.operands)


def _is_complex(x: object) -> bool:
    return isinstance(x, Value) and x.dtype.is_complex


def are_in(call: Call, arguments: Any) -> bool:
    return call.dtype.is_complex or any(map(_is_complex, tree_leaves(arguments)))


def lower(lowering: Callable[..., Any], call: Call, args: Any, kwargs: Any) -> Any:
    if lowering in (polar, view_as_complex, view_as_real):
        return lowering(call, *args, **kwargs)
    real_call = replace(call, dtype=call.dtype.to_real())
    if lowering is LOWERINGS["aten.mul.Tensor"]:
        return _product(real_call, *sorted(args, key=_is_complex))
    if lowering not in _MOVES or not (call.dtype.is_complex and _is_complex(args[0])):
        raise UnsupportedError("on complex numbers")
    parts = (lowering(real_call, part, *args[1:], **kwargs) for part in _parts(args[0]))
    return _joined(*real_call.promote(*parts))


def _product(call: Call, x: Any, y: Any) -> Value:
    if not _is_complex(y):
        raise UnsupportedError("with a complex number")
    c, d = call.promote(*_parts(y))
    if not _is_complex(x):
        return _joined(*(ops.mul(part, *call.promote(x)) for part in (c, d)))
    a, b = call.promote(*_parts(x))
    return _joined(ops.sub(ops.mul(a, c), ops.mul(b, d)), ops.add(ops.mul(a, d), ops.mul(b, c)))


@lowers("polar")
def polar(_call: Call, length: Value, angle: Value) -> Value:
    return _joined(*(ops.mul(length, ops.unary(name, angle)) for name in ("cos", "sin")))


@lowers("view_as_complex")
def view_as_complex(call: Call, pairs: Value) -> Value:
    parts = (ops.take_range(pairs, pairs.rank - 1, ops.Span(n, n + 1)) for n in (0, 1))
    return _joined(*(ops.reshape(part, call.shape) for part in parts))


@lowers("view_as_real")
def view_as_real(_call: Call, x: Value) -> Value:
    return ops.concat([ops.reshape(part, (*x.shape, 1)) for part in _parts(x)], x.rank)
