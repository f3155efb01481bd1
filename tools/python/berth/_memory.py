"""The memory report."""

import html
import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any, Self

from ._errors import BerthError

Planner = Callable[..., str]
"""Runs `berth plan` on the model, with these flags besides its own, and returns what it prints."""


@dataclass(frozen=True, kw_only=True)
class Memory:
    """What a training step takes, as planned ahead of time. Print it for the report.

    The methods plan the model again, as it was when it was traced. They build and run nothing.
    """

    persistent_bytes: int
    """Parameters, buffers, optimizer state and inputs."""
    step_bytes: int
    """All the rest: activations, gradients, temporaries, workspaces and padding."""
    total_bytes: int
    """Their sum, which `budget` bounds."""
    saved_bytes: int
    """The most that is held at once between forward and backward, inputs aside."""
    offloaded_bytes: int
    """What waits in the host's memory or in files, outside of `total_bytes`."""
    transfer_bytes: int
    """What a step fetches and stores."""
    flops: int
    """Of the matmuls, convolutions and attention in a step."""
    skippable_flops: int
    """The part of those that is done only for the rows that are read."""
    extra_flops: float
    """The recomputed part of those, as a fraction of one forward pass."""
    precision: str
    """Of those products: "f32", "tf32", "bf16" or "f16"."""
    estimated_seconds: float
    """The cost model's rating of a step: good for comparing plans, not for predicting a machine."""
    graph_nodes: int
    """About how many kernels a step starts on a GPU; 0 for the CPU."""
    entries: Mapping[str, "Memory"] = field(default_factory=dict, hash=False, repr=False)
    """The same figures for each entry alone, such as "train" and "evaluate"."""

    # Like `_planner`, this is no field: it stays out of comparisons and `dataclasses.asdict`.
    _summary = ""
    _gradients = ()

    def why(self, name: str) -> str:
        """Why the tensors of a module, parameter, op or line ("model.py:41") are kept, or not."""
        return self._ask(f"--why={name}").rstrip("\n")

    def what_if(
        self, *, train: str | Iterable[str] | None = None, freeze: str | Iterable[str] | None = None
    ) -> Self:
        """The plan if only `train` trained, and `freeze` did not. Print it to see what that saves.

        A pattern matches whole parts of a dotted name, and `*` any text: "h.0", "lora_*".
        """
        flags = [
            f"--{name}={patterns if isinstance(patterns, str) else ','.join(patterns)}"
            for name, patterns in (("train", train), ("freeze", freeze))
            if patterns is not None
        ]
        report = json.loads(self._ask(*flags, "--json"))
        return self._from_report(report, partial(self._ask, *flags))

    def largest_batch(self, budget: int | str) -> int:
        """The largest first axis of the inputs for which a plan fits in `budget`."""
        report = json.loads(self._ask(f"--budget={budget}", "--largest-batch", "--json"))
        return int(report["largest_batch"])

    def curve(self) -> list[Self]:
        """Plans from the fastest to the smallest. The `total_bytes` of each is a budget for it."""
        return list(map(self._from_report, json.loads(self._ask("--curve", "--json"))["curve"]))

    def html(self) -> str:
        """A page that draws the arena, and needs no other file. A notebook shows it by itself."""
        return self._ask("--html=-")

    def _repr_html_(self) -> str | None:
        if vars(self).get("_planner") is None:
            return None
        return (
            '<iframe sandbox="allow-scripts" style="width: 100%; height: 600px; border: 0" '
            f'title="The memory of a step" srcdoc="{html.escape(self.html())}"></iframe>'
        )

    def _ask(self, *flags: str) -> str:
        planner: Planner | None = vars(self).get("_planner")
        if planner is None:
            raise BerthError("these are only figures; ask what berth.plan or step.memory gave")
        if any("\0" in flag for flag in flags):
            raise BerthError("a name cannot hold a null character")
        return planner(*flags)

    @classmethod
    def _from_report(cls, report: dict[str, Any], planner: Planner | None = None) -> Self:
        shared = {key: report[key] for key in ("precision", "offloaded_bytes")}
        entries = {e["name"]: cls._from_report(shared | e) for e in report.get("entries", ())}
        figures = {each.name: report[each.name] for each in fields(cls) if each.name != "entries"}
        memory = cls(**figures, entries=entries)
        vars(memory).update(_summary=report.get("summary", "").rstrip("\n"), _planner=planner)
        vars(memory).update(_gradients=report.get("gradients", ()))
        return memory

    def __str__(self) -> str:
        return self._summary or (
            f"{size_text(self.total_bytes)} in all: {size_text(self.persistent_bytes)} persistent, "
            f"and {size_text(self.step_bytes)} for the step "
            f"({size_text(self.saved_bytes)} saved for backward)"
            + ("" if self.precision == "f32" else f", with products in {self.precision}")
        )


def size_text(count: int) -> str:
    """Rounds up, as the driver does, so that what is printed is enough as a budget."""
    for shift, unit in ((40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")):
        if count >> shift:
            return f"{-(-10 * count >> shift) / 10:.1f} {unit}"
    return f"{count} B"
