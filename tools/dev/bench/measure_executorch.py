"""A workload's step in ExecuTorch, with XNNPACK for what that takes. It has only SGD."""

from pathlib import Path

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower
from executorch.extension import training
from executorch.extension.pybindings import portable_lib
from torch.export.experimental import _export_forward_backward
from torch.nn.attention import SDPBackend, sdpa_kernel

import peers
from workloads import build


def export(name: str, folder: Path) -> int:
    workload = build(name)
    with sdpa_kernel(SDPBackend.MATH):  # It has no kernel for the backward of any other.
        joint = _export_forward_backward(torch.export.export(workload.model, workload.inputs))
    edge = to_edge_transform_and_lower(
        joint,
        partitioner=[XnnpackPartitioner(force_non_static_weights_for_f32_linear=True)],
        compile_config=EdgeCompileConfig(_check_ir_validity=False),
    )
    with (folder / "model.pte").open("wb") as file:
        edge.to_executorch().write_to_file(file)
    torch.save(workload.inputs, folder / "inputs.pt")
    return sum(x.nbytes for x in workload.model.parameters())


def load(folder: Path, threads: int) -> peers.Step:
    portable_lib._unsafe_reset_threadpool(threads)
    module = training._load_for_executorch_for_training(str(folder / "model.pte"))
    inputs, optimizer = torch.load(folder / "inputs.pt"), None

    def step() -> float:
        nonlocal optimizer
        loss, *_ = module.forward_backward("forward", inputs)
        optimizer = optimizer or training.get_sgd_optimizer(module.named_parameters(), 1e-4)
        optimizer.step(module.named_gradients())
        return float(loss)

    return step


if __name__ == "__main__":
    peers.main(export, load)
