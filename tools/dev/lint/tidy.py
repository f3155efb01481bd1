"""Runs clang-tidy in parallel, and remembers by their content the files that were clean."""

import hashlib
import json
import os
import shlex
import subprocess
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from includes import BUILD, ROOT, find_dependencies

CLANG_TIDY = "clang-tidy-22"
HEADERS = {".h", ".cuh"}

# Clang does not take nvcc's flags, so it reads CUDA as the simulator's compiler does.
SIMULATOR_FLAGS = ["-xc++", f"-I{ROOT}/test/simulator/include"]


@dataclass
class Unit:
    """One run of clang-tidy."""

    file: Path
    flags: list[str]

    def find_dependencies(self) -> set[Path]:
        search = [Path(flag[2:]) for flag in self.flags if flag.startswith("-I")]
        return find_dependencies(self.file, search)

    def fingerprint(self, version: str) -> str:
        """A hash of all that decides the result, and the same in every checkout."""
        configs = [folder / ".clang-tidy" for folder in self.file.parents]
        files = sorted(self.find_dependencies()) + list(filter(Path.exists, configs))
        parts = [version, *self.flags, *(f"{file}\n{file.read_text()}" for file in files)]
        return hashlib.sha256("\0".join(parts).replace(str(ROOT), "").encode()).hexdigest()


def read_build_flags() -> dict[Path, list[str]]:
    """The flags with which the build's C and C++ compilers read each file."""
    flags = {}
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        compiler, *words = shlex.split(entry["command"])
        if Path(compiler).name != "nvcc":
            flags[Path(entry["file"])] = words[: words.index("-o")]
    return flags


def guess_flags(file: Path, known: dict[Path, list[str]]) -> list[str]:
    """Flags for a header, or for a source that the build does not compile itself."""
    if file.suffix == ".c":
        generated = [f"-isystem{folder}" for folder in sorted((BUILD / "lint").glob("*"))]
        return ["-std=gnu11", "-Wall", "-Wextra", f"-I{ROOT}", f"-I{ROOT}/runtime", *generated]
    sources = [source for source in known if source.suffix != ".c"]
    nearest = max(sources, key=lambda source: len(os.path.commonpath([source, file])))
    return [*known[nearest], *SIMULATOR_FLAGS, "-Wno-pragma-once-outside-header"]


def list_units(files: Sequence[Path]) -> list[Unit]:
    """Every source, and every header that none of them includes."""
    known = read_build_flags()
    units = []
    covered: set[Path] = set()
    for file in sorted(files, key=lambda file: file.suffix in HEADERS):
        if file.suffix not in HEADERS or file not in covered:
            units.append(Unit(file, known.get(file) or guess_flags(file, known)))
            covered |= units[-1].find_dependencies()
    return units


def check_tidy(files: Sequence[Path], cache: Path) -> bool:
    cache.mkdir(parents=True, exist_ok=True)
    version = subprocess.check_output([CLANG_TIDY, "--version"], text=True)

    def check(unit: Unit) -> bool:
        stamp = cache / unit.fingerprint(version)
        if stamp.exists():
            return True
        command = [CLANG_TIDY, "--quiet", str(unit.file), "--", *unit.flags]
        result = subprocess.run(command, cwd=BUILD, capture_output=True, text=True)
        if result.returncode == 0:
            stamp.touch()
        else:
            print(result.stdout or result.stderr, end="", flush=True)
        return result.returncode == 0

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(check, list_units(files)))
    return all(results)
