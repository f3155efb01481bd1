"""Measures Berth's matmul and convolutions beside oneDNN's, on the shapes that plans use.

    ./dev exec python tools/dev/bench/onednn.py [WORKLOAD | MODEL.mlir ...] [OPTION...]

The two take turns in one process, in f32, and each counts at its best burst. oneDNN's matmul is the
faster of its primitive and its sgemm, on the operands as they lie. Its convolution gets a weight
that is packed beforehand. It comes from Debian's libdnnl-dev.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cache
from math import prod
from pathlib import Path
from statistics import geometric_mean
from tempfile import TemporaryDirectory
from typing import Any

_ROUTINE = re.compile(r"berth::cpu::(matmul|convolution\w*)\((.*?)\);", re.DOTALL)
_VIEW = re.compile(r"View<(?:const )?(\w+)>\{(?:[^{}]*\{([^{}]*)\}, \{([^{}]*)\})?\}")
_WINDOW = re.compile(r"\.(?:size|stride|before|dilation) = \{([^{}]*)\}")
_WORKSPACE = re.compile(r"Workspace\{.*, (\d+)\}")


@dataclass(frozen=True)
class View:
    sizes: tuple[int, ...]
    strides: tuple[int, ...]


@dataclass(frozen=True)
class Call:
    """A routine of runtime/abi/Routines.h, as a plan calls it."""

    routine: str
    first: View
    second: View
    result: View
    window: tuple[int, ...]
    accumulates: bool
    workspace_bytes: int

    @property
    def flops(self) -> int:
        if self.routine == "matmul":
            return 2 * prod(self.result.sizes) * self.first.sizes[-1]
        _, weight, out = self._convolution_sizes()
        return 2 * prod(out) * prod(weight[1:])

    def __str__(self) -> str:
        if self.routine != "matmul":
            image, weight, _ = self._convolution_sizes()
            return f"{self.routine} {list(image)} by {list(weight)}, stride {self.window[2]}"
        lhs, rhs = (
            str(list(view.sizes)) + ("" if view.strides[-1] == 1 else "T")
            for view in (self.first, self.second)
        )
        return f"matmul {lhs} @ {rhs}" + (" + out" if self.accumulates else "")

    def encode(self) -> str:
        numbers = [self.workspace_bytes, int(self.accumulates), *(self.window or [0] * 8)]
        for view in (self.first, self.second, self.result):
            numbers += [len(view.sizes), *view.sizes, *view.strides]
        return " ".join([self.routine, *map(str, numbers)])

    def _convolution_sizes(self) -> tuple[tuple[int, ...], ...]:
        """Of the input, the weight and the output of the forward convolution."""
        first, second, result = self.first.sizes, self.second.sizes, self.result.sizes
        return {
            "convolution": (first, second, result),
            "convolutionInputGradient": (result, second, first),
            "convolutionWeightGradient": (first, result, second),
        }[self.routine]


@dataclass(frozen=True)
class Rates:
    """In FLOPs a second."""

    routine: str
    call: str
    berth: float
    onednn: float

    @property
    def ratio(self) -> float:
        return self.berth / self.onednn


def ceiling(threads: int) -> dict[str, float]:
    """FLOPs a second of oneDNN's large matmul, in "f32" and in "bf16", or 0 if the CPU has none."""
    output = _output_of(_ceiling_program()[0], threads=threads)
    return dict(zip(("f32", "bf16"), map(float, output.split()), strict=True))


def compare(models: Sequence[Path], threads: int, rounds: int = 5) -> list[Rates]:
    """Times each distinct f32 call in the plans that these graph files get without a budget."""
    with TemporaryDirectory(prefix="berth-bench-") as scratch:
        source = Path(scratch, "model")
        calls: dict[str, Call] = {}
        for model in models:
            flags = ["--optimizer=adamw", f"--threads={threads}"]
            _output_of("berth", "compile", model, *flags, "-o", source)
            calls |= {str(call): call for call in _calls_in(source)}
        program = _build("compare", Path(scratch, "build"), f"-DMODEL={source}")
        text = "\n".join(call.encode() for call in calls.values())
        output = _output_of(program, str(threads), str(rounds), threads=threads, given=text)
    return [
        Rates(call.routine, str(call), *(call.flops / float(x) for x in line.split()))
        for call, line in zip(calls.values(), output.splitlines(), strict=True)
    ]


def summarize(rates: Iterable[Rates]) -> dict[str, dict[str, Any]]:
    """Berth's rate as a multiple of oneDNN's, for "matmul" and for "convolution"."""
    kinds: dict[str, list[Rates]] = {}
    for each in rates:
        kinds.setdefault("matmul" if each.routine == "matmul" else "convolution", []).append(each)
    return {
        kind: {
            "shapes": len(group),
            "geometric_mean": geometric_mean(each.ratio for each in group),
            "least": min(each.ratio for each in group),
            "slowest": min(group, key=lambda each: each.ratio).call,
        }
        for kind, group in kinds.items()
    }


def write_graph(workload: str, folder: Path) -> Path:
    """A workload's graph file, traced without making its weights."""
    import torch

    from berth._lowering import Imported
    from berth._shapes import Signatures
    from berth._state.model import ModelState
    from berth._state.updates import updates_for
    from workloads import build

    with torch.device("meta"):
        built = build(workload)
    state = ModelState(built.model)
    file = folder / f"{workload}.mlir"
    imported = Imported(state, Signatures(built.inputs)).add_training()
    file.write_text(imported.ir(updates_for(state, None).groups))
    return file


@cache
def _ceiling_program() -> tuple[Path, TemporaryDirectory[str]]:
    """The cache keeps the folder until the process ends."""
    scratch = TemporaryDirectory(prefix="berth-bench-")
    return _build("ceiling", Path(scratch.name)), scratch


def _calls_in(source: Path) -> Iterator[Call]:
    for file in sorted(source.glob("model_kernels*.cpp")):
        for routine, arguments in _ROUTINE.findall(file.read_text()):
            found = _VIEW.findall(arguments)
            if any(element != "float" for element, _, _ in found):
                continue
            first, second, addend, result = (View(_numbers(x), _numbers(y)) for _, x, y in found)
            [workspace] = _WORKSPACE.findall(arguments)
            window = _numbers(",".join(_WINDOW.findall(arguments)))
            accumulates = routine == "matmul" and addend == result
            yield Call(routine, first, second, result, window, accumulates, int(workspace))


def _numbers(text: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"-?\d+", text)))


def _build(target: str, folder: Path, *options: str) -> Path:
    # The compiler that `berth.compile` would take.
    if "CXX" not in os.environ and (clang := shutil.which("clang++-22")):
        options += (f"-DCMAKE_CXX_COMPILER={clang}",)
    _output_of("cmake", "-S", Path(__file__).with_suffix(""), "-B", folder, *options)
    _output_of("cmake", "--build", folder, "--target", target, "--parallel", str(os.cpu_count()))
    return folder / target


def _output_of(*command: str | Path, threads: int = 1, given: str = "") -> str:
    # OpenMP's threads spin between calls, but for less than the pause before Berth's turn.
    environment = {**os.environ, "OMP_NUM_THREADS": str(threads), "GOMP_SPINCOUNT": "30000"}
    done = subprocess.run(command, env=environment, input=given, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{command[0]} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("models", nargs="*", metavar="MODEL", help="default: all workloads")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)), metavar="N")
    parser.add_argument("--rounds", type=int, default=5, metavar="N", help="default: 5")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write all figures here")
    args = parser.parse_args()
    if min(args.threads, args.rounds) < 1:
        parser.error("--threads and --rounds must be at least 1")
    files = [Path(name) for name in args.models if name.endswith(".mlir")]
    names = [name for name in args.models if not name.endswith(".mlir")]
    if names or not files:
        from workloads import WORKLOADS

        if unknown := set(names) - WORKLOADS.keys():
            parser.error(f"no workload {min(unknown)!r}; there are {', '.join(WORKLOADS)}")
        names = names or list(WORKLOADS)

    with TemporaryDirectory(prefix="berth-bench-") as scratch:
        files += [write_graph(name, Path(scratch)) for name in names]
        rates = compare(files, args.threads, args.rounds)
    top, summary = ceiling(args.threads), summarize(rates)

    print(f"{'GFLOP/s':<88}{'Berth':>8}{'oneDNN':>8}{'ratio':>8}")
    for each in rates:
        print(f"{each.call:<88}{each.berth / 1e9:8.1f}{each.onednn / 1e9:8.1f}{each.ratio:8.2f}")
    print(f"\nceiling: {top['f32'] / 1e9:.0f} in f32, {top['bf16'] / 1e9:.0f} in bf16")
    for kind, figures in summary.items():
        line = "{shapes} shapes, geometric mean {geometric_mean:.2f}, least {least:.2f} ({slowest})"
        print(f"{kind}: {line.format(**figures)}")
    if args.json:
        figures = {"ceiling": top, "summary": summary, "calls": list(map(asdict, rates))}
        args.json.write_text(json.dumps({"threads": args.threads, **figures}, indent=2) + "\n")


if __name__ == "__main__":
    main()
