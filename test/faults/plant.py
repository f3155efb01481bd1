"""Tests the tests: plants each fault in a copy of the source, and expects the suite to find it.

`./dev faults` calls this. A fault that the plan's verifier finds is also planted with the verifier
off, when only the numbers can show it.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).resolve().parents[2]

# An edit is a file, a text that it holds once, and what replaces that.
NO_VERIFIER = [("compiler/pipeline/Pipeline.cpp", "  passes.addPass(createVerifyPlan());\n", "")]
SHORT_LIFETIME = [
    (
        "passes/buffers/ComputeLiveness.cpp",
        "alloc.setLive(ranges[alloc]);",
        "{ auto [a, b] = ranges[alloc]; alloc.setLive(std::array{a, std::max(a + 1, b - 1)}); }",
    )
]
EARLY_UPDATE = [
    ("passes/buffers/DirectWrites.cpp", "return maker->isBeforeInBlock(", "return false && ("),
    (
        "passes/schedule/EntryDataflow.cpp",
        "(!home->hasAttr(kernels::split::backwardAttribute))",
        "(false)",
    ),
]
DERIVATIVES = "dialects/graph/Derivatives.cpp"
RANDOM_PROGRAMS = "test/python/test_random_programs.py"
OPS = "test/python/test_ops.py"
SIMULATED = "test/unit/runtime/cuda/CudaRuntimeTest"

FAULTS = {
    "a lifetime one step short": (SHORT_LIFETIME, RANDOM_PROGRAMS),
    "a lifetime one step short, unverified": (SHORT_LIFETIME + NO_VERIFIER, RANDOM_PROGRAMS),
    "an early update": (EARLY_UPDATE, RANDOM_PROGRAMS),
    "an early update, unverified": (EARLY_UPDATE + NO_VERIFIER, RANDOM_PROGRAMS),
    "a derivative that lacks a term": ([(DERIVATIVES, "(g - shift - r", "(g - r")], OPS),
    "a derivative that is off by 0.1%": (
        [(DERIVATIVES, "return g - exp(g.of(", "return g * 1.001 - exp(g.of(")],
        OPS,
    ),
    "no barrier before shared memory is read": (
        [("runtime/abi/cuda/Tile.h", "__syncthreads();\n", "\n")],
        SIMULATED,
    ),
    "no barrier before it is written again": (
        [("runtime/abi/cuda/Tile.h", "__syncthreads(); //", "//")],
        SIMULATED,
    ),
}


def passes(copy, test):
    """Builds what the test needs, and runs it."""
    build = copy / "build"
    target = "berth" if test.endswith(".py") else Path(test).name
    built = subprocess.run(["ninja", "-C", build, target], capture_output=True, text=True)
    if built.returncode:
        sys.exit(f"the copy does not build:\n{built.stdout}")
    pytest = [sys.executable, "-m", "pytest", "--exitfirst", "--quiet", test]
    done = subprocess.run(
        pytest if test.endswith(".py") else [build / test, "--gtest_fail_fast"],
        cwd=copy,
        env=os.environ | {"PATH": f"{build / 'bin'}:{os.environ['PATH']}"},
        capture_output=True,
        text=True,
    )
    failures = [line for line in done.stdout.splitlines() if "FAILED" in line]
    return done.returncode == 0, "".join(failures[:1]) or f"status {done.returncode}"


def not_source(folder, names):
    patterns = ".*", *(["build", "build-wheel"] if Path(folder) == ROOT else [])
    return shutil.ignore_patterns(*patterns)(folder, names)


def main():
    for file, old, _ in (edit for edits, _ in FAULTS.values() for edit in edits):
        if old not in (ROOT / file).read_text():
            sys.exit(f"{file} no longer holds {old!r}")
    missed = 0
    with TemporaryDirectory() as folder:
        copy = Path(folder, "berth")
        shutil.copytree(ROOT, copy, ignore=not_source)
        configure = ["cmake", "-S", copy, "-B", copy / "build", "-G", "Ninja"]
        subprocess.run(configure, check=True, stdout=subprocess.DEVNULL)
        for test in sorted({test for _, test in FAULTS.values()}):
            if not passes(copy, test)[0]:
                sys.exit(f"{test} fails without any fault")
        for name, (edits, test) in FAULTS.items():
            for file, old, new in edits:
                (copy / file).write_text((copy / file).read_text().replace(old, new))
            passed, failure = passes(copy, test)
            print(f"{name}: {'MISSED by ' + test if passed else 'found; ' + failure}", flush=True)
            missed += passed
            for file, _, _ in edits:
                shutil.copyfile(ROOT / file, copy / file)
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
