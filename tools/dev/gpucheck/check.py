"""Checks Berth on this machine's GPU, from one kernel to the whole.

Each check is a process of its own, and its result is written as soon as it ends. Most of their time
goes into compiling, so they run side by side, and take turns to measure. Run the command again to
go on: it skips what has passed. The exit status is 0 once all have passed, 1 if one has failed, and
2 if time ran out first. Times are reported, and never fail.
"""

import argparse
import contextlib
import fcntl
import json
import math
import os
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic
from typing import Any

HERE = Path(__file__).resolve().parent
MAX_SECONDS = 1800

_SMALL = "lora-mlp", "smollm-lora", "bert-base-full"
_TIMED_IN_BF16 = "smollm-lora", "gpt2-lora", "resnet50-full"
_TIMED_IN_F32 = "gpt2-lora", "gpt2-full", "smollm-lora", "bert-base-full", "vit-b16-lora"
CHECKS = [
    "kernel",
    *(f"gradients {name} {kind} small" for name in _SMALL for kind in ("f32", "bf16")),
    "gradients resnet50-full f32 small",
    # In bf16, batch statistics or 50 layers of kinks leave eager's own gradients mostly noise.
    "gradients resnet50-frozen-middle bf16 small thawed",
    "gradients gpt2-full f32 small min",
    "binding",
    *(f"gradients {name} bf16" for name in ("smollm-lora", "gpt2-lora")),
    "gradients frozen-middle-cnn bf16 thawed",
    "gradients bert-base-full f32",
    *("sanitizers smollm-lora bf16", "sanitizers resnet50-full bf16"),
    "sanitizers gpt2-full f32 min",
    *("memory smollm-lora bf16", "memory resnet50-full bf16", "memory gpt2-lora f32 min"),
    *(f"time {name}-bf16" for name in _TIMED_IN_BF16),
    *(f"time {name}" for name in _TIMED_IN_F32),
    "time llama-8b-lora",
    "tests",
]
"""The words after the first are the arguments of that function in checks.py."""


def environment(*, simulate: bool) -> dict[str, str]:
    folders = [str(HERE / "tools" / name) for name in ("python", "dev/bench", "dev")]
    found = os.environ | {
        "PYTHONPATH": os.pathsep.join(folders),
        "PATH": os.pathsep.join([str(HERE / "tools/python/berth/bin"), os.environ["PATH"]]),
        "PYTHONUNBUFFERED": "1",
    }
    return found | ({"CUDACXX": str(HERE / "test/simulator/nvcc")} if simulate else {})


def run(check: str, turns: Path, deadline: float, *, simulate: bool) -> dict[str, Any]:
    """The check's standard input is `turns`, on which it shares a lock until it must be alone."""
    with TemporaryDirectory() as scratch, turns.open() as turn:
        fcntl.flock(turn, fcntl.LOCK_SH)
        log, figures = Path(scratch, "log"), Path(scratch, "figures")
        start = monotonic()
        if start >= deadline:
            return {"status": "cut off"}
        with log.open("w") as file:
            process = subprocess.Popen(
                [sys.executable, "-m", "gpucheck.checks", str(figures), *check.split()],
                cwd=HERE,
                env=environment(simulate=simulate),
                stdin=turn,
                stdout=file,
                stderr=file,
                start_new_session=True,
            )
        try:
            status = "failed" if process.wait(min(deadline - start, MAX_SECONDS)) else "passed"
        except subprocess.TimeoutExpired:
            status = "cut off" if monotonic() >= deadline else "failed"
        finally:
            with contextlib.suppress(ProcessLookupError):  # Its compilers, too.
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        result: dict[str, Any] = {"status": status, "seconds": round(monotonic() - start, 1)}
        if status == "passed":
            return result | dict(json.loads(figures.read_text()))
        return result | {"log": log.read_text(errors="replace")[-20_000:]}


def show(check: str, result: dict[str, Any]) -> None:
    figures = (f"{key} {value}" for key, value in result.items() if key not in ("status", "log"))
    print(f"{result['status']:<8} {check:<50} {', '.join(figures)}", flush=True)
    if result["status"] == "failed":
        print(*result["log"].splitlines()[-12:], sep="\n", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--only", default="", metavar="REGEX", help="the checks that match")
    parser.add_argument("--time-limit", type=float, default=math.inf, metavar="SECONDS")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)), metavar="COUNT")
    parser.add_argument("--out", type=Path, default=HERE, metavar="FOLDER", help="for the results")
    parser.add_argument("--simulate", action="store_true", help="rehearse, with small models")
    parser.add_argument("--list", action="store_true", help="name the checks, and run none")
    args = parser.parse_args()
    checks = [check for check in CHECKS if re.search(args.only, check)]
    if args.list or not checks:
        print(*CHECKS, sep="\n")
        return 0 if args.list else 1

    out = args.out.resolve()
    out.mkdir(parents=True, exist_ok=True)
    file = out / ("rehearsal.json" if args.simulate else "results.json")
    results = json.loads(file.read_text()) if file.exists() else {}
    deadline = monotonic() + args.time_limit
    (turns := out / "turns.lock").touch()
    due = [check for check in checks if results.get(check, {}).get("status") != "passed"]
    with ThreadPoolExecutor(args.jobs) as pool:
        started = {pool.submit(run, x, turns, deadline, simulate=args.simulate): x for x in due}
        for future in as_completed(started):
            results[started[future]] = future.result()
            file.with_suffix(".partial").write_text(json.dumps(results, indent=1) + "\n")
            file.with_suffix(".partial").replace(file)
            show(started[future], future.result())
    turns.unlink()

    statuses = [results.get(check, {}).get("status") for check in checks]
    passed, failed = statuses.count("passed"), statuses.count("failed")
    where = " in the simulator" if args.simulate else ""
    unfinished = len(checks) - passed - failed
    print(f"{passed} passed{where}, {failed} failed, {unfinished} to go; see {file}")
    return 1 if failed else 2 if passed < len(checks) else 0


if __name__ == "__main__":
    sys.exit(main())
