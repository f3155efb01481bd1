"""Checks Berth's generated programs on this machine, and writes results.json.

    python check.py [PROGRAM...]

It needs nvcc, compute-sanitizer, CMake, PyTorch, transformers, peft and torchvision. Weights come
from seeds. The exit status is 1 if any check fails; timings are reported, and never fail.
"""

import argparse
import copy
import ctypes
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.metadata import version
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any, cast

import torch
from torch import Tensor, nn

from berth import Memory, Step
from berth._driver import build_environment
from berth._importer import Imported
from berth._matching import mismatches
from berth._runtime import Instance
from berth._shapes import Signatures
from berth._state import ModelState
from berth._updates import updates_for
from workloads import build

HERE = Path(__file__).resolve().parent
BUILD = HERE / "build"
MIB = 1 << 20
OUTSIDE_THE_PLAN = {"cuda": 256 * MIB, "cpu": 16 * MIB}
"""Allowed for code, the libraries' handles and the graph; the CUDA context is not counted."""
SANITIZERS = ("memcheck", "racecheck", "synccheck")

Program = dict[str, Any]
Figures = dict[str, Any]


class CheckError(Exception):
    pass


def run(*command: str | Path, seconds: float | None = None) -> str:
    done = subprocess.run(
        command, env=build_environment(), capture_output=True, text=True, timeout=seconds
    )
    if done.returncode:
        raise CheckError(f"{command[0]} failed:\n{(done.stdout + done.stderr)[-4000:]}")
    return done.stdout


def library_of(program: Program) -> Path:
    return BUILD / f"{program['name']}.so"


def planned_bytes(program: Program) -> int:
    api = ctypes.CDLL(str(library_of(program)))
    api.model_program.restype = ctypes.c_void_p
    api.berth_program_memory_bytes.restype = ctypes.c_size_t
    return int(api.berth_program_memory_bytes(ctypes.c_void_p(api.model_program()), 0))


def check_memory(program: Program, target: str) -> Figures:
    measured = json.loads(run(BUILD / "probe", library_of(program), seconds=60))
    planned, used = planned_bytes(program) / MIB, measured["used"] / MIB
    if used > planned + OUTSIDE_THE_PLAN[target] / MIB:
        raise CheckError(f"it takes {used:.1f} MiB, but the plan has {planned:.1f} MiB")
    if measured["growth"] > MIB:
        raise CheckError(f"later steps took {measured['growth'] / MIB:.1f} MiB more than the first")
    return {"planned_mib": planned, "used_mib": used}


def check_sanitizers(program: Program) -> Figures:
    beside_nvcc = Path(shutil.which("nvcc") or ".").resolve().with_name("compute-sanitizer")
    sanitizer = shutil.which("compute-sanitizer") or shutil.which(beside_nvcc)
    if sanitizer is None:
        raise CheckError("compute-sanitizer is not on PATH, nor beside nvcc")

    def watch(tool: str) -> str:
        flags = f"--tool={tool}", "--error-exitcode=1"
        return run(sanitizer, *flags, BUILD / "probe", library_of(program), seconds=60)

    with ThreadPoolExecutor() as pool:
        list(pool.map(watch, SANITIZERS))
    return {"clean": ", ".join(SANITIZERS)}


def trainable(model: nn.Module) -> list[nn.Parameter]:
    return [parameter for parameter in model.parameters() if parameter.requires_grad]


class Trial:
    """A workload, and the step that `berth.compile` would give for it."""

    def __init__(self, program: Program, device: torch.device) -> None:
        workload = build(program["workload"], small=program["small"])
        self.program, self.device = program, device
        self.model = workload.model.to(device)
        self.inputs = tuple(tensor.to(device) for tensor in workload.inputs)
        self.untrained = copy.deepcopy(self.model)
        self.optimizer = torch.optim.AdamW(trainable(self.model), lr=1e-4)
        state, signatures = ModelState(self.model), Signatures(self.inputs)
        imported = Imported(state, signatures).add_training()
        self.step = Step(
            Instance(library_of(program), device),
            state,
            signatures,
            updates_for(state, self.optimizer),
            cast(Memory, None),  # Only users read the report.
            imported.entries,
        )

    def check_gradients(self) -> Figures:
        """After one step, Adam's first moment is the gradient times 1 - beta1."""
        loss = self.step(*self.inputs)
        ours = {
            name: self.optimizer.state[parameter]["exp_avg"] / (1 - 0.9)
            for name, parameter in self.model.named_parameters()
            if parameter in self.optimizer.state
        }
        (eager_loss, eager), (exact_loss, exact) = map(self._eager, (torch.float32, torch.float64))
        found = mismatches({"loss": loss}, {"loss": eager_loss}, {"loss": exact_loss})
        found += mismatches(ours, eager, exact)
        if found:
            raise CheckError("\n".join([f"{len(found)} tensors differ:", *map(str, found[:5])]))
        return {"tensors": len(exact), "loss": loss.item()}

    def _eager(self, dtype: torch.dtype) -> tuple[Tensor, dict[str, Tensor]]:
        model = copy.deepcopy(self.untrained).to(dtype)
        loss = model(*(x.to(dtype) if x.is_floating_point() else x for x in self.inputs))
        loss.backward()
        return loss.detach(), {n: p.grad for n, p in model.named_parameters() if p.grad is not None}

    def time_berth(self) -> Figures:
        return {"ms": self._milliseconds(lambda: self.step(*self.inputs))}

    def time_torch(self, backend: str | None = None) -> Figures:
        on_gpu = self.device.type == "cuda"
        before = torch.cuda.memory_allocated() if on_gpu else 0
        model = copy.deepcopy(self.untrained)
        forward = torch.compile(model, backend=backend, dynamic=False) if backend else model
        optimizer = torch.optim.AdamW(trainable(model), lr=1e-4, fused=True)

        def step() -> None:
            forward(*self.inputs).backward()
            optimizer.step()
            optimizer.zero_grad()

        step()
        if not on_gpu:
            return {"ms": self._milliseconds(step)}
        torch.cuda.reset_peak_memory_stats()
        milliseconds = self._milliseconds(step)
        return {"ms": milliseconds, "used_mib": (torch.cuda.max_memory_allocated() - before) / MIB}

    def _milliseconds(self, step: Callable[[], object], steps: int = 5) -> float:
        """Of a step among others, as in training. The first round is a warm-up."""
        rounds = []
        for _ in range(4):
            start = perf_counter()
            for _ in range(steps):
                step()
            if self.device.type == "cuda":
                torch.cuda.synchronize()
            rounds.append(perf_counter() - start)
        return 1000 * median(rounds[1:]) / steps


def checks_of(program: Program, manifest: Figures) -> Iterable[tuple[str, Callable[[], Figures]]]:
    target = manifest["target"]
    yield "memory", partial(check_memory, program, target)
    if program["small"] and target == "cuda":
        yield "sanitizers", partial(check_sanitizers, program)
    trial = Trial(program, torch.device("cuda:0" if target == "cuda" else "cpu"))
    yield "gradients", trial.check_gradients
    if not program["small"] or program["against_compile"]:
        yield "berth", trial.time_berth
        yield "eager", trial.time_torch
    if program["against_compile"]:
        yield (
            "torch.compile",
            partial(trial.time_torch, "eager" if manifest["quick"] else "inductor"),
        )


def check_program(program: Program, manifest: Figures) -> dict[str, Figures]:
    """One failure should not cost the rest of a visit to a GPU."""
    results: dict[str, Figures] = {}

    def note(check: str, figures: Figures) -> None:
        results[check] = figures
        words = (f"{k} {v:.6g}" if isinstance(v, float) else f"{k} {v}" for k, v in figures.items())
        print(f"{program['name']:<26}{check:<15}{', '.join(words)}", flush=True)

    try:
        for check, action in checks_of(program, manifest):
            try:
                note(check, action())
            except Exception as error:
                note(check, {"FAILED": f"{type(error).__name__}: {error}"})
    except Exception as error:
        note("creation", {"FAILED": f"{type(error).__name__}: {error}"})
    return results


def main() -> None:
    manifest = json.loads((HERE / "manifest.json").read_text())
    programs = {program["name"]: program for program in manifest["programs"]}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="PROGRAM", help=", ".join(programs))
    names = parser.parse_args().names or list(programs)
    if unknown := set(names) - programs.keys():
        parser.error(f"no program {min(unknown)!r}; there are {', '.join(programs)}")
    on_cuda = manifest["target"] == "cuda"
    if on_cuda and not torch.cuda.is_available():
        sys.exit("PyTorch finds no GPU")
    torch.backends.cudnn.allow_tf32 = False  # Berth computes in f32, so PyTorch must too.

    start = perf_counter()
    setting = {name: version(name) for name in manifest["written_with"]}
    setting["device"] = torch.cuda.get_device_name() if on_cuda else "cpu"
    print(f"running with {setting}\nwritten with {manifest['written_with']}", flush=True)
    targets = ["probe", *(f"{name}_module" for name in names)]
    try:
        run("cmake", "-S", HERE, "-B", BUILD, f"-DON_CUDA={on_cuda}")
        everything = len(names) == len(programs)
        jobs = str(len(os.sched_getaffinity(0)))
        run(
            "cmake", "--build", BUILD, "-j", jobs, "--target", *(["all"] if everything else targets)
        )
    except (CheckError, OSError) as error:
        sys.exit(str(error))
    print(f"built in {perf_counter() - start:.0f} s", flush=True)

    results = {}
    for name in names:
        results[name] = check_program(programs[name], manifest)
        (HERE / "results.json").write_text(json.dumps({**setting, "results": results}, indent=2))
        if on_cuda:
            torch.cuda.empty_cache()
    failed = [n for n, checks in results.items() if any("FAILED" in x for x in checks.values())]
    verdict = f"FAILED: {', '.join(failed)}" if failed else "all checks passed"
    print(f"{verdict}, in {perf_counter() - start:.0f} s")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
