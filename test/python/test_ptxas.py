"""ptxas takes the kernels that Berth generates, with no spill. `--ptxas 0:300` tries more."""

import shutil
import subprocess
from itertools import count

import pytest
import torch
from torch import nn

import berth
from random_drafts import generate
from random_programs import Model
from support import Formula, assert_step_matches_eager
from test_random_programs import Training, references_of

pytestmark = pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")

PROGRAMS_IN_A_FILE = 10
"""Reading the headers is most of what one program costs."""


def pytest_generate_tests(metafunc):
    if "seeds" in metafunc.fixturenames:
        seeds = range(*map(int, metafunc.config.getoption("--ptxas").split(":")))
        starts = range(0, len(seeds), PROGRAMS_IN_A_FILE)
        metafunc.parametrize("seeds", [seeds[n : n + PROGRAMS_IN_A_FILE] for n in starts], ids=str)


def kernels_of(model, inputs, folder, name, *flags):
    berth.export(model, inputs, folder)
    command = ["berth", "compile", "model.mlir", "--target=cuda", f"--name={name}", "-o", name]
    subprocess.run([*command, *flags], cwd=folder, check=True, capture_output=True)
    return [file.read_text() for file in folder.glob(f"{name}/*_kernels*.cu")]


def assemble(sources, folder, name):
    (folder / "all.cu").write_text("".join(sources))
    architectures = [f"-gencode=arch=compute_{n},code=sm_{n}" for n in (75, 90)]
    command = ["nvcc", "-std=c++20", "-O3", "--fmad=false", "-fatbin", f"-I{name}", "all.cu"]
    command += [*architectures, "-Xptxas=--warn-on-spills,-Werror"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]


def test_the_kernels_of_random_programs(seeds, tmp_path):
    sources = []
    for number in seeds:
        programs = (generate(100 * number + n, (None, "tensors")[number % 2]) for n in count())
        program = next(x for x in programs if references_of(x, Training()))
        model = Model(program, program.dtype)
        budget = ["--budget=min"] if number % 3 == 0 else []
        sources += kernels_of(model, model.inputs, tmp_path, f"p{number}", *budget)
    assemble(sources, tmp_path, f"p{seeds[0]}")


def horner(width):
    def loss(self, x):
        total = x
        for term in self.terms:
            total = total * x + term
        return total.square().mean()

    return Formula(loss, terms=nn.ParameterList(torch.randn(width) for _ in range(10)))


def test_many_column_sums_in_one_kernel_share_their_memory(tmp_path, cuda):
    x = torch.rand(256, 16384)
    assemble(kernels_of(horner(16384), (x,), tmp_path, "sums"), tmp_path, "sums")
    assert_step_matches_eager(horner(2048), (x[:, :2048].clone(),))
