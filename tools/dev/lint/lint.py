"""Runs every static check, on the whole checkout or on the files given. `./dev lint` calls it."""

import argparse
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from definitions import check_definitions
from includes import ROOT, check_layout
from tidy import check_tidy

C_FAMILY = {".c", ".cpp", ".cu", ".cuh", ".h"}


def list_checkout() -> list[Path]:
    """The files that git tracks, or would if they were added."""
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    names = subprocess.check_output(command, cwd=ROOT, text=True).split("\0")
    return sorted({ROOT / name for name in names if (ROOT / name).is_file()})


def run_tool(command: str, files: Sequence[Path]) -> bool:
    names = [str(file.relative_to(ROOT)) for file in files]
    return not names or subprocess.call([*command.split(), *names], cwd=ROOT) == 0


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev lint", description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, metavar="FILE", help="files or folders")
    parser.add_argument("--cache", type=Path, required=True, help=argparse.SUPPRESS)
    arguments = parser.parse_args()

    files = list_checkout()
    all_native = [file for file in files if file.suffix in C_FAMILY]
    if paths := [path.resolve() for path in arguments.paths]:
        for path in paths:
            if not any(file.is_relative_to(path) for file in files):
                parser.error(f"{path} is no part of the checkout")
        files = [file for file in files if any(map(file.is_relative_to, paths))]
    native = [file for file in files if file.suffix in C_FAMILY]
    tablegen = [file for file in files if file.suffix == ".td"]
    python = [file for file in files if file.suffix == ".py"]
    typed = [file for file in python if not file.is_relative_to(ROOT / "test")]

    checks: dict[str, Callable[[], bool]] = {
        "includes": lambda: check_layout(native + tablegen),
        "definitions": lambda: check_definitions(all_native),
        "clang-format": lambda: run_tool("clang-format-22 --dry-run --Werror", native),
        "ruff format": lambda: run_tool("ruff format --quiet --diff", python),
        "ruff check": lambda: run_tool("ruff check --quiet", python),
        "mypy": lambda: run_tool("mypy --strict --no-error-summary", typed),
        "clang-tidy": lambda: check_tidy(native, arguments.cache),
    }
    failures = 0
    for name, check in checks.items():
        passed = check()
        failures += not passed
        print(f"{name}: {'ok' if passed else 'FAILED'}", flush=True)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
