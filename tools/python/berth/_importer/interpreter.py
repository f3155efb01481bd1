"""Walks an exported graph, and feeds its ops to the tracer."""

import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg
from torch.utils._pytree import tree_leaves, tree_map_only

from .capture import location_of
from .ir import Location, UnsupportedError
from .precision import follows_autocast
from .tracer import Tracer, is_assertion, tensors_in

_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_UNKNOWN = object()
"""Stands for a number, or a tensor's shape, that depends on data."""


class Interpreter:
    def __init__(self) -> None:
        self.tracer = Tracer()
        self.problems: list[tuple[Location, str]] = []
        """Those that are errors whether or not the loss depends on them."""
        self._autocasting = {each: torch.is_autocast_enabled(each) for each in ("cpu", "cuda")}

    def run(self, module: GraphModule, inputs: Sequence[Any]) -> Any:
        arguments = iter(inputs)
        results: dict[Node, Any] = {}
        for node in module.graph.nodes:
            args, kwargs = map_arg((node.args, node.kwargs), results.__getitem__)
            if node.op == "placeholder":
                results[node] = next(arguments)
            elif node.op == "get_attr":
                results[node] = operator.attrgetter(node.target)(module)
            elif node.op == "output":
                return args[0]
            else:
                results[node] = self._call(node, args, dict(kwargs))
        raise AssertionError("an exported graph has an output")

    def _call(self, node: Node, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        op, name, example = node.target, str(node.target), node.meta.get("val")
        if op is operator.getitem:
            return _UNKNOWN if args[0] is _UNKNOWN else args[0][args[1]]
        if name == "wrap_with_set_grad_enabled":
            outer, self.tracer.grad_enabled = self.tracer.grad_enabled, args[0]
            results = self.run(args[1], args[2:])
            self.tracer.grad_enabled = outer
            return results
        if name == "wrap_with_autocast":
            with self._autocast(device_type=args[0], enabled=args[2]):
                return self.run(args[4], args[5:])
        if is_assertion(op) or name.startswith("profiler."):
            return None

        self.tracer.location = location = location_of(node)
        follows_unknown = any(leaf is _UNKNOWN for leaf in tree_leaves((args, kwargs)))
        if _depends_on_data(example):
            if not follows_unknown:
                self.problems.append((location, f"{name}, whose result's size or value is data"))
            return _UNKNOWN
        if follows_unknown:
            return self.tracer.give_up("", (args, kwargs), example)
        try:
            if not isinstance(op, OpOverload):
                raise UnsupportedError
            args, kwargs = self._autocast_operands(op, (args, kwargs), example)
            return self.tracer.run(op, args, kwargs, example)
        except (UnsupportedError, RuntimeError) as error:  # PyTorch's, if it cannot run on meta.
            how = str(error) if isinstance(error, UnsupportedError) else ""
            problem = f"{name.replace('wrap_with_', 'torch.')} {how}".strip()
            if not isinstance(op, OpOverload) or op._schema.is_mutable or not tensors_in(example):
                self.problems.append((location, problem))
            return self.tracer.give_up(problem, (args, kwargs), example)

    @contextmanager
    def _autocast(self, device_type: str, enabled: bool) -> Iterator[None]:
        outer = self._autocasting, self.tracer.exact
        self._autocasting, self.tracer.exact = {**outer[0], device_type: enabled}, not enabled
        yield
        self._autocasting, self.tracer.exact = outer

    def _autocast_operands(self, op: OpOverload, operands: Any, example: Any) -> Any:
        """Export records the types that autocast gave the results, but not its conversions."""
        result = next(iter(tensors_in(example)), None)
        if result is None or not result.is_floating_point():
            return operands
        device_type = result.device.type
        if not self._autocasting.get(device_type) or not follows_autocast(op, device_type):
            return operands

        def convert(x: Tensor) -> Tensor:
            eligible = x.is_floating_point() and x.dtype not in (torch.float64, result.dtype)
            return self.tracer.converted(x, result.dtype) if eligible else x

        return tree_map_only(Tensor, convert, operands)


def _depends_on_data(example: Any) -> bool:
    return any(
        isinstance(size, _SYMBOLIC)
        for leaf in tree_leaves(example)
        for size in (leaf.shape if isinstance(leaf, Tensor) else [leaf])
    )
