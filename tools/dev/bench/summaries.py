"""Prints the benchmark's results as Markdown tables."""

from collections.abc import Iterable, Sequence
from statistics import median
from typing import Any

from lineup import CASES

MIB = 1 << 20
PYTORCH_MODES = "eager", "channels last", "by hand", "torch.compile"
PEERS = "eager", "torch.compile", "JAX", "ONNX Runtime", "ExecuTorch"
BUDGETS = "budget A", "budget B", "budget min"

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
    first, second = (result["contestants"][label] for label in (faster, slower))
    times = zip(second.get("beside_s", first["step_s"]), second["step_s"], strict=True)
    return float(median(theirs / ours for ours, theirs in times))


def share_of_ceiling(result: Result) -> float:
    ours = result["contestants"]["Berth"]
    rounds = zip(ours["step_s"], result["ceiling_flops_per_s"], strict=True)
    return float(median(ours["flops"] * ours["live_share"] / time / top for time, top in rounds))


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
    failures = "".join(f"{peer} fails: {why}\n" for peer, why in result["failures"].items())
    return _table([result["case"], *header], rows) + failures


def _speed_row(result: Result) -> list[str]:
    everyone = result["contestants"]
    best = min(
        (m for m in PYTORCH_MODES if m in everyone), key=lambda m: speedup(result, "Berth", m)
    )

    times = everyone["Berth"]["step_s"]
    return [
        f"`{result['case']}`",
        _figure(1e3 * median(times)),
        f"{(max(times) - min(times)) / median(times):.0%}",
        f"{share_of_ceiling(result):.0%}" if any(result["ceiling_flops_per_s"]) else "",
        f"{speedup(result, 'Berth', best):.2f} ({best})",
        " / ".join(_figure(everyone[each]["step_bytes"] / MIB) for each in ("Berth", best)),
        " / ".join(
            _figure(everyone[each]["compile_s"])
            for each in ("Berth", "torch.compile")
            if each in everyone
        ),
    ]


def _peer_row(result: Result) -> list[str]:
    def cell(peer: str) -> str:
        if peer not in result["contestants"]:
            return "fails" if peer in result["failures"] else ""
        size = _figure(result["contestants"][peer]["step_bytes"] / MIB)
        return f"{speedup(result, 'Berth', peer):.2f} in {size}"

    return [f"`{result['case']}`", *map(cell, PEERS)]


def _over_no_budget(result: Result, label: str, fact: str) -> float:
    return float(result["contestants"][label][fact] / result["contestants"]["Berth in C"][fact])


def _rating_row(result: Result) -> list[str]:
    def cell(label: str) -> str:
        if label not in result["contestants"]:
            return ""
        rated = _over_no_budget(result, label, "estimated_seconds")
        return f"{rated:.2f} / {speedup(result, 'Berth in C', label):.2f}"

    plain = result["contestants"]["Berth in C"]
    rated = plain["estimated_seconds"] * result["contestants"]["Berth"]["live_share"]
    return [f"`{result['case']}`", f"{median(plain['step_s']) / rated:.2f}", *map(cell, BUDGETS)]


def _rating_error(results: Sequence[Result]) -> str:
    errors = [
        abs(_over_no_budget(x, label, "estimated_seconds") / speedup(x, "Berth in C", label) - 1)
        for x in results
        for label in BUDGETS
        if label in x["contestants"]
    ]
    typical, most = median(errors), max(errors)
    return f"Over {len(errors)} plans, the median error is {typical:.1%}, the largest {most:.1%}.\n"


def _budget_row(result: Result) -> list[str]:
    everyone, row = result["contestants"], [f"`{result['case']}`"]
    for letter, bound in zip("AB", CASES[result["case"]].budgets or (), strict=True):
        label = f"budget {letter}"
        row.append(f"{everyone[label]['step_bytes'] / MIB:.1f} of {bound}")
        row.append(f"{speedup(result, 'Berth in C', label):.2f}")
    return [
        *row,
        f"{_over_no_budget(result, 'budget B', 'flops'):.2f}",
        f"{everyone['by hand']['step_bytes'] / MIB:.1f}",
        f"{speedup(result, 'budget B', 'by hand'):.2f}",
    ]


def summary(results: Sequence[Result]) -> str:
    header = ["workload", "step, ms", "spread", "of ceiling", "x fastest PyTorch"]
    header += ["MiB, Berth / that PyTorch", "compile, s: Berth / PyTorch"]
    text = _table(header, map(_speed_row, results))
    text += "\n" + _table(["workload", *PEERS], map(_peer_row, results))
    if budgeted := [result for result in results if "budget B" in result["contestants"]]:
        header = ["workload", "A: MiB", "time", "B: MiB", "time", "FLOPs"]
        text += "\n" + _table([*header, "by hand: MiB", "B x by hand"], map(_budget_row, budgeted))
    if rated := [result for result in results if "Berth in C" in result["contestants"]]:
        header = ["workload", "measured over rated", *BUDGETS]
        text += "\n" + _table(header, map(_rating_row, rated)) + "\n" + _rating_error(rated)
    return text
