"""Small versions of the benchmark's workloads, compiled for CUDA and run in the simulator."""

import os
import subprocess

import pytest

import berth
from support import assert_match, call, gradients, in_f64, references
from workloads import WORKLOADS, build


@pytest.mark.parametrize("name", WORKLOADS)
def test_matches_eager_with_no_budget_and_with_the_least(name, cuda):
    workload = build(name, small=True)
    model, inputs = workload.model, workload.inputs
    eager, exact = references(model)
    losses = [call(eager, inputs), call(exact, in_f64(inputs))]
    for loss in losses:
        loss.backward()

    for budget in (None, "min"):
        model.zero_grad()
        step = berth.compile(model, inputs, budget=budget)
        assert_match(*({"loss": loss} for loss in [step(*inputs), *losses]))
        assert_match(*map(gradients, (model, eager, exact)))


class Sanitized:
    """Builds with GCC's AddressSanitizer, which then has to be the first library of a process."""

    def __init__(self, simulator):
        self.nvcc = [str(simulator), "-ccbin", "g++", "-Xcompiler=-fsanitize=address"]
        library = subprocess.check_output(["g++", "-print-file-name=libasan.so"], text=True)
        self._preload = {"LD_PRELOAD": library.strip(), "ASAN_OPTIONS": "detect_leaks=0"}

    def run(self, *command, preload=False):
        environment = os.environ | {"CUDACXX": " ".join(self.nvcc)}
        environment |= self._preload if preload else {}
        return subprocess.run(command, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("name", "flags"), [("smollm-lora", ["--budget=min"]), ("resnet50-full", [])]
)
def test_runs_under_address_sanitizer(name, flags, simulator, tmp_path):
    workload, sanitized = build(name, small=True), Sanitized(simulator)
    berth.export(workload.model, workload.inputs, tmp_path)
    model = tmp_path / "model.mlir", "--target=cuda", *flags
    built = sanitized.run("berth", "build", *model)
    assert built.returncode == 0, built.stderr
    files = f"--weights={tmp_path}/weights.safetensors", f"--data={tmp_path}/inputs.safetensors"
    done = sanitized.run("berth", "train", *model, *files, "--steps=1", preload=True)
    assert done.returncode == 0, done.stderr
    assert "ASan" not in done.stderr


OVERRUN = """
#include <cuda_runtime.h>
__global__ void kernel(int past) {
  __shared__ int values[64];
  __syncthreads();
  values[threadIdx.x + past] = 1;
}
int main(int count, char **) {
  int past = count - 1;
  void *arguments[] = {&past};
  cudaLaunchKernel(kernel, 1, 64, arguments);
  return cudaStreamSynchronize(nullptr);
}
"""


def test_address_sanitizer_sees_an_overrun_of_shared_memory(simulator, tmp_path):
    source, program, sanitized = tmp_path / "overrun.cu", tmp_path / "overrun", Sanitized(simulator)
    source.write_text(OVERRUN)
    subprocess.run([*sanitized.nvcc, "-std=c++20", source, "-o", program], check=True)
    assert sanitized.run(program, preload=True).returncode == 0
    assert "global-buffer-overflow" in sanitized.run(program, "past", preload=True).stderr
