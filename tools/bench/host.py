"""Measures what a step from Python takes beside the compiled program, with a new rate each time.

`smollm-lora` runs at full size, so each step leaves the CPU's caches cold. Llama-3-8B has its own
modules and adapters on every linear layer, but is narrow, since only the counts matter here.
"""

from collections import defaultdict
from collections.abc import Callable
from statistics import median
from time import perf_counter
from typing import Any
from unittest import mock

import torch

import berth
from berth._importer.guard import Guard
from berth._runtime import Instance
from berth._state import ModelState
from workloads import Workload, build, llama_8b_lora

PARTS = {
    "program": (Instance, "_execute"),
    "python": (Guard, "check"),
    "tensors": (ModelState, "current"),
}


def measure(name: str, workload: Workload, steps: int) -> None:
    optimizer = torch.optim.AdamW(workload.model.parameters(), 1e-4, fused=True)
    step = berth.compile(workload.model, workload.inputs, optimizer=optimizer)
    times: dict[str, list[float]] = defaultdict(list)

    def timed(part: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            start = perf_counter()
            result = function(*args, **kwargs)
            times[part].append(1e3 * (perf_counter() - start))
            return result

        return call

    for part, (owner, method) in PARTS.items():
        mock.patch.object(owner, method, timed(part, getattr(owner, method))).start()
    for _ in range(steps):
        optimizer.param_groups[0]["lr"] *= 0.99
        timed("step", step)(*workload.inputs)
    mock.patch.stopall()
    host = median(a - b for a, b in zip(times["step"], times["program"], strict=True))
    checks = median(map(sum, zip(times["python"], times["tensors"], strict=True)))
    print(f"{name}: {host:.2f} ms a step, of which {checks:.2f} ms check that nothing changed")


if __name__ == "__main__":
    measure("smollm-lora", build("smollm-lora"), 7)
    measure("llama-3-8b, narrow", llama_8b_lora(narrow=True), 51)
