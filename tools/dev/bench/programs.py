"""Builds and runs a workload as a C program, with no Python in its process."""

import json
import os
import subprocess
import sys
from pathlib import Path
from time import perf_counter
from typing import Any

import torch

import berth
from peers import EndedError
from workloads import Workload

_HERE = Path(__file__).resolve().parent


def _plain_environment() -> dict[str, str]:
    """As a user would have it, without the allocator that was preloaded for PyTorch."""
    return {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}


def _output_of(*command: str | Path) -> str:
    done = subprocess.run(command, env=_plain_environment(), capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{command[0]} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


class Program:
    """A running process, which sleeps between its steps."""

    def __init__(self, command: list[str | Path], facts: dict[str, Any]) -> None:
        self.facts = facts
        self._process = subprocess.Popen(
            command,
            env=_plain_environment(),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def step(self) -> tuple[float, float]:
        assert self._process.stdin and self._process.stdout
        print(file=self._process.stdin, flush=True)
        if not (answer := self._process.stdout.readline()):
            raise EndedError(f"its step ends with status {self._process.wait()}")
        seconds, loss, peak = answer.split()
        self.facts["peak_rss_bytes"] = int(peak)
        return float(loss), float(seconds)

    def close(self) -> None:
        self._process.communicate()


class Programs:
    """One workload, exported to a folder."""

    def __init__(self, workload: Workload, folder: Path) -> None:
        self._folder = folder
        berth.export(workload.model, workload.inputs, folder)
        self._runner = folder / "standalone"
        source = _HERE / "standalone.c"
        _output_of("cc", "-O2", f"-I{_HERE.parents[2]}", source, "-ldl", "-o", self._runner)

    def start(self, budget: int | str | None) -> Program:
        threads = torch.get_num_threads()
        flags = ["--optimizer=adamw", f"--threads={threads}"]
        flags += [f"--budget={budget}"] if budget else []
        start = perf_counter()
        built = json.loads(_output_of("berth", "build", self._folder / "model.mlir", *flags))
        facts = {"build_s": perf_counter() - start, "budget": budget}
        kept = "persistent_bytes", "step_bytes", "total_bytes", "flops", "extra_flops"
        facts |= {name: built["report"][name] for name in (*kept, "estimated_seconds")}
        files = self._folder / "weights.safetensors", self._folder / "inputs.safetensors"
        return Program([self._runner, built["library"], *files, str(threads)], facts)
