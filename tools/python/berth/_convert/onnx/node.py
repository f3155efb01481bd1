"""One node of a graph, as a module, so that reports and errors have its name."""

import inspect
from collections.abc import Sequence
from typing import Any

import onnx
from onnx import AttributeProto, NodeProto
from torch import Tensor, nn

from ..._errors import BerthError
from .known import Known
from .registry import DEFINITIONS, NEWEST_OPSET, OLDEST_OPSET, Definition
from .tensors import DTYPES, tensor_of, type_name

_TYPE_ATTRIBUTES = "to", "dtype"
_MISUSES = ArithmeticError, AssertionError, LookupError, RuntimeError, TypeError, ValueError
_LACKING = Definition(NotImplementedError)


class Node(nn.Module):
    def __init__(self, proto: NodeProto, opset: int, folder: str) -> None:
        super().__init__()
        self.name = proto.name or next(filter(None, proto.output), proto.op_type)
        is_standard = proto.domain in ("", "ai.onnx")
        self.op_type = proto.op_type if is_standard else f"{proto.domain}.{proto.op_type}"
        self.inputs, self.outputs = tuple(proto.input), tuple(proto.output)
        """An empty name stands for one that is left out."""
        self.definition = DEFINITIONS.get(self.op_type, _LACKING)
        self.lacks: list[str] = []
        """What it needs that Berth does not have."""
        self.keywords: dict[str, Any] = {}
        if self.definition is _LACKING:
            self.lacks.append(self.op_type)
        else:
            self._bind(proto, opset, folder)

    def forward(self, inputs: Sequence[Any]) -> list[Tensor]:
        return [each.tensor() if isinstance(each, Known) else each for each in self.call(inputs)]

    def call(self, inputs: Sequence[Any]) -> list[Any]:
        """An input is a tensor, a `Known` or None, and a result one of the first two."""
        arguments = list(inputs)
        for position, each in enumerate(inputs):
            if isinstance(each, Known):
                is_scalar = position in self.definition.scalars and not each.shape
                is_numbers = is_scalar or position in self.definition.known
                arguments[position] = each.numbers() if is_numbers else each.tensor()
        present = {"training": self.training, "input_type": inputs[0].dtype}
        keywords = {name: present.get(name, value) for name, value in self.keywords.items()}
        try:
            results = self.definition.function(*arguments, **keywords)
        except _MISUSES as error:
            raise BerthError(f"node '{self.name}' ({self.op_type}) fails: {error}") from error
        return [results] if isinstance(results, Tensor | Known) else list(results)

    def _bind(self, proto: NodeProto, opset: int, folder: str) -> None:
        if not onnx.defs.has(self.op_type, opset):
            self.lacks.append(f"{self.op_type} in opset {opset}")
            return
        schema = onnx.defs.get_schema(self.op_type, opset)
        oldest = onnx.defs.get_schema(self.op_type, max(opset, OLDEST_OPSET))
        if not oldest.since_version <= schema.since_version <= NEWEST_OPSET:
            self.lacks.append(f"{self.op_type} of opset {schema.since_version}")
        defaults = {
            name: self._value_of(each.default_value, folder)
            for name, each in schema.attributes.items()
            if each.default_value.name
        }
        given = {each.name: self._value_of(each, folder) for each in proto.attribute}
        taken = inspect.signature(self.definition.function).parameters
        self.lacks += [
            f"{self.op_type} with {name}={value}"
            for name, value in given.items()
            if name not in taken and value != defaults.get(name)
        ]
        context = {
            "opset": opset,
            "outputs": len(self.outputs),
            "training": None,
            "input_type": None,
        }
        offered = defaults | given | context
        self.keywords = {name: value for name, value in offered.items() if name in taken}

    def _value_of(self, attribute: AttributeProto, folder: str) -> Any:
        value = onnx.helper.get_attribute_value(attribute)
        if attribute.type == AttributeProto.STRING:
            return value.decode(errors="replace")
        if attribute.type == AttributeProto.STRINGS:
            return [each.decode(errors="replace") for each in value]
        is_tensor = attribute.type == AttributeProto.TENSOR
        if not (is_tensor or attribute.name in _TYPE_ATTRIBUTES):
            return value
        code = value.data_type if is_tensor else value
        if code not in DTYPES:
            self.lacks.append(f"the type {type_name(code)}")
            return None
        return Known.of(tensor_of(value, folder)) if is_tensor else DTYPES[code]
