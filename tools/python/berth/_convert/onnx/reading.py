"""Reads an ONNX file, and refuses in one error all that Berth lacks for it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import onnx
import onnx.inliner
from google.protobuf.message import DecodeError, EncodeError
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper

from ..._errors import BerthError
from ..source import Input, axis_name
from .demands import Demands
from .graph import Graph
from .node import Node
from .registry import EXPANDED
from .tensors import DTYPES, tensor_of, type_name

_NAMES_IN_A_LINE = 8
_ONNX_ERRORS = (
    onnx.checker.ValidationError,
    onnx.shape_inference.InferenceError,
    EncodeError,
    OSError,
    RuntimeError,
    TypeError,
    ValueError,
)
_CONSTANT_TYPES = {
    "value_float": TensorProto.FLOAT,
    "value_floats": TensorProto.FLOAT,
    "value_int": TensorProto.INT64,
    "value_ints": TensorProto.INT64,
}


class NotOnnxError(BerthError):
    """The file is something else, or is cut short."""


def read(path: Path) -> Graph:
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError as error:
        raise NotOnnxError(str(error)) from None
    if not (model.ir_version and model.graph.output):
        raise NotOnnxError("it has no graph")
    try:
        graph = graph_of(model, str(path.parent))
        onnx.checker.check_model(path)  # Afterwards, since it stops at the first unknown op.
    except _ONNX_ERRORS as error:
        raise BerthError(f"cannot read '{path}': {error}") from None
    return graph


def graph_of(model: ModelProto, folder: str = "") -> Graph:
    """External data is looked for in `folder`."""
    opset = _opset_of(model)
    copies = _copies_of_weights(model)
    graph = _inlined(model).graph
    outputs = [each.name for each in graph.output]
    initializers = {each.name: each for each in graph.initializer}
    inputs = {each.name: each for each in graph.input if each.name not in initializers}
    constants, nodes = {}, []
    for proto in graph.node:
        if not copies.isdisjoint(proto.output):
            initializers[proto.output[0]] = initializers[proto.input[0]]
        elif (constant := _constant_of(proto)) is not None:
            constants[proto.output[0]] = constant
        else:
            nodes.append(Node(proto, opset, folder))

    values = initializers | constants
    demands = Demands(nodes, outputs, {name for name, x in values.items() if not x.dims})
    needed = demands.tensors | demands.known.keys()
    values = {name: each for name, each in values.items() if name in needed}
    inputs = {name: each for name, each in inputs.items() if name in needed}
    sparse = [each.values.name for each in graph.sparse_initializer if each.values.name in needed]
    _require_supported(demands, inputs, values, sparse)
    return Graph(
        demands.nodes,
        {name: _input_of(each) for name, each in inputs.items()},
        outputs,
        {name: tensor_of(x, folder) for name, x in values.items() if name not in constants},
        {name: tensor_of(x, folder) for name, x in values.items() if name in constants},
    )


def _opset_of(model: ModelProto) -> int:
    newest = onnx.defs.onnx_opset_version()
    opset = max((x.version for x in model.opset_import if x.domain in ("", "ai.onnx")), default=0)
    if opset > newest:
        raise BerthError(f"the model has opset {opset}, but onnx knows only {newest}; upgrade onnx")
    return int(opset)


def _inlined(model: ModelProto) -> ModelProto:
    """Without calls of the file's own functions, and with ONNX's definition of some ops."""
    if model.functions:
        model = onnx.inliner.inline_local_functions(model)
    if any(node.op_type in EXPANDED for node in model.graph.node):
        typed = onnx.shape_inference.infer_shapes(model)  # A definition may depend on types.
        names = [("", name) for name in EXPANDED]
        model = onnx.inliner.inline_selected_functions(typed, names, inline_schema_functions=True)
    return model


def _copies_of_weights(model: ModelProto) -> set[str]:
    """PyTorch's exporter stores weights that happen to be equal only once. They train apart."""
    if model.producer_name != "pytorch":
        return set()
    stored = {each.name for each in model.graph.initializer}
    return {
        node.output[0]
        for node in model.graph.node
        if (node.op_type, len(node.input), len(node.output)) == ("Identity", 1, 1)
        and node.input[0] in stored
    }


def _constant_of(node: NodeProto) -> TensorProto | None:
    if (node.op_type, len(node.attribute), len(node.output)) != ("Constant", 1, 1):
        return None
    [attribute] = node.attribute
    if attribute.name not in _CONSTANT_TYPES:
        return attribute.t if attribute.name == "value" else None
    value, code = helper.get_attribute_value(attribute), _CONSTANT_TYPES[attribute.name]
    if isinstance(value, list):
        return helper.make_tensor("", code, [len(value)], value)
    return helper.make_tensor("", code, [], [value])


def _input_of(info: ValueInfoProto) -> Input:
    tensor = info.type.tensor_type
    axes: list[int | str] = []
    for number, axis in enumerate(tensor.shape.dim):
        if axis.HasField("dim_value") and axis.dim_value >= 0:
            axes.append(axis.dim_value)
        else:  # Exporters give these words to sizes that have nothing in common.
            is_named = axis.dim_param not in ("", "?", "-1", "None")
            axes.append(axis.dim_param if is_named else axis_name(info.name, number))
    return Input(DTYPES[tensor.elem_type], tuple(axes))


def _require_supported(
    demands: Demands,
    inputs: Mapping[str, ValueInfoProto],
    values: Mapping[str, TensorProto],
    sparse: Iterable[str],
) -> None:
    places: dict[str, list[str]] = defaultdict(list)
    for node in demands.nodes:
        for lack in node.lacks:
            places[lack].append(node.name)
    for name, info in inputs.items():
        tensor = info.type.tensor_type
        if not tensor.HasField("shape"):
            places["an input that is no tensor of known rank"].append(name)
        elif tensor.elem_type not in DTYPES:
            places[f"the type {type_name(tensor.elem_type)}"].append(name)
        if asker := demands.known.get(name):
            problem = f"{asker.op_type} with sizes or settings from the values of input '{name}'"
            places[problem].append(asker.name)
    for name, value in values.items():
        if value.data_type not in DTYPES:
            places[f"the type {type_name(value.data_type)}"].append(name)
    for name in sparse:
        places["a sparse initializer"].append(name)
    if places:
        lines = (f"  {lack}: {_listed(names)}" for lack, names in places.items())
        raise BerthError("\n".join(["the model uses what Berth does not support:", *lines]))


def _listed(names: Sequence[str]) -> str:
    more = len(names) - _NAMES_IN_A_LINE
    shown = ", ".join(map(repr, names[:_NAMES_IN_A_LINE]))
    return f"{shown} and {more} more" if more > 0 else shown
