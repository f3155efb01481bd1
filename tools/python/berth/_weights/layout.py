"""Where weights lie in a library's files, as runtime/checkpoints/Layouts.h takes it."""

from dataclasses import dataclass, field
from typing import Any

Shapes = dict[str, list[int]]
"""By the names of stored tensors."""


@dataclass
class Layout:
    weights: list[dict[str, Any]] = field(default_factory=list)
    """Each has a `weight`, and the `name` of a stored tensor or else `parts`."""
    unused: Shapes = field(default_factory=dict)
    adapter: dict[str, Any] | None = None

    def names(self) -> set[str]:
        return {each["weight"] for each in self.weights}

    def plain(self) -> dict[str, Any]:
        unused = [{"name": name, "shape": shape} for name, shape in self.unused.items()]
        fields = {"weights": self.weights, "unused": unused, "adapter": self.adapter}
        return {key: value for key, value in fields.items() if value}
