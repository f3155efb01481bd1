"""The ops that have a definition in PyTorch."""

from collections.abc import Callable, Container
from dataclasses import dataclass
from typing import Any, TypeVar

OLDEST_OPSET, NEWEST_OPSET = 7, 29
"""The definitions hold for these. Before them, broadcasting was another thing."""

EXPANDED = (
    "Attention",
    "BlackmanWindow",
    "CenterCropPad",
    "HammingWindow",
    "HannWindow",
    "MeanVarianceNormalization",
    "RotaryEmbedding",
    "SwiGLU",
)
"""Ops that are replaced by ONNX's own definition of them."""

_Function = TypeVar("_Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Definition:
    """`function` takes a node's inputs in order, and its attributes by name. So one parameter
    serves for an attribute that a later opset has made an input.

    It may also ask for `opset`, the count of `outputs`, the `input_type` of its first input, and
    whether the model is `training`.
    """

    function: Callable[..., Any]
    known: Container[int] = ()
    """The inputs that must be known ahead of time, and that come as Python's numbers and lists."""
    scalars: Container[int] = ()
    """Those that come as a number if they are a constant without axes."""
    statistics: Container[int] = ()
    """Those that it updates in place, and that no gradient trains."""


DEFINITIONS: dict[str, Definition] = {}


def defines(op_type: str, **inputs: Container[int]) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        DEFINITIONS[op_type] = Definition(function, **inputs)
        return function

    return register
