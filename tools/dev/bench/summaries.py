"""Prints the benchmark's results as Markdown tables."""

from collections.abc import Iterable, Sequence
from statistics import median
from typing import Any

from lineup import CASES

MIB = 1 << 20
PYTORCH_MODES = "eager", "channels last", "by hand", "torch.compile"

Result = dict[str, Any]


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) + "\n"


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"


def _optional(facts: dict[str, Any], name: str, unit: float = 1) -> str:
    return _figure(facts[name] / unit) if name in facts else ""


def speedup(result: Result, faster: str, slower: str) -> float:
    """The median of the ratios within each round."""
    times = (result["contestants"][label]["step_s"] for label in (faster, slower))
    return float(median(theirs / ours for ours, theirs in zip(*times, strict=True)))


def share_of_ceiling(result: Result) -> float:
    ours = result["contestants"]["Berth"]
    return float(ours["flops"] / median(ours["step_s"]) / median(result["ceiling_flops_per_s"]))


def details(result: Result) -> str:
    def row(label: str, facts: dict[str, Any]) -> list[str]:
        times = [1e3 * seconds for seconds in facts["step_s"]]
        spread = f"{_figure(median(times))} ({_figure(min(times))} to {_figure(max(times))})"
        sizes = (_optional(facts, f"{n}_bytes", MIB) for n in ("step", "total", "peak_rss"))
        compiling = (_optional(facts, name) for name in ("compile_s", "cached_compile_s"))
        return [label, spread, *sizes, *compiling, f"{facts['first_loss']:.6g}"]

    header = ["step, ms", "step, MiB", "total, MiB", "RSS, MiB"]
    header += ["cold compile, s", "cached, s", "first loss"]
    rows = (row(label, facts) for label, facts in result["contestants"].items())
    return _table([result["case"], *header], rows)


def _speed_row(result: Result) -> list[str]:
    everyone = result["contestants"]
    best = min(
        (m for m in PYTORCH_MODES if m in everyone), key=lambda m: speedup(result, "Berth", m)
    )

    def ratio(faster: str, slower: str) -> str:
        return f"{speedup(result, faster, slower):.2f}" if slower in everyone else ""

    times = everyone["Berth"]["step_s"]
    return [
        f"`{result['case']}`",
        _figure(1e3 * median(times)),
        f"{(max(times) - min(times)) / median(times):.0%}",
        f"{share_of_ceiling(result):.0%}" if any(result["ceiling_flops_per_s"]) else "",
        f"{ratio('Berth', best)} ({best})",
        ratio("Berth", "eager"),
        ratio("Berth", "JAX"),
        ratio("Berth in C", "one thread"),
        " / ".join(_figure(everyone[each]["step_bytes"] / MIB) for each in ("Berth", best)),
        " / ".join(
            _figure(everyone[each]["compile_s"])
            for each in ("Berth", "torch.compile")
            if each in everyone
        ),
    ]


def _budget_row(result: Result) -> list[str]:
    everyone, row = result["contestants"], [f"`{result['case']}`"]
    for letter, bound in zip("AB", CASES[result["case"]].budgets or (), strict=True):
        label = f"budget {letter}"
        row.append(f"{everyone[label]['step_bytes'] / MIB:.1f} of {bound}")
        row.append(f"{speedup(result, 'Berth in C', label):.2f}")
    return [
        *row,
        f"{everyone['budget B']['extra_flops']:.2f}",
        f"{everyone['by hand']['step_bytes'] / MIB:.1f}",
        f"{speedup(result, 'budget B', 'by hand'):.2f}",
    ]


def summary(results: Sequence[Result]) -> str:
    header = ["workload", "step, ms", "spread", "of ceiling", "x fastest PyTorch", "x eager"]
    header += ["x JAX", "x one thread", "MiB, Berth / that PyTorch", "compile, s: Berth / PyTorch"]
    text = _table(header, map(_speed_row, results))
    if budgeted := [result for result in results if "budget B" in result["contestants"]]:
        header = ["workload", "A: MiB", "time", "B: MiB", "time", "redone"]
        text += "\n" + _table([*header, "by hand: MiB", "B x by hand"], map(_budget_row, budgeted))
    return text
