"""Measures Berth's training step beside its peers'. docs/reference/benchmarks.md has the method.

./dev bench --quick                     the small workloads and a ResNet, in a few minutes
./dev bench --json all.json             every workload, in about an hour on two cores
./dev bench --target cuda               on the GPU, beside eager and torch.compile
./dev bench --load all.json --plot all.png
"""

import argparse
import gc
import json
import os
import re
import sys
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import summaries
from allocator import has_tcmalloc, restart_with_best_allocator
from lineup import CASES
from peers import EndedError


def describe_machine(target: str) -> dict[str, Any]:
    import torch

    if target == "cuda":
        if not torch.cuda.is_available():
            sys.exit("PyTorch finds no GPU")
        return {"gpu": torch.cuda.get_device_name(), "torch": torch.__version__}
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "cpu": model[1] if model else os.uname().machine,
        "vector_unit": torch.backends.cpu.get_cpu_capability(),
        "threads": torch.get_num_threads(),
        "torch": torch.__version__,
        "jax": version("jax"),
        "tcmalloc": has_tcmalloc(),
        "load_average": round(os.getloadavg()[0], 1),
    }


def measure(args: argparse.Namespace) -> list[summaries.Result]:
    restart_with_best_allocator()
    import berth
    import contest
    from onednn import ceiling

    machine = describe_machine(args.target)
    print(", ".join(f"{key} {value}" for key, value in machine.items()), end="\n\n", flush=True)
    quick = [name for name, case in CASES.items() if case.is_small]
    quick.append("resnet50-frozen-middle")  # The quickest that has budgets.
    every = [name for name, case in CASES.items() if args.target == "cuda" or not case.needs_gpu]
    names = args.workloads or (quick if args.quick else every)
    is_all_on_cpu = not args.workloads and not args.quick and args.target == "cpu"
    if is_all_on_cpu and not ceiling(machine["threads"])["bf16"]:
        print("Leaving out bf16: on this CPU, PyTorch would take many minutes for each step.\n")
        names = [name for name in names if not CASES[name].bf16]
    rounds = args.rounds or (1 if args.quick else 3)
    results = []
    for name in names:
        with TemporaryDirectory(prefix="berth-bench-") as scratch:
            try:
                setting = contest.Setting(args.target, compilers=not args.quick)
                results.append(contest.run(CASES[name], rounds, Path(scratch), setting))
            except (berth.BerthError, EndedError) as error:
                sys.exit(f"{name}: {error}")
        gc.collect()
        print(summaries.details(results[-1]), flush=True)
        if args.json:
            args.json.write_text(json.dumps({**machine, "results": results}, indent=1) + "\n")
    return results


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(CASES))
    parser.add_argument("--target", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--quick", action="store_true", help="one round, and no peer that compiles")
    parser.add_argument("--rounds", type=int, help="timed turns of each (default: 3)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write all figures here")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="plot time against memory")
    parser.add_argument("--load", type=Path, metavar="FILE", help="show a run's JSON; run nothing")
    args = parser.parse_args()
    if unknown := set(args.workloads) - CASES.keys():
        parser.error(f"no workload {min(unknown)!r}; there are {', '.join(CASES)}")
    if args.rounds is not None and args.rounds < 1:
        parser.error("--rounds must be at least 1")

    results = json.loads(args.load.read_text())["results"] if args.load else measure(args)
    results = [each for each in results if each["case"] in (args.workloads or CASES)]
    print(summaries.summary(results), end="")
    if args.plot:
        from plots import plot

        plot(results, args.plot)


if __name__ == "__main__":
    main()
