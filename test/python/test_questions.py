"""docs/guide/questions.md: each example's numbers on both targets, and the workloads' figures."""

import runpy
from pathlib import Path

import pytest
import torch

import berth
from support import assert_match, gradients, in_f64, references

ROOT = Path(__file__).parents[2]
MIB = 1 << 20
# Each saved tensor is rounded up to the target's alignment, which is at most this.
PADDING = 256


def run_example(name):
    """Also compares the gradients that it leaves with eager's."""
    example = runpy.run_path(str(ROOT / f"docs/examples/questions/{name}.py"))
    model, inputs = example["model"], example["inputs"]
    eager, exact = references(model)
    for each, arguments in ((eager, inputs), (exact, in_f64(inputs))):
        each.zero_grad()
        torch.autograd.backward(each(*arguments))
    assert_match(*map(gradients, (model, eager, exact)))
    return example


def test_lora_saves_nothing_for_frozen_weights(target):
    before_gelu, low_rank, logits, statistics = 32 * 256, 32 * 4, 32 * 64, 2 * 32 + 1
    saved = 4 * (before_gelu + low_rank + logits + statistics)
    assert run_example("lora")["step"].memory.saved_bytes <= saved + 3 * PADDING


def test_frozen_layers_save_only_bits(target):
    activation = 4 * 16 * 16 * 16
    relu_bits, pool_bits = 3 * activation, 2 * activation // 4
    head = 4 * (4 * 16 + 4 * 10 + 2 * 4 + 1)
    saved = (relu_bits + pool_bits) // 8 + head
    assert run_example("frozen_middle")["step"].memory.saved_bytes <= saved + 5 * PADDING


def test_one_row_is_all_that_is_computed(target):
    memory = run_example("one_row")["step"].memory
    assert memory.saved_bytes <= 2 * 64 * 4
    assert memory.flops == 5 * 2 * 64 * 64, "two products forward, and three backward"


def test_two_losses_share_one_block(target):
    before_gelu, logits, error, statistics = 32 * 64, 32 * 16, 32 * 8, 2 * 32 + 1
    saved = 4 * (before_gelu + logits + error + statistics)
    assert run_example("two_losses")["f"].memory.saved_bytes <= saved + 3 * PADDING


def test_evaluation_saves_nothing(target):
    example = run_example("forward_only")
    entries = example["step"].memory.entries
    assert entries["evaluate"].saved_bytes == 0
    assert example["loss"].item() == pytest.approx(
        example["model"](*example["inputs"]).item(), 1e-5
    )


def plan(name, change=lambda model: None, **options):
    build = runpy.run_path(str(ROOT / "tools/dev/bench/workloads.py"))["build"]
    with torch.device("meta"):
        workload = build(name)
    change(workload.model)
    optimizer = torch.optim.AdamW(p for p in workload.model.parameters() if p.requires_grad)
    return berth.plan(workload.model, workload.inputs, optimizer=optimizer, threads=2, **options)


@pytest.mark.parametrize(
    "name, field, most",
    [
        ("gpt2-lora", "step_bytes", 1200 * MIB),
        ("frozen-middle-cnn", "saved_bytes", 2.2 * MIB),
        ("resnet50-frozen-middle", "step_bytes", 160 * MIB),
        ("two-losses", "step_bytes", 38 * MIB),
    ],
)
def test_workloads_fit_with_no_product_redone(name, field, most):
    memory = plan(name)
    assert getattr(memory, field) <= most
    assert memory.extra_flops == 0


def test_lora_with_frozen_down_matrices_saves_no_layer_input():
    def freeze_down(model):
        for name, parameter in model.named_parameters():
            parameter.requires_grad &= "down" not in name

    assert plan("lora-mlp", freeze_down).saved_bytes <= 3 * MIB


def test_one_row_of_32_takes_a_32nd_of_the_work():
    memory = plan("one-row")
    assert memory.saved_bytes <= 45_056
    whole_batch = (10 + 19) * 2 * 32 * 1000 * 1000
    assert memory.flops == whole_batch // 32


def test_resnet_forward_alone():
    evaluation = plan("resnet50-full", evaluate=True).entries["evaluate"]
    assert evaluation.saved_bytes == 0
    assert evaluation.step_bytes <= 160 * MIB
