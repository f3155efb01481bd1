"""Definitions of ATen ops by other PyTorch ops, where PyTorch has none that serves."""

from . import functions, layers, ordering, scatters

__all__ = ["functions", "layers", "ordering", "scatters"]
