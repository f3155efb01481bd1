"""Runs the `berth` command, which makes every decision about memory and caches builds."""

import json
import os
import shutil
import subprocess
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from ._errors import BerthError
from ._memory import Memory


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


def plan(ir: str, options: Options) -> Memory:
    flags = replace(options, arch=None).flags()  # A plan holds for every architecture.
    return Memory._from_report(_run("plan", ir, [*flags, "--json"]))


def build(ir: str, options: Options) -> tuple[Path, Memory]:
    """Returns the shared library of the program, and its plan."""
    answer = _run("build", ir, options.flags())
    return Path(answer["library"]), Memory._from_report(answer["report"])


def build_environment() -> dict[str, str]:
    """Points builds at the cuDNN that came with PyTorch, since a process can load only one."""
    cudnn = Path(torch.__file__).parents[1] / "nvidia" / "cudnn"
    return ({"CUDNN_ROOT": str(cudnn)} if cudnn.is_dir() else {}) | dict(os.environ)


def _find_driver() -> str:
    """A wheel brings its own, which must win over one of another version on PATH."""
    driver = shutil.which(Path(__file__).with_name("bin") / "berth") or shutil.which("berth")
    if driver is None:
        raise BerthError(
            "the berth command is not on PATH; install Berth with pip, or run Python through "
            "`./dev exec`"
        )
    return str(driver)


def _run(command: str, ir: str, flags: list[str]) -> Any:
    driver = _find_driver()
    try:
        with TemporaryDirectory(prefix="berth-") as folder:
            model = Path(folder, "model.mlir")
            model.write_text(ir)
            done = subprocess.run(
                [driver, command, model, *flags],
                env=build_environment(),
                capture_output=True,
                text=True,
                errors="replace",
            )
    except OSError as error:
        raise BerthError(f"cannot run berth {command}: {error}") from error
    if done.returncode < 0:
        raise BerthError(f"berth {command} was ended by signal {-done.returncode}\n{done.stderr}")
    if done.returncode:
        raise BerthError(done.stderr.strip())
    return json.loads(done.stdout)
