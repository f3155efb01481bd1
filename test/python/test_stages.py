"""Each pass, on the IR of each stage, either runs or says what it needs. None aborts."""

import re
import shutil
import subprocess

import pytest

from manual import ROOT

PIPELINE = """check-model trace-gradients guard-indices weigh-calls simplify seed-random
differentiate prune-frozen simplify=expand-layers prune-saved accumulate-gradients
clip-gradients=flag-nonfinite attach-optimizer skip-nonfinite simplify=merge=false bind-entries
stream=pieces=2 simplify=merge=false form-kernels unroll-loops split-entries assign-buffers
compute-liveness pack-arena verify-plan"""
PASSES = re.findall(r'ModulePass<"([\w-]+)"', (ROOT / "passes/Passes.td").read_text())

pytestmark = pytest.mark.skipif(not shutil.which("berth-opt"), reason="needs berth-opt")


def run(text, *flags):
    return subprocess.run(["berth-opt", *flags], input=text, capture_output=True, text=True)


@pytest.fixture(scope="module")
def stages():
    texts = [(ROOT / "docs/examples/transformer.mlir").read_text()]
    for name in PIPELINE.split():
        done = run(texts[-1], f"--{name}")
        assert done.returncode == 0, f"{name}: {done.stderr}"
        texts.append(done.stdout)
    return list(dict.fromkeys(texts))


@pytest.mark.parametrize("name", PASSES)
def test_a_pass_on_every_stage(name, stages):
    done = run("\n// -----\n".join(stages), "--split-input-file", f"--{name}", "-o", "/dev/null")
    assert done.returncode in (0, 1), done.stderr[-2000:]


def test_the_error_names_the_stage(stages):
    assert (
        "form-kernels cannot take this func.func: it needs"
        in run(stages[0], "--form-kernels").stderr
    )
