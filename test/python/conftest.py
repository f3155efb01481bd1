"""Fixtures: a fixed seed, and a `target` that runs a test on the CPU and in the CUDA simulator."""

import dataclasses
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch

import berth
from berth import _api, _driver, _runtime

SIMULATOR = Path(__file__).parents[1] / "simulator" / "nvcc"


class SimulatedInstance(_runtime.Instance):
    """PyTorch cannot reach the simulator's device memory, so tensors are copied in and out."""

    external_roles = 0

    @contextmanager
    def _lending(self, tensors):
        for name, tensor in tensors.items():
            self._call("write", name, tensor.data_ptr(), tensor.nbytes)
        yield
        for name, tensor in tensors.items():
            self._call("read", name, tensor.data_ptr(), tensor.nbytes)

    def _run_on(self, entry, tensors):
        for name, tensor in tensors.items():
            if name != f"{entry}.loss":
                self._call("write", name, tensor.data_ptr(), tensor.nbytes)
        try:
            self._execute(entry)
        except berth.BerthError:
            tensors = {
                name: x for name, x in tensors.items() if not name.endswith((".loss", ".saved"))
            }
            raise
        finally:
            for name, tensor in tensors.items():
                self._call("read", name, tensor.data_ptr(), tensor.nbytes)


@pytest.fixture
def simulator(monkeypatch):
    """Makes `berth.compile` build for CUDA and run in the simulator, for a model on the CPU."""
    build = _driver.build

    def build_for_cuda(ir, options):
        return build(ir, dataclasses.replace(options, target="cuda"))

    monkeypatch.setenv("CUDACXX", str(SIMULATOR))
    monkeypatch.setenv("BERTH_POISON_ARENA", "1")
    monkeypatch.setattr(_driver, "build", build_for_cuda)
    monkeypatch.setattr(_api, "Instance", SimulatedInstance)
    return SIMULATOR


@pytest.fixture(params=["cpu", "cuda-simulator"])
def target(request):
    """Runs a test for each target in turn."""
    if request.param == "cuda-simulator":
        request.getfixturevalue("simulator")
    return request.param


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def pytest_addoption(parser):
    parser.addoption("--samples", default="1", help="OpInfo samples for each function, or all")
    parser.addoption("--sanitize", choices=["all"], help="also sanitizes the workloads")
    parser.addoption("--programs", default="0:12", help="the seeds of random programs, as FROM:TO")
    parser.addoption("--models", default="0:30", help="the seeds of random Python models, alike")
