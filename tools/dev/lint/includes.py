"""Reads the includes of C, C++, CUDA and TableGen files, and checks which way they point."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import islice
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
BUILD = ROOT / "build"

LLVM = {"llvm", "llvm-c", "mlir", "mlir-c"}
FOLDERS = {"dialects", "passes", "compiler", "runtime", "tools", "test", "docs"}

# What the files of a folder may include, of LLVM's and our own. The first match holds.
MAY_INCLUDE = {
    "runtime/abi": {"runtime/abi", "runtime/berth.h"},
    "runtime": {"runtime"},
    "dialects": {"dialects", "runtime/abi", *LLVM},
    "passes/solvers": {"passes/solvers"},
    # The checker must not come to share logic with the planner.
    "passes/verify": {"passes/verify", "passes/Passes.h", "passes/Passes.h.inc", "dialects", *LLVM},
    "passes": {"passes", "dialects", *LLVM},
    "compiler/build": {"compiler", "passes", "dialects", "runtime", *LLVM},
    "compiler": {"compiler", "passes", "dialects", "runtime/abi", *LLVM},
    "tools": {"tools", "compiler", "passes", "dialects", "runtime", *LLVM},
    "docs": {"docs", "runtime"},
    "test": FOLDERS | LLVM,
}

INCLUDE = re.compile(r'\s*(?:#\s*)?include\s*["<]([^">]+)[">]')
RAW_STRING = re.compile(r'\bR"(\w*)\(.*?\)\1"', re.DOTALL)


@functools.cache
def read_includes(file: Path) -> list[tuple[int, Path]]:
    """The line and the spelling of each include, but for those in source that the file prints."""
    code = RAW_STRING.sub(lambda string: "\n" * string[0].count("\n"), file.read_text())
    lines = enumerate(code.splitlines(), start=1)
    return [(number, Path(match[1])) for number, line in lines if (match := INCLUDE.match(line))]


def find_dependencies(file: Path, search: Sequence[Path]) -> set[Path]:
    """The file, and all that it includes, however indirectly, from the folders in `search`."""
    found = {file}
    pending = [file]
    while pending:
        current = pending.pop()
        for _, name in read_includes(current):
            for folder in (current.parent, *search):
                header = (folder / name).resolve()
                if header not in found and header.is_file():
                    found.add(header)
                    pending.append(header)
    return found


def find_violations(file: Path) -> Iterator[str]:
    name = file.relative_to(ROOT)
    folder = next(filter(name.is_relative_to, MAY_INCLUDE), None)
    if folder is None:
        yield f"{name}: error: source belongs in one of {', '.join(sorted(FOLDERS))}"
        return
    for line, header in read_includes(file):
        if ".." in header.parts:
            yield f"{name}:{line}: error: spell '{header}' from the root of the checkout"
        elif header.parts[0] in FOLDERS | LLVM and not any(
            map(header.is_relative_to, MAY_INCLUDE[folder])
        ):
            allowed = ", ".join(sorted(MAY_INCLUDE[folder]))
            yield f"{name}:{line}: error: {folder}/ may not include '{header}', only {allowed}"


def find_cycles(files: Sequence[Path]) -> Iterator[str]:
    """Among files, and among the folders that lie side by side."""
    included: dict[str, set[str]] = defaultdict(set)
    for file in files:
        name = file.relative_to(ROOT)
        for _, header in read_includes(file):
            included[str(name)].add(str(header))
            folders = zip(name.parents[::-1], header.parents[::-1], strict=False)
            for ours, theirs in islice((pair for pair in folders if pair[0] != pair[1]), 1):
                included[f"{ours}/"].add(f"{theirs}/")
    try:
        TopologicalSorter(included).prepare()
    except CycleError as error:
        yield f"error: a cycle of includes: {' <- '.join(error.args[1])}"


def check_layout(files: Sequence[Path]) -> bool:
    violations = [violation for file in files for violation in find_violations(file)]
    violations += find_cycles(files)
    for violation in violations:
        print(violation)
    return not violations
