"""The checks that check.py runs, one to a process. Each raises, or returns its figures."""

import copy
import ctypes
import fcntl
import gc
import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from contextlib import nullcontext
from importlib.metadata import version
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn

import berth
from berth import _driver
from berth._matching import mismatches
from gpucheck.copying import copying_to_cuda
from workloads import Workload, build

Figures = dict[str, Any]

IS_REHEARSAL = "simulator" in os.environ.get("CUDACXX", "")
DEVICE = torch.device("cpu" if IS_REHEARSAL else "cuda")
MIB = 1 << 20
OUTSIDE_THE_PLAN = 256 * MIB
"""For code, the libraries' handles and the graph. The CUDA context is not counted."""
STEPS = 3


def wait_to_be_alone() -> None:
    """Until each other check has ended or waits here too. They stay out until this one ends."""
    torch.cuda.empty_cache()
    fcntl.flock(sys.stdin, fcntl.LOCK_EX)


def require(holds: object, complaint: str) -> None:
    if not holds:
        raise AssertionError(complaint)


def require_match(what: str, *tensors: dict[str, Tensor]) -> None:
    found = mismatches(*tensors)
    require(not found, "\n".join([f"{what}: {len(found)} tensors differ", *map(str, found[:5])]))


def workload_of(name: str, kind: str, options: tuple[str, ...], device: torch.device) -> Workload:
    workload = build(name, small=IS_REHEARSAL or "small" in options)
    if "thawed" in options:
        workload.model.requires_grad_(True)
    return workload.to(device, bf16=kind == "bf16")


def trainable(model: nn.Module) -> dict[str, nn.Parameter]:
    return {name: x for name, x in model.named_parameters() if x.requires_grad}


class _Scaled(nn.Module):
    """Its scale and its count are buffers that a check can leave on the host."""

    scale: Tensor
    calls: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(1000, device=DEVICE))
        self.register_buffer("scale", torch.tensor(2.0, device=DEVICE))
        self.register_buffer("calls", torch.tensor(0, device=DEVICE))

    def forward(self, x: Tensor) -> Tensor:
        self.calls += 1
        return (self.weight * x * self.scale).sum()


def kernel() -> Figures:
    """The compiler, the driver and the launch of a graph all work."""
    model, x = _Scaled(), torch.arange(1000.0, device=DEVICE)
    loss = berth.compile(model, (x,))(x)
    require(loss.item() == 999_000, f"the loss is {loss}")
    require(model.weight.grad is not None and model.weight.grad.equal(2 * x), "a wrong gradient")
    versions = {name: version(name) for name in ("torch", "transformers", "peft")}
    gpu = "the simulator" if IS_REHEARSAL else torch.cuda.get_device_name()
    return {"gpu": gpu, **versions}


def _eager(model: nn.Module, inputs: tuple[Tensor, ...], *, exact: bool) -> list[dict[str, Tensor]]:
    model = copy.deepcopy(model).double() if exact else copy.deepcopy(model)
    loss = model(*(x.double() if exact and x.is_floating_point() else x for x in inputs))
    loss.backward()
    reached = {name: x.grad for name, x in model.named_parameters() if x.grad is not None}
    return [{"loss": loss.detach()}, reached]


def gradients(name: str, kind: str, *options: str) -> Figures:
    """In each of several steps, the loss, the gradients and the update are eager's."""
    workload = workload_of(name, kind, options, DEVICE)
    weights = trainable(workload.model)
    shadows = {name: x.detach().to(torch.float32, copy=True) for name, x in weights.items()}
    # With these betas, the first moment is the gradient.
    ours, theirs = (torch.optim.AdamW(x.values(), betas=(0.0, 0.99)) for x in (weights, shadows))
    budget = "min" if "min" in options else None
    step = berth.compile(workload.model, workload.inputs, optimizer=ours, budget=budget)
    for number in range(STEPS):
        ours.param_groups[0]["lr"] = theirs.param_groups[0]["lr"] = 1e-4 / (number + 1)
        inputs = tuple(x.roll(number, 0) for x in workload.inputs)
        eager, exact = (_eager(workload.model, inputs, exact=exact) for exact in (False, True))
        loss = step(*inputs)
        state = {name: ours.state[x] for name, x in weights.items() if x in ours.state}
        found = {name: slots["exp_avg"] for name, slots in state.items()}
        require_match(f"step {number}", found, eager[1], exact[1])
        # One number is a single draw of eager's error, which may be tiny by luck.
        bound = (2**-6 if kind == "bf16" else 1e-4) * abs(exact[0]["loss"])
        require(abs(loss - exact[0]["loss"]) <= bound, f"step {number}: {loss}, not {exact[0]}")

        for each, gradient in found.items():
            shadows[each].grad = gradient.clone()
        theirs.step()
        for each, slots in state.items():
            updated = slots.get("master", weights[each])
            torch.testing.assert_close(updated, shadows[each], rtol=1e-6, atol=1e-7)

    with berth.profile(step) as profile:
        step(*workload.inputs)
    ways = sorted(set(re.findall(r"  ([a-zA-Z]+ \(\w+\))$", str(profile), re.MULTILINE)))
    return {"tensors": len(found), "graph_nodes": step.memory.graph_nodes, "ways": ways}


def binding() -> Figures:
    """PyTorch's own tensors and streams: buffers on the host, a fused optimizer, a side stream."""
    models = [_Scaled(), _Scaled()]
    for model in models:
        model.scale, model.calls = model.scale.cpu(), model.calls.cpu()
    ours, theirs = (torch.optim.AdamW(model.parameters(), fused=True) for model in models)
    step = berth.compile(models[0], (torch.ones(1000, device=DEVICE),), optimizer=ours)
    with nullcontext() if IS_REHEARSAL else torch.cuda.stream(torch.cuda.Stream()):
        for number in range(1, 6):
            x = torch.randn(1000, device=DEVICE)
            for model, optimizer in zip(models, (ours, theirs), strict=True):
                model.scale.fill_(number)
                optimizer.param_groups[0]["lr"] = 0.1 / number
            step(x)
            models[1](x).backward()
            theirs.step()
            theirs.zero_grad()
        torch.testing.assert_close(models[0].state_dict(), models[1].state_dict())
        torch.testing.assert_close(ours.state_dict()["state"], theirs.state_dict()["state"])
    return {} if IS_REHEARSAL else _time_beside_a_busy_gpu()


def _time_beside_a_busy_gpu() -> Figures:
    """A step without indices has nothing to wait for, so it returns while the GPU still spins."""
    workload = build("lora-mlp", small=True).to(DEVICE)
    optimizer = torch.optim.AdamW(workload.model.parameters(), fused=True)
    step = berth.compile(workload.model, workload.inputs, optimizer=optimizer)
    wait_to_be_alone()
    times = []
    for number in range(20):
        if number == 10:
            torch.cuda._sleep(1 << 31)
        optimizer.param_groups[0]["lr"] *= 0.9
        start = perf_counter()
        step(*workload.inputs)
        times.append(perf_counter() - start)
    require(not torch.cuda.current_stream().query(), "a step waited for the GPU")
    return {"host_ms": round(1e3 * median(times[10:]), 2)}


def memory(name: str, kind: str, *options: str) -> Figures:
    """PyTorch's tensors stay on the host, so all that the GPU loses is the model's."""
    workload = workload_of(name, kind, options, torch.device("cpu"))
    optimizer = torch.optim.AdamW(trainable(workload.model).values(), 1e-4)

    def compiled() -> berth.Step:
        budget = "min" if "min" in options else None
        arch = None if IS_REHEARSAL else "sm_{}{}".format(*torch.cuda.get_device_capability())
        with copying_to_cuda():
            return berth.compile(
                workload.model, workload.inputs, optimizer=optimizer, budget=budget, arch=arch
            )

    def free_on_gpu() -> int:
        torch.cuda.synchronize()
        return torch.cuda.mem_get_info()[0]

    free: Callable[[], int] = free_on_gpu
    if IS_REHEARSAL:  # The simulator lies in the program's library, which stays loaded.
        free = compiled()._instance._api.berthSimulatorFreeBytes
        free.restype = ctypes.c_size_t
        gc.collect()

    def build_and_wait(*arguments: Any, build: Any = _driver.build) -> Any:
        built = build(*arguments)
        wait_to_be_alone()
        frees.append(free())
        return built

    frees: list[int] = []
    with mock.patch.object(_driver, "build", build_and_wait):
        step = compiled()
    for _ in range(STEPS):
        step(*workload.inputs)
        frees.append(free())
    used = [frees[0] - each for each in frees[1:]]
    planned = step.memory.total_bytes
    figures = {"planned_mib": round(planned / MIB, 1), "used_mib": round(used[-1] / MIB, 1)}
    require(planned <= used[-1] <= planned + OUTSIDE_THE_PLAN, f"too far from the plan: {figures}")
    require(used[-1] <= used[0] + MIB, f"later steps took more than the first: {used}")
    return figures


def sanitizers(name: str, kind: str, *options: str) -> Figures:
    """They watch the driver, so that PyTorch's own kernels cost no time."""
    workload = workload_of(name, kind, ("small",), torch.device("cpu"))
    beside_nvcc = Path(shutil.which("nvcc") or ".").resolve().with_name("compute-sanitizer")
    sanitizer = shutil.which("compute-sanitizer") or shutil.which(beside_nvcc)
    require(sanitizer or IS_REHEARSAL, "compute-sanitizer is not on PATH, nor beside nvcc")
    tools = [] if IS_REHEARSAL else ["memcheck", "racecheck", "synccheck"]
    train = "berth train model.mlir --target cuda --weights weights.safetensors --steps 2"
    train += " --data inputs.safetensors" + (" --budget min" if "min" in options else "")
    environment = os.environ | {"BERTH_PYTHON_PACKAGES": os.pathsep.join(sys.path)}
    with TemporaryDirectory() as folder:
        berth.export(workload.model, workload.inputs, folder)
        watchers = ([str(sanitizer), f"--tool={tool}", "--error-exitcode=1"] for tool in tools)
        for watcher in ([], *watchers):  # The first run builds.
            subprocess.run([*watcher, *train.split()], cwd=folder, env=environment, check=True)
    return {"clean": tools}


def time(name: str) -> Figures:
    import contest
    from lineup import CASES
    from summaries import speedup

    if CASES[name].needs_gpu and not IS_REHEARSAL:
        if torch.cuda.mem_get_info()[1] < 72 << 30:
            return {"skipped": "eager needs a GPU of 80 GB"}
        wait_to_be_alone()
    setting = contest.Setting("cuda", not IS_REHEARSAL, IS_REHEARSAL, wait_to_be_alone)
    with TemporaryDirectory() as scratch:
        result = contest.run(CASES[name], 1 if IS_REHEARSAL else 3, Path(scratch), setting)
    figures = {
        label: {
            "ms": round(1e3 * median(facts["step_s"]), 2),
            "step_mib": round(facts["step_bytes"] / MIB, 1),
            "times_berths": round(speedup(result, "Berth", label), 2),
        }
        for label, facts in result["contestants"].items()
    }
    figures["Berth"]["rated_ms"] = round(
        1e3 * result["contestants"]["Berth"]["estimated_seconds"], 2
    )
    return figures


def tests() -> Figures:
    workers = len(os.sched_getaffinity(0))
    command = [sys.executable, "-m", "pytest", "--gpu", "-q", f"--numprocesses={workers}"]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    print(done.stdout)
    done.check_returncode()
    return {"summary": done.stdout.splitlines()[-1]}


def main() -> None:
    file, check, *arguments = sys.argv[1:]
    require(IS_REHEARSAL or torch.cuda.is_available(), "PyTorch finds no GPU")
    torch.backends.cudnn.allow_tf32 = False  # Berth convolves f32 in f32, so PyTorch must too.
    checks: list[Callable[..., Figures]] = [
        kernel,
        gradients,
        binding,
        memory,
        sanitizers,
        time,
        tests,
    ]
    with copying_to_cuda() if IS_REHEARSAL else nullcontext():
        figures = {each.__name__: each for each in checks}[check](*arguments)
    Path(file).write_text(json.dumps(figures))


if __name__ == "__main__":
    main()
