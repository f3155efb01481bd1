"""What the Python package does only for CUDA, as far as that can be run without a GPU."""

import copy
import shutil
import subprocess
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch
from torch import nn

import berth
from berth import _driver, _runtime
from support import Classifier, Formula
from workloads import build


@pytest.fixture
def pretend_gpu(monkeypatch):
    """Steps for the CPU take the path of those for CUDA. Returns their calls of the C API."""
    gpu = SimpleNamespace(stream=0x10, calls=[])

    class Instance(_runtime.Instance):
        def __init__(self, library, device):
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
    monkeypatch.setattr(_runtime, "_allocate", lambda size, _: torch.empty(size, dtype=torch.uint8))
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


def test_too_little_memory_is_an_error_with_the_numbers(monkeypatch):
    def refuse(*args, **kwargs):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(torch, "empty", refuse)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (3 << 20, 8 << 20))
    with pytest.raises(
        berth.BerthError, match=r"needs 6\.0 MiB, and cuda:1 has 3\.0 MiB free of 8"
    ):
        _runtime._allocate(6 << 20, torch.device("cuda:1"))


def test_products_are_rounded_to_tf32_only_on_request(simulator):
    model = Formula(lambda self, x: self.layer(x).square().sum(), layer=nn.Linear(16, 8))
    x = torch.randn(4, 16)
    errors = {
        precision: abs(berth.compile(model, (x,), precision=precision)(x) / model(x) - 1)
        for precision in (None, "tf32")
    }
    assert errors[None] < 1e-6 < errors["tf32"] < 1e-2
    with pytest.raises(berth.BerthError, match="must be f32, tf32 or bf16"):
        berth.compile(model, (x,), precision="f16")


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_convolutions_link_with_cudnn_and_do_not_spill(tmp_path, monkeypatch):
    workload = build("resnet50-full", small=True)
    berth.export(workload.model, workload.inputs, tmp_path)
    strict = "-gencode=arch=compute_80,code=sm_80 -Xptxas=--warn-on-spills,-Werror"
    monkeypatch.setenv("CUDACXX", f"nvcc {strict} -Xlinker=--no-undefined")
    options = _driver.Options("adamw", None, "cuda", None, "sm_90")
    library, _ = _driver.build((tmp_path / "model.mlir").read_text(), options)
    assert "libcudnn.so.9" in subprocess.check_output(["readelf", "-d", library], text=True)

    # The real runtime finds no GPU, and says so.
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    if not torch.cuda.is_initialized():
        with pytest.raises(berth.BerthError, match="NVIDIA driver"):
            _runtime.Instance(library, torch.device("cpu"))
