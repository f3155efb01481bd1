"""Writes a folder that checks Berth on a machine with a GPU and without LLVM.

    ./dev gpu-check FOLDER [--arch sm_90]

Copy the folder there, and run `python check.py` in it.
"""

import argparse
import json
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import berth
from berth._importer import Imported
from berth._shapes import Signatures
from berth._state import ModelState
from workloads import WORKLOADS, build

HERE = Path(__file__).parent


class Case(NamedTuple):
    workload: str
    small: bool = False
    """Small cases run under compute-sanitizer, and the others are timed."""
    budget: str | None = None
    against_compile: bool = False


FULL = [
    *(Case(name, against_compile=name in ("gpt2-lora", "bert-base-full")) for name in WORKLOADS),
    Case("gpt2-full", small=True, budget="min"),
    Case("smollm-lora", small=True),
    Case("resnet50-full", small=True),
]
QUICK = [Case("two-losses", small=True, against_compile=True), Case("lora-mlp", True, "min")]


def run_driver(*arguments: str | Path) -> str:
    done = subprocess.run(["berth", *arguments], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def write_program(case: Case, folder: Path, target: str, arch: str) -> dict[str, Any]:
    """Writes a case's source, and returns what the check must know of it."""
    workload = build(case.workload, small=case.small)
    state = ModelState(workload.model)
    groups = {entry.name: 0 for entry in state.tensors if entry.requires_grad}
    ir = Imported(state, Signatures(workload.inputs)).add_training().ir(groups)

    words = [case.workload, "small" if case.small else None, case.budget]
    name = "_".join(filter(None, words)).replace("-", "_")
    flags = [f"--target={target}", *([f"--budget={case.budget}"] if case.budget else [])]
    program = folder / "programs" / name
    with TemporaryDirectory() as scratch:
        model = Path(scratch, "model.mlir")
        model.write_text(ir)
        run_driver("compile", model, *flags, f"--arch={arch}", f"--name={name}", "-o", program)
    # One copy of the runtime serves every program.
    shutil.copytree(program / "runtime", folder / "runtime", dirs_exist_ok=True)
    shutil.rmtree(program / "runtime")
    (program / "runtime").symlink_to("../../runtime")
    return {"name": name, **case._asdict()}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, metavar="FOLDER", help="new, or empty")
    parser.add_argument("--arch", default="native", help="default: that of the machine that checks")
    parser.add_argument("--target", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--quick", action="store_true", help="two small models, to try the script")
    args = parser.parse_args()
    folder: Path = args.folder
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        parser.error(f"{folder} exists, and is not an empty folder")

    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(berth.__file__).parent, folder / "berth", ignore=ignore)
    for file in ("check.py", "probe.cpp", "CMakeLists.txt", "../bench/workloads.py"):
        shutil.copy(HERE / file, folder)
    programs = []
    for case in QUICK if args.quick else FULL:
        programs.append(write_program(case, folder, args.target, args.arch))
        print("wrote", programs[-1]["name"], flush=True)
    manifest = {
        "target": args.target,
        "quick": args.quick,
        "written_with": {name: version(name) for name in ("torch", "transformers", "peft")},
        "programs": programs,
    }
    (folder / "manifest.json").write_text(json.dumps(manifest, indent=2) + "\n")
    size = sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
    print(f"{folder} holds {size / (1 << 20):.1f} MiB; run `python check.py` in it")


if __name__ == "__main__":
    main()
