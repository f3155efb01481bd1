"""Rehearses a part of the GPU check in the simulator, from its packed folder alone."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from gpucheck.pack import pack


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    pack(folder := tmp_path_factory.mktemp("packed"))
    return folder


def check(folder, *arguments):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    folders = environment["PATH"].split(os.pathsep)
    environment["PATH"] = os.pathsep.join(x for x in folders if not Path(x, "berth").is_file())
    command = [sys.executable, "check.py", "--simulate", *arguments]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def test_the_folder_is_small(folder):
    assert sum(file.stat().st_size for file in folder.rglob("*") if file.is_file()) < 64 << 20


def test_it_stops_in_time_goes_on_and_skips_what_has_passed(folder, tmp_path):
    chosen = (
        "kernel|smollm-lora bf16 small|binding|memory smollm|sanitizers smollm|time smollm-lora-"
    )
    arguments = "--only", chosen, "--out", tmp_path
    status, said = check(folder, *arguments, "--time-limit=0.2")
    assert (status, "cut off  kernel" in said) == (2, True), said

    status, said = check(folder, *arguments)
    assert (status, "6 passed in the simulator" in said) == (0, True), said
    results = json.loads((tmp_path / "rehearsal.json").read_text())
    assert results["kernel"]["gpu"] == "the simulator"
    assert "attentionBackward (cuDNN)" in results["gradients smollm-lora bf16 small"]["ways"]
    assert list(results["time smollm-lora-bf16"])[2:] == ["Berth", "eager"]

    assert check(folder, *arguments, "--time-limit=0.2")[0] == 0


def test_it_sees_a_wrong_gradient_and_goes_on_to_the_next_check(folder, tmp_path):
    workloads = folder / "tools/dev/bench/workloads.py"
    right = "Supervised(nn.Sequential(*blocks), F.mse_loss)"
    # Its gradient is doubled, but only when it is traced.
    planted = "lambda y, t: F.mse_loss(y + (y - y.detach()) * torch.compiler.is_exporting(), t)"
    text = workloads.read_text()
    assert right in text
    workloads.write_text(text.replace(right, right.replace("F.mse_loss", planted)))
    status, said = check(folder, "--only=lora-mlp f32|binding", "--out", tmp_path)
    workloads.write_text(text)
    assert (status, "1 passed in the simulator, 1 failed" in said) == (1, True), said
    assert "tensors differ" in said
