"""A workload's step in ONNX Runtime's training package, with its own AdamW."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from onnxruntime.training import api, artifacts
from transformers import masking_utils

import peers
from workloads import build


def export(name: str, folder: Path) -> int:
    # The exporter lacks an op with which transformers looks for packed sequences. There are none.
    masking_utils.find_packed_sequence_indices = lambda position_ids: None
    workload, path = build(name), folder / "forward.onnx"
    torch.onnx.export(
        workload.model,
        workload.inputs,
        path,
        dynamo=False,
        opset_version=16,  # It cannot differentiate the LayerNormalization of 17.
        training=torch.onnx.TrainingMode.PRESERVE,
        do_constant_folding=False,
    )
    model = onnx.load(path)
    trained = {key for key, x in workload.model.named_parameters() if x.requires_grad}
    # Frozen weights stay constants, which it packs beforehand.
    artifacts.generate_artifacts(
        model,
        requires_grad=[x.name for x in model.graph.initializer if x.name in trained],
        optimizer=artifacts.OptimType.AdamW,
        artifact_directory=folder,
    )
    np.savez(folder / "inputs.npz", *(x.numpy() for x in workload.inputs))
    return sum(x.nbytes * (3 if x.requires_grad else 1) for x in workload.model.parameters())


def load(folder: Path, threads: int) -> peers.Step:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    state = api.CheckpointState.load_checkpoint(folder / "checkpoint")
    module = api.Module(folder / "training_model.onnx", state, session_options=options)
    optimizer = api.Optimizer(folder / "optimizer_model.onnx", module)
    optimizer.set_learning_rate(1e-4)
    inputs = list(np.load(folder / "inputs.npz").values())

    def step() -> float:
        loss = module(*inputs)
        optimizer.step()
        module.lazy_reset_grad()
        return float(loss)

    return step


if __name__ == "__main__":
    peers.main(export, load)
