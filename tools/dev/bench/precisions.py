"""Times smollm-lora's model on 512 tokens, with its weights or its products in fewer bits."""

import argparse
from functools import partial
from statistics import median
from typing import Any

import torch

import berth
from onednn import ceiling
from turns import in_turns, ratios
from workloads import build

TOKENS = 512
SETTINGS: dict[str, tuple[Any, Any]] = {  # Of the frozen weights, and of the products.
    "f32": (None, None),
    "nf4 weights": ("nf4", None),
    "int8 weights": ("int8", None),
    "bf16 products": (None, "bf16"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    rounds = parser.parse_args().rounds
    steps = {}
    for name, (weights, products) in SETTINGS.items():
        workload = build("smollm-lora")
        inputs = tuple(x[:1, :TOKENS].clone() for x in workload.inputs)
        if weights:
            berth.quantize(workload.model, weights)
        optimizer = torch.optim.AdamW(workload.model.parameters(), 1e-4)
        steps[name] = berth.compile(workload.model, inputs, optimizer=optimizer, precision=products)

    seconds = in_turns({name: partial(step, *inputs) for name, step in steps.items()}, rounds)
    rates = ceiling(torch.get_num_threads())
    print("| | step, s | of f32's time | of ceiling | persistent, MiB | step, MiB |")
    print("|---|---|---|---|---|---|")
    for name, step in steps.items():
        time, memory = median(seconds[name]), step.memory
        ratio = median(ratios(seconds[name], seconds["f32"]))
        top = rates[SETTINGS[name][1] or "f32"] or rates["f32"]
        speed = f"{time:.2f} | {ratio:.2f} | {memory.flops / time / top:.0%}"
        sizes = f"{memory.persistent_bytes / 2**20:.0f} | {memory.step_bytes / 2**20:.0f}"
        print(f"| {name} | {speed} | {sizes} |")


if __name__ == "__main__":
    main()
