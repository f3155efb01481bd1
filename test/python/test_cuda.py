"""What the Python package and the driver do only for CUDA, as far as that needs no GPU."""

import copy
import os
import subprocess
import sysconfig
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch import nn

import berth
from berth import _driver
from berth._runtime import instance
from berth._runtime.slots import FixedSlots
from gpucheck.copying import copying_to_cuda
from support import Classifier, Formula, assert_step_matches_eager
from workloads import build

NVCC = Path(sysconfig.get_path("purelib"), "nvidia/cu13/bin/nvcc")


@pytest.fixture
def pretend_gpu(monkeypatch):
    """Steps for the CPU take the path of those for CUDA. Returns their calls of the C API."""
    gpu = SimpleNamespace(stream=0x10, calls=[])

    class Instance(instance.Instance):
        def __init__(self, library, device, *_):
            super().__init__(library, SimpleNamespace(type="cuda"))
            self._gpu, self.device = self.device, device
            self._api.berth_model_set_stream = lambda _, stream: gpu.calls.append(("on", stream))

        def run(self, *arguments):
            self.device = self._gpu
            try:
                super().run(*arguments)
            finally:
                self.device = torch.device("cpu")

        def _call(self, verb, name, *arguments):
            if verb == "bind":
                gpu.calls.append((name, arguments[0]))
            super()._call(verb, name, *arguments)

    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    monkeypatch.setattr(
        torch.cuda, "current_stream", lambda _: SimpleNamespace(cuda_stream=gpu.stream)
    )
    monkeypatch.setattr(instance, "_allocate", lambda size, _: torch.empty(size, dtype=torch.uint8))
    gpu.start = lambda: monkeypatch.setattr(berth._api, "Instance", Instance)
    return gpu


def test_addresses_settle_and_the_stream_follows_pytorch(pretend_gpu):
    models = [Classifier()]
    models.append(copy.deepcopy(models[0]))
    batches = [Classifier.batch() for _ in range(5)]

    def train(model):
        step = berth.compile(model, batches[0], optimizer=torch.optim.AdamW(model.parameters()))
        losses, calls = [], []
        for pretend_gpu.stream, batch in enumerate(batches):
            losses.append(step(*batch))
            calls.append(dict(pretend_gpu.calls))
        return torch.stack(losses), calls

    expected, _ = train(models[0])
    pretend_gpu.start()
    losses, calls = train(models[1])
    assert torch.equal(losses, expected)
    assert all(map(torch.equal, *(model.state_dict().values() for model in models)))
    assert [each.pop("on") for each in calls] == [0, 1, 2, 3, 4]
    assert calls[-1] == calls[-2]
    assert calls[-1]["head.weight"] == models[1].head.weight.data_ptr()


def test_a_steady_step_binds_and_makes_only_what_is_new(pretend_gpu, monkeypatch):
    pretend_gpu.start()
    model, batch = Classifier(), Classifier.batch()
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    step = berth.compile(model, batch, optimizer=optimizer)
    step(*batch)
    pretend_gpu.calls.clear()
    for name in ("full", "zeros_like"):
        monkeypatch.delattr(torch, name)
    monkeypatch.setattr(torch.Tensor, "__float__", None)
    optimizer.param_groups[0]["lr"] /= 2
    step(*batch)
    monkeypatch.undo()
    assert {name for name, _ in pretend_gpu.calls} == {
        "on",
        "train.input0",
        "train.input1",
        "train.loss",
    }
    assert {state["step"].item() for state in optimizer.state.values()} == {2}


def test_a_tensor_of_the_host_passes_through_a_slot():
    class Elsewhere(torch.Tensor):
        device = torch.device("meta")

    scale, count = (torch.full((5,), x).as_subclass(Elsewhere) for x in (2.0, 0.0))
    tensors = {"scale": scale, "count": count, "weight": torch.ones(5)}
    slots = FixedSlots(torch.device("cpu"), None)
    for number in (1, 2):
        scale.fill_(number)
        with slots.holding(tensors, written={"count"}) as bound:
            assert [name for name in bound if bound[name] is tensors[name]] == ["weight"]
            bound["count"] += bound["scale"]
            bound["scale"].zero_()
    assert (scale[0], count[0]) == (2, 3)


def test_too_little_memory_is_an_error_with_the_numbers(monkeypatch):
    def refuse(*args, **kwargs):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(torch, "empty", refuse)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (3 << 20, 8 << 20))
    with pytest.raises(
        berth.BerthError, match=r"needs 6\.0 MiB, and cuda:1 has 3\.0 MiB free of 8"
    ):
        instance._allocate(6 << 20, torch.device("cuda:1"))


def test_products_are_rounded_to_tf32_only_on_request(simulator):
    model = Formula(lambda self, x: self.layer(x).square().sum(), layer=nn.Linear(16, 8))
    x = torch.randn(4, 16)
    errors = {
        precision: abs(berth.compile(model, (x,), precision=precision)(x) / model(x) - 1)
        for precision in (None, "tf32")
    }
    assert errors[None] < 1e-6 < errors["tf32"] < 1e-2
    with pytest.raises(berth.BerthError, match="must be f32, tf32, bf16 or f16"):
        berth.compile(model, (x,), precision="fp8")


@pytest.fixture
def without_toolkit(monkeypatch, tmp_path):
    folders = os.environ["PATH"].split(os.pathsep)
    monkeypatch.setenv("PATH", os.pathsep.join(x for x in folders if not Path(x, "nvcc").exists()))
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))


def export_resnet(folder):
    workload = build("resnet50-full", small=True)
    berth.export(workload.model, workload.inputs, folder)
    return (folder / "model.mlir").read_text(), _driver.Options(
        "adamw", None, "cuda", None, "sm_90"
    )


def test_without_nvcc_the_error_says_what_to_install(without_toolkit, tmp_path, monkeypatch):
    monkeypatch.setenv("BERTH_PYTHON_PACKAGES", "")
    with pytest.raises(berth.BerthError, match=r"pip install 'berth-compiler\[cuda\]'.*CUDACXX"):
        _driver.build(*export_resnet(tmp_path))


def test_without_cudnn_a_model_builds_and_says_so(tmp_path, monkeypatch):
    compiler = tmp_path / "nvcc"
    simulator = Path(__file__).parents[1] / "simulator/nvcc"
    compiler.write_text(f'#!/bin/sh\ncase "$*" in *" -E "*) exit 1;; esac\nexec {simulator} "$@"\n')
    compiler.chmod(0o755)
    monkeypatch.setenv("CUDACXX", str(compiler))
    model = Formula(lambda self, x: self.layer(x).square().sum(), layer=nn.Conv2d(2, 3, 3))
    with pytest.warns(match=r"cuDNN 9 or its frontend was not found.*\[cuda\]"), copying_to_cuda():
        step = assert_step_matches_eager(model, (x := torch.randn(2, 2, 5, 5),))
    with berth.profile(step) as profile:
        step(x)
    assert "convolution (patches)" in str(profile)


@pytest.mark.skipif(not NVCC.exists(), reason="needs berth-compiler[cuda]")
def test_the_wheels_alone_build_a_model_with_cudnn(without_toolkit, tmp_path, monkeypatch):
    strict = "-gencode=arch=compute_80,code=sm_80 -Xptxas=--warn-on-spills,-Werror"
    monkeypatch.setenv("NVCC_APPEND_FLAGS", f"{strict} -Xlinker=--no-undefined")
    library, _ = _driver.build(*export_resnet(tmp_path))
    assert str(NVCC.parents[1]) in subprocess.check_output(["ldd", library], text=True)
    assert "libcudnn.so.9" in subprocess.check_output(["readelf", "-d", library], text=True)

    # The real runtime finds no GPU, and says so.
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    if not torch.cuda.is_initialized():
        with pytest.raises(berth.BerthError, match="NVIDIA driver"):
            instance.Instance(library, torch.device("cpu"))
