"""Fixtures: a fixed seed, and a `target` that runs a test on the CPU and on CUDA.

CUDA is the simulator, or with `--gpu` this machine's GPU; only the tests that use it then run.
"""

import re
from pathlib import Path

import pytest
import torch

from gpucheck.copying import copying_to_cuda

SIMULATOR = Path(__file__).parents[1] / "simulator" / "nvcc"


@pytest.fixture
def simulator(monkeypatch):
    """Makes `berth.compile` build for CUDA and run in the simulator, for a model on the CPU."""
    monkeypatch.setenv("CUDACXX", str(SIMULATOR))
    monkeypatch.setenv("BERTH_POISON_ARENA", "1")
    with copying_to_cuda():
        yield SIMULATOR


@pytest.fixture
def cuda(request, monkeypatch):
    """The same in the simulator, or on the GPU."""
    if not request.config.getoption("--gpu"):
        yield request.getfixturevalue("simulator")
        return
    monkeypatch.setenv("BERTH_POISON_ARENA", "1")
    with copying_to_cuda():
        yield


@pytest.fixture(params=["cpu", "cuda"])
def target(request):
    """Runs a test for each target in turn."""
    if request.param == "cuda":
        request.getfixturevalue("cuda")
    return request.param


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def pytest_ignore_collect(collection_path, config):
    """A file with no test for a GPU may need packages or source that such a machine lacks."""
    if config.getoption("--gpu") and collection_path.match("test_*.py"):
        return (
            not re.search(r"mark\.cuda|[(, ](cuda|target)[,)]", collection_path.read_text()) or None
        )
    return None


def pytest_collection_modifyitems(config, items):
    def uses_cuda(item):
        target = getattr(item, "callspec", None) and item.callspec.params.get("target")
        return "cuda" in item.fixturenames or target == "cuda" or item.get_closest_marker("cuda")

    def is_wanted(item):
        if item.get_closest_marker("published") and not config.getoption("--published"):
            return False
        return uses_cuda(item) or not config.getoption("--gpu")

    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = filter(is_wanted, items)


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="runs the tests of CUDA on the GPU")
    parser.addoption("--published", action="store_true", help="also tries models of the hub")
    parser.addoption("--samples", default="1", help="OpInfo samples for each function, or all")
    parser.addoption("--sanitize", choices=["all"], help="also sanitizes the workloads")
    parser.addoption("--programs", default="0:12", help="the seeds of random programs, as FROM:TO")
    parser.addoption(
        "--varying", default="10:13", help="the seeds of those whose sizes vary, alike"
    )
    parser.addoption("--bounded", default="0:3", help="the seeds of such programs in the IR, alike")
    parser.addoption("--models", default="0:30", help="the seeds of random Python models, alike")
    parser.addoption("--ptxas", default="0:10", help="the seeds of programs for ptxas, alike")
    parser.addoption("--onnx", choices=["all"], help="compiles all node tests, and whole models")
    parser.addoption("--cudnn", choices=["all"], help="asks cuDNN about more graphs and GPUs")
