"""Lowerings from ATen ops to graph ops, by topic.

An op belongs here only if PyTorch has no decomposition of it, or if that would lose a composite,
or change a gradient (at ties, say).
"""

from . import (
    creation,
    elementwise,
    grouped,
    indexing,
    layers,
    losses,
    movement,
    quantized,
    reductions,
    windows,
)

__all__ = [
    "creation",
    "elementwise",
    "grouped",
    "indexing",
    "layers",
    "losses",
    "movement",
    "quantized",
    "reductions",
    "windows",
]
