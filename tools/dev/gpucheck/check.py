"""Checks Berth on this machine's GPU, from one kernel to the whole.

Each check is a process of its own, and its result is written as soon as it ends. Run the command
again to go on: it skips what has passed. The exit status is 0 once all have passed, 1 if one has
failed, and 2 if time ran out first. Times are reported, and never fail.
"""

import argparse
import contextlib
import json
import math
import os
import re
import signal
import subprocess
import sys
from pathlib import Path
from time import monotonic
from typing import Any

HERE = Path(__file__).resolve().parent
MAX_SECONDS = {"tests": 3600, "time": 900}
USUAL_SECONDS = 300

_SMALL = "lora-mlp", "smollm-lora", "bert-base-full"
_TIMED = "smollm-lora-bf16", "gpt2-lora-bf16", "resnet50-full-bf16", "gpt2-lora", "gpt2-full"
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
    *("memory smollm-lora bf16", "memory resnet50-full bf16", "memory gpt2-lora f32 min"),
    *("sanitizers smollm-lora bf16", "sanitizers resnet50-full bf16"),
    "sanitizers gpt2-full f32 min",
    *(f"time {name}" for name in (*_TIMED, "smollm-lora", "bert-base-full", "vit-b16-lora")),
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


def run(check: str, out: Path, seconds: float, *, simulate: bool) -> dict[str, Any]:
    log, figures = out / "latest.log", out / "latest.json"
    figures.unlink(missing_ok=True)
    command = [sys.executable, "-m", "gpucheck.checks", str(figures), *check.split()]
    start = monotonic()
    with log.open("w") as file:
        process = subprocess.Popen(
            command,
            cwd=HERE,
            env=environment(simulate=simulate),
            stdout=file,
            stderr=file,
            start_new_session=True,
        )
    try:
        status = "failed" if process.wait(seconds) else "passed"
    except subprocess.TimeoutExpired:
        status = "cut off"
    finally:
        with contextlib.suppress(ProcessLookupError):  # Its compilers, too.
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    result: dict[str, Any] = {"status": status, "seconds": round(monotonic() - start, 1)}
    if status == "passed":
        result |= json.loads(figures.read_text())
    else:
        result["log"] = log.read_text(errors="replace")[-20_000:]
    log.unlink()
    figures.unlink(missing_ok=True)
    return result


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
    for check in checks:
        left, limit = deadline - monotonic(), MAX_SECONDS.get(check.split()[0], USUAL_SECONDS)
        if results.get(check, {}).get("status") == "passed" or left <= 0:
            continue
        result = results[check] = run(check, out, min(left, limit), simulate=args.simulate)
        if result["status"] == "cut off" and limit < left:
            result["status"] = "failed"
            result["log"] += f"\nIt took more than {limit} s."
        file.with_suffix(".partial").write_text(json.dumps(results, indent=1) + "\n")
        file.with_suffix(".partial").replace(file)
        show(check, result)
        if check == "kernel" and result["status"] == "failed":
            break  # So would all the rest.

    statuses = [results.get(check, {}).get("status") for check in checks]
    passed, failed = statuses.count("passed"), statuses.count("failed")
    where = " in the simulator" if args.simulate else ""
    unfinished = len(checks) - passed - failed
    print(f"{passed} passed{where}, {failed} failed, {unfinished} to go; see {file}")
    return 1 if failed else 2 if passed < len(checks) else 0


if __name__ == "__main__":
    sys.exit(main())
