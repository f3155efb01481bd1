"""Plots step time against step memory, with a panel for each workload."""

from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

COLUMNS = 4
STYLES = {  # Each contestant's name in the legend, colour and marker.
    "Berth": ("Berth", "#0b6bcb", "o"),
    "budget A": ("Berth, budget A", "#0b6bcb", "s"),
    "budget B": ("Berth, budget B", "#0b6bcb", "D"),
    "budget min": ("Berth, smallest", "#0b6bcb", "<"),
    "eager": ("PyTorch eager", "#d9480f", "o"),
    "channels last": ("eager, channels last", "#d9480f", "v"),
    "by hand": ("eager, tuned by hand", "#d9480f", "D"),
    "torch.compile": ("torch.compile", "#d9480f", "^"),
    "JAX": ("JAX", "#2f9e44", "P"),
    "ONNX Runtime": ("ONNX Runtime", "#7048e8", "X"),
    "ExecuTorch": ("ExecuTorch", "#495057", "*"),
}


def plot(results: Sequence[dict[str, Any]], path: Path) -> None:
    rows = len(results) // COLUMNS + 1  # The panel after the last holds the legend.
    figure = Figure(figsize=(3.1 * COLUMNS, 2.4 * rows + 0.6), layout="constrained")
    handles = {}
    for number, result in enumerate(results, start=1):
        panel = figure.add_subplot(rows, COLUMNS, number, title=result["case"], xscale="log")
        for label, facts in result["contestants"].items():
            if label not in STYLES:
                continue
            name, colour, marker = STYLES[label]
            times = [1e3 * seconds for seconds in facts["step_s"]]
            middle, size = median(times), facts["step_bytes"] / (1 << 20)
            panel.vlines(size, min(times), max(times), color=colour, linewidth=1)
            [handles[name]] = panel.plot(size, middle, marker, color=colour)
        low, high = panel.get_xlim()
        panel.set_xlim(low / 2, high * 2)
        panel.set_ylim(0, 1.05 * panel.get_ylim()[1])
        panel.xaxis.set_major_locator(LogLocator(subs=(1,) if high > 10 * low else (1, 2, 5)))
        panel.xaxis.set_major_formatter(FuncFormatter(lambda size, _: f"{size:g}"))
        panel.xaxis.set_minor_formatter(NullFormatter())
        panel.grid(alpha=0.3)
    legend = figure.add_subplot(rows, COLUMNS, len(results) + 1)
    legend.set_axis_off()
    legend.legend(handles.values(), handles.keys(), loc="center", frameon=False)
    figure.supxlabel("step memory, MiB")
    figure.supylabel("step time, ms")
    figure.savefig(path, dpi=90)
