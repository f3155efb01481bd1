"""Names each tensor of a script by how it was computed, alike in its trace and in its real runs."""

import threading
from collections.abc import Callable, Container, Hashable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode, _get_current_function_mode, _pop_mode_temporarily
from torch.utils._pytree import tree_leaves

from .._capture.holders import PLAIN, Unwatched
from .._capture.methods import PEEKS
from .._capture.numbers import Number
from .._capture.sizes import SYMBOLIC

Node = int | None
"""A tensor's number in a `Flow`; None for one that comes from all ranks, and all that follows."""


_CALL = nn.Module.__call__


class Origin(NamedTuple):
    function: Hashable
    operands: tuple[Node, ...]
    position: int = 0
    """Among the function's results."""


class Flow:
    def __init__(self) -> None:
        self.origins: list[Origin] = []
        self._known: dict[Origin, list[tuple[list[Any], int]]] = {}

    def copy(self) -> "Flow":
        other = Flow()
        other.origins = list(self.origins)
        other._known = {origin: list(each) for origin, each in self._known.items()}
        return other

    def node_for(self, origin: Origin, constants: list[Any]) -> int:
        """A number that varies in a trace matches any, from then on."""
        alike = self._known.setdefault(origin, [])
        node = next((node for own, node in alike if own == constants), len(self.origins))
        is_new = node == len(self.origins)
        if is_new or any(each is mock.ANY for each in tree_leaves(constants)):
            alike.append((constants, node))
        self.origins += [origin] if is_new else []
        return node


class _Same:
    """Compares by identity, and keeps that from being given to another."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.value is self.value

    def __hash__(self) -> int:
        return id(self.value)


class Follower(TorchFunctionMode, Unwatched):
    """Sees a script's own ops, and each call of one of `modules` as a whole."""

    def __init__(self, flow: Flow, modules: Container[int]) -> None:
        super().__init__()
        self.flow = flow
        self._modules = modules
        self._nodes: dict[int, tuple[Tensor, Node]] = {}  # Holding a tensor keeps its id taken.
        self._thread = threading.get_ident()
        self._is_following = False

    def call_module(self, module: nn.Module, node: Node, call: Callable[[], Any]) -> Any:
        raise NotImplementedError

    def peek(self, function: Callable[..., Any], tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
        """Python wants the tensor's values."""
        raise NotImplementedError

    def made(self, tensor: Tensor, node: Node) -> Tensor:
        self._nodes[id(tensor)] = tensor, node
        return tensor

    def node_of(self, tensor: Tensor) -> Node:
        if id(tensor) in self._nodes:
            return self._nodes[id(tensor)][1]
        return self.flow.node_for(Origin(_Same(tensor), ()), [])

    @contextmanager
    def following(self, inputs: dict[str, Any]) -> Iterator[None]:
        def call(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            is_ours = self._is_following and threading.get_ident() == self._thread
            if not (is_ours and id(module) in self._modules):
                return _CALL(module, *args, **kwargs)
            with self.aside():
                node = self._node_of_call(_Same(module), args, kwargs)
                output = self.call_module(module, node, lambda: _CALL(module, *args, **kwargs))
                return self._name_results(output, node)

        for name in inputs:
            self._name_results(
                inputs[name], self.flow.node_for(Origin(name, ()), []), as_they_are=True
            )
        with mock.patch.object(nn.Module, "__call__", call), self, self._set_following(True):
            yield

    @contextmanager
    def aside(self) -> Iterator[None]:
        with mock.patch.object(nn.Module, "__call__", _CALL), self._set_following(False):
            yield

    @contextmanager
    def left(self) -> Iterator[None]:
        """For a trace in the middle of a run. PyTorch itself leaves a mode that handles a call."""
        is_entered = _get_current_function_mode() is self
        with _pop_mode_temporarily() if is_entered else nullcontext():
            yield

    @contextmanager
    def _set_following(self, now: bool) -> Iterator[None]:
        before, self._is_following = self._is_following, now
        try:
            yield
        finally:
            self._is_following = before

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if not self._is_following:
            return func(*args, **kwargs)
        if func in PEEKS:
            return self.peek(func, *args, **kwargs)
        result = func(*args, **kwargs)
        if func is Tensor.contiguous:  # Whether it copies depends on the sizes.
            return self.made(result, self.node_of(args[0]))
        if func is Tensor.__setitem__:
            self._name_results(args[0], self._node_of_call(func, args, kwargs), as_they_are=True)
        elif any(isinstance(each, Tensor) for each in tree_leaves(result)):
            # An op that returns its operand unchanged leaves it its name.
            is_in_place = getattr(func, "__name__", "").endswith("_") and args and result is args[0]
            if is_in_place or not (args and result is args[0]):
                return self._name_results(result, self._node_of_call(func, args, kwargs))
        return result

    def _node_of_call(self, function: Hashable, args: Sequence[Any], kwargs: Any) -> Node:
        leaves = tree_leaves((tuple(args), kwargs))
        operands = tuple(self.node_of(each) for each in leaves if isinstance(each, Tensor))
        constants = [*kwargs, *(_constant(x) for x in leaves if not isinstance(x, Tensor))]
        return (
            None if None in operands else self.flow.node_for(Origin(function, operands), constants)
        )

    def _name_results(self, results: Any, call: Node, *, as_they_are: bool = False) -> Any:
        tensors = [each for each in tree_leaves(results) if isinstance(each, Tensor)]
        for position, tensor in enumerate(tensors):
            node = None if call is None else self.flow.node_for(Origin(None, (call,), position), [])
            named = self.made(tensor, node)
            if results is tensor and not as_they_are:
                return named
        return results


def _constant(value: Any) -> Any:
    """A number that follows from the inputs is the step's business."""
    if isinstance(value, SYMBOLIC) or type(value) is Number:
        return mock.ANY
    if isinstance(value, slice):
        return [_constant(each) for each in (value.start, value.stop, value.step)]
    if isinstance(value, torch.Size):
        return list(map(_constant, value))
    return value if isinstance(value, (*PLAIN, torch.dtype, torch.device)) else type(value)
