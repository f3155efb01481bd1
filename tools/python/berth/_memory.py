"""The memory report."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Self


@dataclass(frozen=True, kw_only=True)
class Memory:
    """What a training step takes, as planned ahead of time."""

    persistent_bytes: int
    """Parameters, buffers, optimizer state and inputs."""
    step_bytes: int
    """All the rest: activations, gradients, temporaries, workspaces and padding."""
    total_bytes: int
    """Their sum, which `budget` bounds."""
    saved_bytes: int
    """The most that is held at once between forward and backward, inputs aside."""
    flops: int
    """Of the matmuls, convolutions and attention in a step."""
    extra_flops: float
    """The recomputed part of those, as a fraction of one forward pass."""
    precision: str
    """Of those products: "f32", "tf32" or "bf16"."""
    entries: Mapping[str, "Memory"] = field(default_factory=dict, hash=False, repr=False)
    """The same figures for each entry alone, such as "train" and "evaluate"."""

    @classmethod
    def _from_report(cls, report: dict[str, Any]) -> Self:
        shared = {"precision": report["precision"]}
        entries = {e["name"]: cls._from_report(shared | e) for e in report.get("entries", ())}
        figures = {each.name: report[each.name] for each in fields(cls) if each.name != "entries"}
        return cls(**figures, entries=entries)

    def __str__(self) -> str:
        whole = (
            f"{_size(self.total_bytes)} in all: {_size(self.persistent_bytes)} persistent, and "
            f"{_size(self.step_bytes)} for the step ({_size(self.saved_bytes)} saved for backward)"
            + ("" if self.precision == "f32" else f", with products in {self.precision}")
        )
        parts = [f"  {name}: {_size(each.step_bytes)}" for name, each in self.entries.items()]
        return "\n".join([whole, *parts]) if len(parts) > 1 else whole


def _size(count: int) -> str:
    for shift, unit in ((30, "GiB"), (20, "MiB"), (10, "KiB")):
        if count >> shift:
            return f"{count / (1 << shift):.1f} {unit}"
    return f"{count} B"
