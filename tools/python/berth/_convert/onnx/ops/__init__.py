"""ONNX's ops, written in PyTorch's. Importing a file here registers its definitions."""

from . import elementwise, indexing, layers, movement, recurrent, reductions, resizing, windows

__all__ = [
    "elementwise",
    "indexing",
    "layers",
    "movement",
    "recurrent",
    "reductions",
    "resizing",
    "windows",
]
