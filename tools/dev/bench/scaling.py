"""Measures how the driver's time and memory grow with a model, from smollm-lora to ten times it.

It needs GNU time.
"""

import argparse
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from berth._lowering import Imported
from berth._shapes import Signatures
from berth._state.model import ModelState
from workloads import smollm_lora_of

LAYERS = 30


def write_model(layers: int, path: Path) -> int:
    """Returns its count of ops."""
    with torch.device("meta"):
        workload = smollm_lora_of(layers)
    trained = {name: 0 for name, p in workload.model.named_parameters() if p.requires_grad}
    ir = (
        Imported(ModelState(workload.model), Signatures(workload.inputs)).add_training().ir(trained)
    )
    path.write_text(ir)
    return sum("graph." in line for line in ir.splitlines())


def measure(*arguments: str | Path) -> tuple[float, float]:
    """Seconds of CPU, and MiB at the peak."""
    # A child of this process would start out with all its memory counted.
    report = subprocess.run(
        ["time", "--format=%U %S %M", "berth", *arguments],
        capture_output=True,
        text=True,
        check=True,
    )
    user, system, kibibytes = map(float, report.stderr.split()[-3:])
    return user + system, kibibytes / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--times", type=int, default=10, help="how many times the layers")
    times = parser.parse_args().times
    with TemporaryDirectory() as folder:
        paths = [Path(folder, f"{factor}.mlir") for factor in (1, times)]
        few, many = write_model(LAYERS, paths[0]), write_model(LAYERS * times, paths[1])
        print(f"{few:,} and {many:,} ops: {many / few:.1f} times as many")
        for flags in ("--target=cpu", "--budget=min", "--target=cuda"):
            small, large = (measure("compile", path, flags, "-o", folder) for path in paths)
            changes = (
                f"{a:.1f} to {b:.1f} {unit} ({b / a:.1f} times)"
                for a, b, unit in zip(small, large, ("s", "MiB"), strict=True)
            )
            print(f"{flags}: {', '.join(changes)}", flush=True)


if __name__ == "__main__":
    main()
