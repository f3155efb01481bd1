"""Measures one plan for all sizes beside a plan made for each, on smollm-lora's model.

They take turns on one thread, and are timed by the CPU time of the process.
"""

import argparse
from functools import partial
from statistics import median
from time import process_time

import torch

import berth
from turns import in_turns, ratios
from workloads import smollm_lora_of


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=30)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--budget")
    args = parser.parse_args()
    torch.set_num_threads(1)
    workload = smollm_lora_of(args.layers)
    optimizer = torch.optim.AdamW(workload.model.parameters(), 1e-4)
    compiled = partial(berth.compile, workload.model, optimizer=optimizer, threads=1)
    dynamic = compiled(workload.inputs, dynamic=True, budget=args.budget)
    rows, length = workload.inputs[0].shape
    print("| batch | MiB, for all sizes | for this one | time | range |\n|---|---|---|---|---|")
    for shape in (rows, length), (rows - 1, length * 3 // 5), (rows, length // 4), (1, length):
        inputs = tuple(x[: shape[0], : shape[1]].contiguous() for x in workload.inputs)
        is_bound = shape == (rows, length)
        budget = args.budget if is_bound or not args.budget else dynamic.memory.total_bytes
        steps = {"dynamic": dynamic, "static": compiled(inputs, budget=budget)}
        calls = {name: partial(step, *inputs) for name, step in steps.items()}
        times = ratios(*in_turns(calls, args.rounds, process_time).values())
        sizes = " | ".join(f"{step.memory.step_bytes / 2**20:.1f}" for step in steps.values())
        spread = f"{min(times):.2f} to {max(times):.2f}"
        print(f"| {shape[0]} x {shape[1]} | {sizes} | {median(times):.2f} | {spread} |", flush=True)


if __name__ == "__main__":
    main()
