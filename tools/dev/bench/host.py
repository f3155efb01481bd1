"""Measures what a step from Python takes beside the compiled program, with a new rate each time.

A program that runs on the CPU leaves its caches cold. One that is skipped leaves them as a GPU
would. Llama-3-8B has its own modules and adapters on every linear layer, but is narrow, since only
the counts matter here.
"""

from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from statistics import median
from time import perf_counter
from typing import Any
from unittest import mock

import torch

import berth
from berth._lowering.guard import Guard
from berth._runtime.instance import Instance
from berth._state.model import ModelState
from workloads import Workload, build, llama_8b_lora

PARTS = {
    "program": (Instance, "_execute"),
    "python": (Guard, "check"),
    "tensors": (ModelState, "current"),
}


def measure(step: berth.Step, workload: Workload, group: dict[str, Any], steps: int) -> str:
    times: dict[str, list[float]] = defaultdict(list)

    def timed(part: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            start = perf_counter()
            result = function(*args, **kwargs)
            times[part].append(1e3 * (perf_counter() - start))
            return result

        return call

    with ExitStack() as stack:
        for part, (owner, method) in PARTS.items():
            stack.enter_context(
                mock.patch.object(owner, method, timed(part, getattr(owner, method)))
            )
        for _ in range(steps):
            group["lr"] *= 0.99
            timed("step", step)(*workload.inputs)
    host = median(a - b for a, b in zip(times["step"], times["program"], strict=True))
    checks = median(map(sum, zip(times["python"], times["tensors"], strict=True)))
    return f"{host:.2f} ms a step, of which {checks:.2f} ms check that nothing changed"


def report(name: str, workload: Workload, steps: int) -> None:
    optimizer = torch.optim.AdamW(workload.model.parameters(), 1e-4, fused=True)
    step = berth.compile(workload.model, workload.inputs, optimizer=optimizer)
    [group] = optimizer.param_groups
    print(f"{name}, run: {measure(step, workload, group, steps)}")
    with mock.patch.object(Instance, "_execute", lambda *_: None):
        print(f"{name}, skipped: {measure(step, workload, group, 201)}")


if __name__ == "__main__":
    report("smollm-lora", build("smollm-lora"), 9)
    report("llama-3-8b, narrow", llama_8b_lora(narrow=True), 51)
