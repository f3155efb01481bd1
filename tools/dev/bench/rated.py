"""Prints what the cost model makes of the workloads on an H100. Nothing is built or run."""

import torch

import berth
from lineup import CASES
from workloads import Workload, build, llama_8b_lora


def rate(name: str, workload: Workload) -> None:
    optimizer = torch.optim.AdamW(workload.model.parameters())
    plan = berth.plan(workload.model, workload.inputs, optimizer=optimizer, target="cuda")
    milliseconds, gibibytes = 1e3 * plan.estimated_seconds, plan.total_bytes / (1 << 30)
    print(f"| {name} | {plan.graph_nodes:,} | {milliseconds:.1f} | {gibibytes:.1f} |")


if __name__ == "__main__":
    print("| workload | graph nodes | rated ms | GiB |\n|---|---|---|---|")
    with torch.device("meta"):
        llama = llama_8b_lora()
    rate("Llama-3-8B in bf16, LoRA of rank 16 on all linear layers, 2,048 tokens", llama)
    for name, case in CASES.items():
        if case.bf16:
            rate(f"`{name}`", build(case.workload).to(torch.device("cpu"), bf16=True))
