"""The runtime and generated code under Clang's sanitizers, in a C program.

Dead ranges of the arena are out of bounds too. `--sanitize all` adds the benchmark's workloads.
"""

import functools
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import berth
from manual import ROOT
from workloads import WORKLOADS, build

COMPILER = shutil.which("clang++-22")
SANITIZERS = ["address,undefined", "thread"]
pytestmark = pytest.mark.skipif(
    not (COMPILER and any(Path(COMPILER).resolve().parents[1].glob("lib/clang/22/lib/*/*tsan*"))),
    reason="needs Clang 22 and its sanitizers",
)


class EveryRoutine(nn.Module):
    """Its sizes are odd, and large enough that the routines and kernels share out their work."""

    def __init__(self):
        super().__init__()
        self.image = nn.Sequential(
            *(nn.Conv2d(3, 18, 3, stride=2), nn.BatchNorm2d(18), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Conv2d(18, 18, 3, padding=1, groups=2), nn.AvgPool2d(2), nn.Conv2d(18, 130, 1)),
        )
        self.embed = nn.Embedding(301, 130)
        self.mix = nn.Linear(130, 3 * 130)
        self.narrow = nn.Sequential(nn.Linear(130, 3), nn.Linear(3, 130))
        self.head = nn.Linear(130, 301).requires_grad_(False)
        berth.quantize(self, "nf4")

    def forward(self, images, tokens):
        x = self.embed(tokens) + self.image(images).mean((2, 3)).unsqueeze(1)
        heads = self.mix(F.layer_norm(x, (130,))).unflatten(2, (3, 5, 26)).permute(2, 0, 3, 1, 4)
        y = F.scaled_dot_product_attention(*heads, is_causal=True, dropout_p=0.1)
        x = F.dropout(y.transpose(1, 2).flatten(2), 0.1) + self.narrow(x).cumsum(1) / 67
        return F.cross_entropy(self.head(x).flatten(0, 1), tokens.flatten())


def pytest_generate_tests(metafunc):
    if "name" in metafunc.fixturenames:
        more = WORKLOADS if metafunc.config.getoption("--sanitize") == "all" else []
        metafunc.parametrize("name", ["every-routine", *more])


@pytest.fixture(scope="module")
def runner_for(tmp_path_factory):
    """A C program, and a compiler for the libraries that it loads."""
    folder = tmp_path_factory.mktemp("sanitizers")

    @functools.cache
    def make(sanitizer):
        flags = [f"-fsanitize={sanitizer}", "-fno-sanitize-recover=all"]
        source, runner = ROOT / "tools/dev/bench/standalone.c", folder / sanitizer
        subprocess.run([COMPILER, *flags, f"-I{ROOT}", "-xc", source, "-o", runner], check=True)
        # Instrumented code takes minutes to compile at the driver's -O3, and the last flag wins.
        return runner, f"""sh -c 'exec "$0" "$@" -O1' {COMPILER} {" ".join(flags)}"""

    return make


def library_of(folder, compiler, *flags):
    environment = os.environ | {"CXX": compiler, "BERTH_POISON_ARENA": "1"}
    command = ["berth", "build", folder / "model.mlir", "--threads=16", *flags]
    return json.loads(subprocess.check_output(command, env=environment))["library"]


def take_steps(runner, library, folder, threads):
    files = folder / "weights.safetensors", folder / "inputs.safetensors"
    command = [runner, library, *files, str(threads)]
    return subprocess.run(command, input="\n\n", capture_output=True, text=True)


@pytest.mark.parametrize("flags", ["--clip-norm=1", "--budget=min --precision=bf16"])
@pytest.mark.parametrize("sanitizer", SANITIZERS)
def test_steps_run_clean_on_any_count_of_threads(name, sanitizer, flags, runner_for, tmp_path):
    if name in WORKLOADS:
        workload = build(name, small=True)
        berth.export(workload.model, workload.inputs, tmp_path)
    else:
        inputs = torch.randn(3, 3, 45, 47), torch.randint(301, (3, 67))
        berth.export(EveryRoutine(), inputs, tmp_path)
    runner, compiler = runner_for(sanitizer)
    library = library_of(tmp_path, compiler, *flags.split())
    losses = []
    for threads in (1, 2, 3, 16):
        done = take_steps(runner, library, tmp_path, threads)
        assert (done.returncode, done.stderr) == (0, "")
        losses.append([float(line.split()[1]) for line in done.stdout.splitlines()])
        assert len(losses[-1]) == 2
        assert losses[-1] == pytest.approx(losses[0], rel=1e-2 if "bf16" in flags else 1e-4)


def test_a_use_of_dead_bytes_of_the_arena_is_noticed(runner_for, tmp_path):
    """With its weak symbol renamed, the library never brings a range to life."""
    berth.export(nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 1)), (torch.ones(1, 4),), tmp_path)
    runner, compiler = runner_for(SANITIZERS[0])
    library = Path(library_of(tmp_path, compiler))
    assert take_steps(runner, library, tmp_path, 1).returncode == 0
    planted = tmp_path / "planted.so"
    planted.write_bytes(
        library.read_bytes().replace(b"__asan_unpoison_mem", b"__asan_unpoison_XXX")
    )
    assert "use-after-poison" in take_steps(runner, planted, tmp_path, 1).stderr
