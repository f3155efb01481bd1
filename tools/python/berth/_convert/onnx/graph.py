"""A module that runs an ONNX graph."""

from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any, TypeVar

from torch import Tensor, nn

from ..._errors import BerthError
from ..source import Input, Logits, Source
from .demands import MEASURES, Demands, is_measured, takes_known
from .known import Known, fold
from .node import Node

_Value = TypeVar("_Value")

_LARGEST_LITERAL = 64
_MASKING = 1e30
"""No weight is this large, but what a mask adds to scores is."""


class Graph(Source):
    def __init__(
        self,
        nodes: Sequence[Node],
        inputs: Mapping[str, Input],
        outputs: Sequence[str],
        initializers: Mapping[str, Tensor],
        constants: Mapping[str, Tensor],
    ) -> None:
        super().__init__(inputs, outputs)
        values = {**initializers, **constants}
        self._scalars = {name for name, value in values.items() if value.ndim == 0}
        demands = Demands(nodes, outputs, self._scalars)
        self._nodes = demands.nodes
        for node in self._nodes:
            self._modules[self._module_name(node)] = node
        self._known = {name: Known.of(x) for name, x in values.items() if name in demands.known}
        statistics = {
            name
            for node in self._nodes
            for position, name in enumerate(node.inputs)
            if position in node.definition.statistics
        }
        # The tables are written directly, since `register_parameter` takes no dot in a name.
        for name, value in values.items():
            if name not in demands.tensors:
                continue
            is_steady = name in self._known or name in statistics or name in constants
            largest_literal = _LARGEST_LITERAL if name in constants else 1
            if value.is_floating_point() and not is_steady:
                self._parameters[name] = nn.Parameter(value, _looks_learned(value))
            elif value.numel() <= largest_literal and name not in statistics:
                self._known[name] = Known.of(value)
            else:
                self._buffers[name] = value

    def forward(self, inputs: Mapping[str, Tensor], outputs: Sequence[str]) -> list[Tensor]:
        demands = Demands(self._nodes, outputs, self._scalars)
        known = dict(self._known)
        tensors = {name: x.tensor() for name, x in known.items() if name in demands.tensors}
        for table in (self._parameters, self._buffers, inputs):
            tensors |= {name: x for name, x in table.items() if x is not None}
        for node in demands.nodes:
            if any(name in demands.known for name in node.outputs):
                known.update(zip(node.outputs, _folded(node, tensors, known), strict=False))
            if not demands.tensors.isdisjoint(node.outputs):
                results = node(self._arguments(node, tensors, known))
                tensors.update(zip(node.outputs, results, strict=False))
        return [_look_up(name, tensors) for name in outputs]

    def inputs_behind(self, outputs: Sequence[str]) -> list[str]:
        needed = Demands(self._nodes, outputs, self._scalars).tensors
        return [name for name in self.inputs if name in needed]

    def logits_behind(self, output: str, activation: str) -> Logits | None:
        for node in reversed(self._nodes):
            if output in node.outputs and node.op_type == activation:
                return Logits(node.inputs[0], node.keywords.get("axis"))
            if output in node.outputs and node.op_type == "Identity":
                output = node.inputs[0]
        return None

    def _arguments(
        self, node: Node, tensors: Mapping[str, Tensor], known: Mapping[str, Known]
    ) -> list[Any]:
        def argument(position: int, name: str) -> Any:
            if takes_known(node, position, self._scalars):
                return _look_up(name, known)
            is_borrowed = position in node.definition.statistics and name not in self._buffers
            return _look_up(name, tensors).clone() if is_borrowed else _look_up(name, tensors)

        return [argument(n, name) if name else None for n, name in enumerate(node.inputs)]

    def _module_name(self, node: Node) -> str:
        """Exporters name nodes like `/encoder/layer.0/MatMul`, which reports group by dots."""
        stem = node.name.strip("/").replace("/", ".") or node.op_type
        names = (f"{stem}_{number}" if number else stem for number in count())
        return next(name for name in names if name not in self._modules)


def _folded(node: Node, tensors: Mapping[str, Tensor], known: Mapping[str, Known]) -> list[Known]:
    def argument(position: int, name: str) -> Known:
        if not is_measured(node, position):
            return _look_up(name, known)
        return Known((), (0,), _look_up(name, tensors).dtype)

    if node.op_type in MEASURES:
        return list(node.call([_look_up(node.inputs[0], tensors)]))
    inputs = [argument(n, name) if name else None for n, name in enumerate(node.inputs)]
    return fold(node.op_type, node, inputs)


def _look_up(name: str, values: Mapping[str, _Value]) -> _Value:
    if name not in values:
        raise BerthError(f"the graph uses '{name}', which Berth does not compute")
    return values[name]


def _looks_learned(value: Tensor) -> bool:
    """Exporters also make initializers of masks, and of numbers such as an epsilon."""
    return value.ndim > 0 and value.numel() > 0 and bool(value.abs().max() < _MASKING)
