"""Makes an ONNX model a PyTorch module, which Berth then traces like any other.

It needs the `onnx` package, so nothing imports it before a file turns out to be one.
"""

from . import ops as ops
from .graph import Graph
from .reading import NotOnnxError, graph_of, read

__all__ = ["Graph", "NotOnnxError", "graph_of", "read"]
