"""Reads a `.pt2` file, which holds a program of `torch.export`."""

from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import sympy
import torch
from torch import Tensor, fx, nn
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind, TensorArgument
from torch.utils._sympy.value_ranges import bound_sympy

from .._errors import BerthError
from .source import Input, Logits, Source, axis_name

_aten = torch.ops.aten
_IN_EVAL_MODE = {"train": False, "training": False, "dropout_p": 0.0, "use_input_stats": False}
_ACTIVATIONS = {
    "Softmax": (_aten.softmax.int, _aten._softmax.default),
    "Sigmoid": (_aten.sigmoid.default,),
}
_USUAL_LOWEST = 2
"""What `torch.export` takes a size to be at least, unless it is told more."""


def load_program(path: Path) -> "Program":
    try:
        with path.open("rb") as file:  # Given a path, PyTorch insists on its suffix.
            exported = torch.export.load(file)
    except Exception as error:
        raise BerthError(f"PyTorch {torch.__version__} cannot load '{path}': {error}") from None
    return Program(exported)


class Program(Source):
    def __init__(self, exported: ExportedProgram) -> None:
        specs = exported.graph_signature
        outputs = [
            each.arg.name
            for each in specs.output_specs
            if each.kind in (OutputKind.USER_OUTPUT, OutputKind.LOSS_OUTPUT)
            and isinstance(each.arg, TensorArgument)
        ]
        super().__init__({}, outputs)
        self._nodes = {node.name: node for node in exported.graph.nodes if node.op != "output"}
        self._attributes = dict(exported.graph_module.named_children())
        self._updates = dict(specs.buffers_to_mutate)
        self._state_names: dict[str, str] = {}
        self._constants: dict[str, Any] = {}
        self._lowest: dict[str, int] = {}
        self._by_place: dict[Hashable, nn.Parameter] = {}
        """Tied weights come back from a file as tensors that only share their memory."""
        if not outputs or specs.user_inputs_to_mutate:
            raise BerthError("the program returns no tensor, or writes to one of its inputs")
        size_names: dict[sympy.Expr, str] = {}
        for spec in specs.input_specs:
            name = spec.arg.name
            if not isinstance(spec.arg, TensorArgument):
                if not hasattr(spec.arg, "value"):
                    raise BerthError(f"the program's input '{name}' is no tensor or constant")
                self._constants[name] = spec.arg.value
            elif spec.kind == InputKind.USER_INPUT:
                self._add_input(name, exported.range_constraints, size_names)
            else:
                assert spec.target is not None
                tensor = (exported.state_dict | exported.constants)[spec.target]
                self._add_state(spec.target, tensor, is_parameter=spec.kind == InputKind.PARAMETER)
                self._state_names[name] = spec.target

    def forward(self, inputs: Mapping[str, Tensor], outputs: Sequence[str]) -> list[Tensor]:
        self._require_lowest(inputs)
        # In eval mode, what the program writes to its buffers goes to copies.
        state: dict[str, Any] = self._parameters | {
            name: x if x is None or self.training else x.clone()
            for name, x in self._buffers.items()
        }
        values = {name: state[target] for name, target in self._state_names.items()}
        values |= self._constants | dict(inputs)
        for node in self._nodes_within_reach(inputs):
            if node.op == "get_attr":
                values[node.name] = self._attributes[str(node.target)]
            elif node.op == "call_function":
                values[node.name] = self._call(node, values)
        for name, target in self._updates.items():
            if name in values:
                state[target].copy_(values[name].detach())
        return [values[name] for name in outputs]

    def inputs_behind(self, outputs: Sequence[str]) -> list[str]:
        """Writes in place leave no edge to follow, so a program that has any needs all inputs."""
        if any(map(self._writes_to_a_result, self._nodes.values())):
            return list(self.inputs)
        needed = set(outputs)
        for node in reversed(self._nodes.values()):
            if node.name in needed:
                needed.update(each.name for each in node.all_input_nodes)
        return [name for name in self.inputs if name in needed]

    def logits_behind(self, output: str, activation: str) -> Logits | None:
        node = self._nodes[output]
        if node.target not in _ACTIVATIONS[activation]:
            return None
        axis = cast(int, node.args[1]) if activation == "Softmax" else None
        return Logits(node.all_input_nodes[0].name, axis)

    def _nodes_within_reach(self, inputs: Mapping[str, Tensor]) -> list[fx.Node]:
        out_of_reach = self.inputs.keys() - inputs.keys()
        for node in self._nodes.values():
            if any(each.name in out_of_reach for each in node.all_input_nodes):
                out_of_reach.add(node.name)
        return [node for name, node in self._nodes.items() if name not in out_of_reach]

    def _writes_to_a_result(self, node: fx.Node) -> bool:
        schema = getattr(node.target, "_schema", None)
        return bool(schema and schema.is_mutable) and (
            node.all_input_nodes[0].name not in self._state_names
        )

    def _call(self, node: fx.Node, values: Mapping[str, Any]) -> Any:
        function: Any = node.target
        args = list(fx.map_arg(node.args, lambda each: values[each.name]))
        kwargs = dict(fx.map_arg(node.kwargs, lambda each: values[each.name]))
        if not self.training and hasattr(function, "_schema"):
            names = [argument.name for argument in function._schema.arguments]
            given = dict(zip(names, args, strict=False)) | kwargs
            # A norm that keeps no statistics always uses those of the batch.
            if given.get("running_mean") is not None or "norm" not in function.name():
                given = {name: _IN_EVAL_MODE.get(name, x) for name, x in given.items()}
            args, kwargs = list(given.values())[: len(args)], {name: given[name] for name in kwargs}
        return function(*args, **kwargs)

    def _require_lowest(self, inputs: Mapping[str, Tensor]) -> None:
        """The branch that the trace takes here narrows the sizes."""
        for name, tensor in inputs.items():
            for axis, size in zip(self.inputs[name].axes, tensor.shape, strict=True):
                if isinstance(axis, str) and size < self._lowest[axis]:
                    raise BerthError(
                        f"the program needs '{axis}' to be {self._lowest[axis]} or more"
                    )

    def _add_input(self, name: str, ranges: Any, size_names: dict[sympy.Expr, str]) -> None:
        example = self._nodes[name].meta["val"]
        axes: list[int | str] = []
        for number, size in enumerate(example.shape):
            if isinstance(size, int) or size.node.expr.is_Integer:
                axes.append(int(size))
                continue
            axis = size_names.setdefault(size.node.expr, axis_name(name, number))
            axes.append(axis)
            limits = bound_sympy(size.node.expr, ranges)
            self._lowest[axis] = int(limits.lower) if limits.lower > _USUAL_LOWEST else 1
            if isinstance(limits.upper, sympy.Integer):
                self.bounds[axis] = int(limits.upper)
        self.inputs[name] = Input(example.dtype, tuple(axes))

    def _add_state(self, name: str, tensor: Tensor, *, is_parameter: bool) -> None:
        """The tables are written directly, since `register_parameter` takes no dot in a name."""
        if not is_parameter:
            self._buffers[name] = tensor.detach().cpu()
            return
        place = tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype
        own = nn.Parameter(tensor.detach().cpu(), tensor.requires_grad)
        self._parameters[name] = self._by_place.setdefault(place, own)
