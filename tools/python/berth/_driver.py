"""Runs the `berth` command, which makes every decision about memory and caches builds."""

import json
import os
import shutil
import subprocess
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from ._errors import BerthError
from ._memory import Memory

_WARNING = "berth: warning: "


@dataclass(frozen=True)
class Options:
    """The driver's flags, which it checks itself."""

    optimizer: str
    budget: int | str | None
    target: str
    threads: int | None
    arch: str | None
    precision: str | None = None
    clip_norm: float | None = None
    accumulate: int = 1
    skip_nonfinite: bool = False
    data_parallel: bool = False
    loss_scale: int | str | None = None
    offload: str | None = None
    shard: int | None = None

    def flags(self) -> list[str]:
        values = asdict(self)
        if self.threads is None and self.target == "cpu":
            values["threads"] = torch.get_num_threads()
        switches = [name for name in ("skip_nonfinite", "data_parallel") if values.pop(name)]
        return [f"--{name.replace('_', '-')}" for name in switches] + [
            f"--{name.replace('_', '-')}={value}"
            for name, value in values.items()
            if value is not None
        ]


@dataclass(frozen=True)
class _Planner:
    """Plans one model again, to answer a question. The last flag of a name is the one passed."""

    ir: str
    flags: tuple[str, ...]

    def __call__(self, *flags: str) -> str:
        by_name = {flag.partition("=")[0]: flag for flag in (*self.flags, *flags)}
        return _run("plan", self.ir, list(by_name.values()))


def plan(ir: str, options: Options) -> Memory:
    planner = _Planner(ir, tuple(options.flags()))
    return Memory._from_report(json.loads(planner("--json")), planner)


def build(ir: str, options: Options) -> tuple[Path, Memory]:
    """Returns the shared library of the program, and its plan."""
    answer = json.loads(_run("build", ir, options.flags()))
    planner = _Planner(ir, tuple(options.flags()))
    return Path(answer["library"]), Memory._from_report(answer["report"], planner)


def identify(path: Path) -> list[str]:
    """What a file is and what to do with it, if it is known to be of a format that won't import."""
    command = [find_driver(), "identify", str(path.absolute())]
    return subprocess.check_output(command, text=True).splitlines()


def find_driver() -> str:
    """A wheel brings its own, which must win over one of another version on PATH."""
    driver = shutil.which(Path(__file__).with_name("bin") / "berth") or shutil.which("berth")
    if driver is None:
        raise BerthError(
            "the berth command is not on PATH; install Berth with pip, or run Python through "
            "`./dev exec`"
        )
    return str(driver)


@contextmanager
def _terminal() -> Iterator[list[int]]:
    """A descriptor for the driver to show progress on, if standard error is a terminal."""
    try:
        descriptors = [os.dup(sys.stderr.fileno())] if sys.stderr.isatty() else []
    except (AttributeError, OSError, ValueError):  # It is None, closed, or not a file.
        descriptors = []
    try:
        yield descriptors
    finally:
        for descriptor in descriptors:
            os.close(descriptor)


def _run(command: str, ir: str, flags: list[str]) -> str:
    driver = find_driver()
    packages = {"BERTH_PYTHON_PACKAGES": os.pathsep.join(map(str, sys.path))}  # NVIDIA's wheels.
    try:
        with TemporaryDirectory(prefix="berth-") as folder, _terminal() as terminal:
            model = Path(folder, "model.mlir")
            model.write_text(ir)
            progress = {"BERTH_PROGRESS_FD": str(terminal[0])} if terminal else {}
            done = subprocess.run(
                [driver, command, model, *flags],
                env=packages | dict(os.environ) | progress,
                pass_fds=terminal,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
            )
    except OSError as error:
        raise BerthError(f"cannot run berth {command}: {error}") from error
    if done.returncode < 0:
        raise BerthError(f"berth {command} was ended by signal {-done.returncode}\n{done.stderr}")
    if done.returncode:
        raise BerthError(done.stderr.strip())
    for line in done.stderr.splitlines():
        if line.startswith(_WARNING):
            warnings.warn(line.removeprefix(_WARNING), stacklevel=5)
    return done.stdout
