"""The real cuDNN takes the graphs that Berth builds, within the workspace that Berth plans.

No GPU is needed, and nothing runs. `--cudnn all` adds whole models and more GPUs.
"""

import json
import re
import subprocess
import sysconfig
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import berth
from berth import _driver
from gpucheck.copying import CopyingInstance
from support import Formula
from workloads import build

ROOT = Path(__file__).parents[2]
PACKAGES = Path(sysconfig.get_path("purelib"))
TOOLKIT, CUDNN = PACKAGES / "nvidia/cu13", PACKAGES / "nvidia/cudnn"
GPUS = {80: (108, 163), 89: (58, 99), 90: (132, 227), 100: (148, 227), 120: (170, 99)}
"""By compute capability: the multiprocessors, and the most KiB of shared memory for a block."""

pytestmark = pytest.mark.skipif(
    not (TOOLKIT / "bin/nvcc").exists(), reason="needs berth-compiler[cuda]"
)


def attention(
    batch, heads, key_heads, length, features, *, mask=None, causal=True, dropout=0.0, window=None
):
    def loss(self, visible):
        q, k, v = (x.transpose(1, 2) for x in (self.q, self.k, self.v))
        if mask:
            visible = visible[:, None, None] if mask == "padding" else visible[:, None]
            visible = (
                visible & torch.ones(length, length, dtype=torch.bool).tril() if causal else visible
            )
        if window:
            visible = visible & torch.ones(length, length, dtype=torch.bool).triu(-window).tril(
                window
            )
        out = F.scaled_dot_product_attention(
            q,
            k,
            v,
            visible if mask else None,
            dropout,
            is_causal=causal and not mask,
            enable_gqa=True,
        )
        return out.float().square().sum()

    q, k, v = (
        torch.empty(batch, length, n, features).bfloat16() for n in (heads, key_heads, key_heads)
    )
    shape = (batch, length, length) if mask == "whole" else (batch, length)
    return Formula(loss, q=q, k=k, v=v), (torch.empty(shape, dtype=torch.bool),)


def convolutions(dtype, groups=1):
    layers = nn.Sequential(nn.Conv2d(3, 64, 7, 2, 3), nn.Conv2d(64, 64, 3, 1, 1, groups=groups))
    layers.append(nn.Conv2d(64, 64, 3, 2, 1, groups=groups))
    model = Formula(lambda self, x: self.layers(x).float().square().sum(), layers=layers.to(dtype))
    return model, (torch.empty(16, 3, 112, 112, dtype=dtype),)


def whole(name, *, bf16):
    workload = build(name).to(torch.device("cpu"), bf16=bf16)
    return workload.model, workload.inputs


QUICK = {
    "llama-3-8b": lambda: attention(1, 32, 8, 2048, 128),
    "padded": lambda: attention(3, 6, 2, 333, 72, mask="padding", dropout=0.1),
    "window": lambda: attention(2, 4, 2, 1024, 64, mask="padding", window=100),
    "bf16 convolutions": lambda: convolutions(torch.bfloat16),
}
OTHERS = {
    "encoder": lambda: attention(8, 12, 12, 128, 64, mask="padding", causal=False),
    "both ways": lambda: attention(2, 4, 4, 2048, 64, mask="padding", causal=False, window=64),
    "gpt2": lambda: attention(4, 12, 12, 512, 64, dropout=0.1),
    "any mask": lambda: attention(2, 4, 1, 197, 64, mask="whole", causal=False),
    "long": lambda: attention(1, 4, 1, 16384, 128),
    "wide": lambda: attention(2, 8, 4, 1024, 256),
    "tiny": lambda: attention(1, 1, 1, 2, 8),
    "f32 convolutions": lambda: convolutions(torch.float32),
    "depthwise": lambda: convolutions(torch.bfloat16, groups=64),
    "resnet50": lambda: whole("resnet50-full", bf16=False),
    "resnet50 in bf16": lambda: whole("resnet50-full", bf16=True),
}


def pytest_generate_tests(metafunc):
    everything = metafunc.config.getoption("--cudnn")
    metafunc.parametrize("name", QUICK | OTHERS if everything else QUICK)
    metafunc.parametrize("capability", GPUS if everything else [80, 90])


@pytest.fixture(scope="module")
def judge(tmp_path_factory):
    folder = tmp_path_factory.mktemp("judge")
    # A driver that has no GPU, but lets cuDNN load the kernels that it has compiled.
    names = re.findall(r"CUDAAPI\s+(cu\w+)", (TOOLKIT / "include/cuda.h").read_text())
    bodies = dict.fromkeys(names, "() { return 34; }")  # CUDA_ERROR_STUB_LIBRARY
    for name in filter(re.compile("cu(Library|Module|Kernel)").match, names):
        gives = re.search("LoadData|GetKernel$|GetFunction$", name)
        bodies[name] = "(void **out) { *out = out; return 0; }" if gives else "() { return 0; }"
    for name in ("cuGetErrorName", "cuGetErrorString"):
        bodies[name] = '(int error, const char **out) { *out = ""; return 0; }'
    (folder / "driver.c").write_text("".join(f"int {name}{bodies[name]}\n" for name in bodies))
    subprocess.check_call(["cc", "-shared", "-fPIC", "driver.c", "-o", "libcuda.so.1"], cwd=folder)
    libraries = [f"{folder}", f"{CUDNN}/lib", f"{TOOLKIT}/lib"]
    command = [TOOLKIT / "bin/nvcc", "-std=c++20", "-x", "c++", ROOT / "test/cudnn/Judge.cu"]
    command += [f"-I{path}" for path in (ROOT, CUDNN / "include", PACKAGES / "include")]
    command += [f"-L{path}" for path in libraries] + ["-l:libcudnn.so.9", "-l:libnvrtc.so.13"]
    subprocess.check_call([*command, "-o", folder / "judge"])
    return lambda *arguments: subprocess.run(
        [folder / "judge", *arguments],
        env={"LD_LIBRARY_PATH": ":".join(libraries)},
        capture_output=True,
        text=True,
        check=True,
    )


def describe(capability):
    multiprocessors, shared = GPUS[capability]
    sizes = {"maxSharedMemoryPerBlock": 48, "maxSharedMemoryPerBlockOptin": shared}
    sizes |= {"reservedSharedMemoryPerBlock": 1, "oversizedSharedMemoryPerBlock": 0}
    sizes |= {"maxRegistersPerSM": 64, "regsPerBlock": 64, "maxThreadsPerSM": 2}
    sizes |= {"maxThreadsPerBlock": 1, "totalGlobalMem": 80 << 20, "l2CacheSize": 40 << 10}
    facts = {"deviceVer": 10 * capability, "multiProcessorCount": multiprocessors, "warpSize": 32}
    facts |= {"maxCtasPerSM": 32, "smClockRateKHz": 1_410_000, "memClockRateKHz": 1_500_000}
    facts |= {"maxBlockSize": [1024, 1024, 64], "maxGridSize": [2**31 - 1, 65535, 65535]}
    facts |= {"memoryBusWidth": 5120, "supportCoopLaunch": 1, "pciDeviceId": 0, "isTccDriver": 0}
    facts |= {"cudaDeviceId": 0, "driverVer": 13000, "deviceName": f"sm_{capability}"}
    return json.dumps(facts | {name: kibibytes << 10 for name, kibibytes in sizes.items()})


@pytest.fixture(scope="module")
def recording_compiler(tmp_path_factory):
    """The simulator's, with the recorder in the place of cuDNN."""
    script = tmp_path_factory.mktemp("recorder") / "nvcc"
    script.write_text(
        "#!/usr/bin/env bash\n"
        f"recorder='{ROOT}/test/cudnn/Recorder.cpp'\n"
        f"exec '{ROOT}/test/simulator/nvcc' \"${{@/*CudnnLibrary.cpp/$recorder}}\"\n"
    )
    script.chmod(0o755)
    return script


def test_cudnn_takes_each_graph(name, capability, judge, recording_compiler, tmp_path, monkeypatch):
    berth.export(*(QUICK | OTHERS)[name](), tmp_path)
    graphs = tmp_path / "graphs"
    graphs.touch()
    monkeypatch.setenv("CUDACXX", str(recording_compiler))
    monkeypatch.setenv("BERTH_CUDNN_GRAPHS", str(graphs))
    options = _driver.Options("none", 1 << 40, "cuda", None, f"sm_{capability}")
    library, _ = _driver.build((tmp_path / "model.mlir").read_text(), options)
    CopyingInstance(library, torch.device("cpu"))

    done = judge(graphs, str(capability), describe(capability))
    print(done.stdout)
    verdicts = [line.split() for line in done.stdout.splitlines()]
    is_only_forward = name in ("padded", "gpt2") and capability == 100
    assert len(verdicts) >= (0 if name == "wide" and capability != 90 else 2 - is_only_forward)
    for kind, sizes, planned, taken, preferred in verdicts:
        assert int(taken) >= 0, f"kind {kind} of [{sizes}] in {planned} bytes: {done.stderr}"
        # One engine sums a depthwise gradient as if it were dense, for which no room is planned.
        if name != "depthwise":
            assert int(preferred) <= int(planned), f"kind {kind} of [{sizes}] gets a lesser engine"
