"""The ways in which CUDA keeps bf16 work on the tensor cores give eager's numbers."""

import ctypes
import re

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import berth
from support import (
    Formula,
    assert_match,
    call,
    gradients,
    in_f64,
    llama,
    references,
    token_batch,
    with_lora,
)
from workloads import build, llama_8b_lora

BF16 = torch.bfloat16


def profile_of_matching_step(model, inputs, **options):
    eager, exact = references(model)
    step = berth.compile(model, inputs, **options)
    with berth.profile(step) as profile:
        call(step, inputs)
    call(eager, inputs).backward()
    call(exact, in_f64(inputs)).backward()
    assert_match(*map(gradients, (model, eager, exact)))
    return str(profile)


@pytest.mark.parametrize("padding", [None, "right", "left"])
def test_a_llama_attends_on_cudnn(padding, cuda):
    batch = token_batch(padded=bool(padding))
    batch = {name: x.flip(1) if padding == "left" else x for name, x in batch.items()}
    if padding == "left":  # Nothing predicts the first token.
        batch["labels"][batch["attention_mask"].cumsum(1) == 1] = -100
    profile = profile_of_matching_step(with_lora(llama().to(BF16)), batch)
    assert "attention (cuDNN)" in profile
    assert "attentionBackward (cuDNN)" in profile


@pytest.mark.cuda
def test_cudnn_drops_the_weights_that_the_cpu_does(request):
    def attend(self):
        self.out = F.scaled_dot_product_attention(self.q, self.q, self.v, None, 0.25).detach()
        return (
            F.scaled_dot_product_attention(self.q, self.q, self.v, None, 0.25).float().sin().sum()
        )

    found = []
    for target in ("cpu", "cuda"):
        if target == "cuda":
            request.getfixturevalue("cuda")
        torch.manual_seed(0)
        q, v = torch.randn(2, 3, 16, 16, dtype=BF16), torch.eye(16, dtype=BF16).repeat(2, 3, 1, 1)
        step = berth.compile(model := Formula(attend, q=q / 2, v=v), ())
        with berth.profile(step) as profile:
            step()
        found.append((model.out == 0, model.q.grad.float(), model.v.grad.float()))
    assert "attentionBackward (cuDNN)" in str(profile)
    (dropped, *on_cpu), (dropped_too, *on_cuda) = found
    assert torch.equal(dropped, dropped_too)
    assert 0.2 < dropped.float().mean() < 0.3
    assert all((a - b).norm() < 2**-6 * a.norm() for a, b in zip(on_cpu, on_cuda, strict=True))


def test_bf16_is_convolved_as_it_is(cuda):
    layers = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.Tanh(), nn.Conv2d(8, 8, 3, groups=2))
    model = Formula(lambda self, x: self.layers(x).float().square().mean(), layers=layers.to(BF16))
    profile = profile_of_matching_step(model, (torch.randn(4, 3, 10, 10, dtype=BF16),))
    assert len(set(re.findall(r"convolution\w* \(cuDNN\)$", profile, re.MULTILINE))) == 3


def test_an_odd_vocabulary_is_padded(cuda):
    model = Formula(
        lambda self, x, y: F.cross_entropy(self.head(self.first(x)).float(), y),
        first=nn.Linear(8, 128, dtype=BF16),
        head=nn.Linear(128, 1001, dtype=BF16),
    )
    inputs = torch.randn(256, 8, dtype=BF16), torch.randint(1001, (256,))
    assert "[128x1008]" in profile_of_matching_step(model, inputs, budget="1GiB")


def test_a_large_adapter_is_added_in_bf16_and_keeps_its_bits(cuda):
    def loss(self, x):
        h = self.first(x)
        y = (self.base(h) + 2 * (h.to(self.up.dtype) @ self.down @ self.up)).to(h.dtype)
        self.last = y.detach()[:8].clone()
        return y.to(self.up.dtype).sin().mean()

    first, base = nn.Linear(8, 8, dtype=BF16), nn.Linear(8, 2048, dtype=BF16)
    model = Formula(loss, first=first, base=base, down=torch.randn(8, 4), up=torch.randn(4, 2048))
    x = torch.randn(2048, 8, dtype=BF16)
    assert "[2048x12] [12x2048]" in profile_of_matching_step(model, (x,), budget="1GiB")
    ours = model.last
    model(x)
    # Factors that were only rounded to bf16 would change every other element.
    assert (ours != model.last).float().mean() < 0.15


@pytest.mark.parametrize("name", ["smollm-lora", "bert-base-full"])
@pytest.mark.parametrize("bf16", [False, True])
def test_the_report_counts_the_nodes_that_are_captured(name, bf16, simulator):
    workload = build(name, small=True).to(torch.device("cpu"), bf16=bf16)
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("BERTH_POISON_ARENA")
        step = berth.compile(workload.model, workload.inputs)
    count = step._instance._api.berthSimulatorCapturedNodes
    count.restype = ctypes.c_long
    assert step.memory.graph_nodes == pytest.approx(count(), rel=0.2)


def attending(length, dtype):
    with torch.device("meta"):
        return Formula(
            lambda self: F.scaled_dot_product_attention(
                self.q, self.q, self.q, is_causal=True
            ).sum(),
            q=torch.empty(1, 32, length, 128, dtype=dtype),
        )


@pytest.mark.parametrize("dtype", [torch.float32, BF16])
def test_the_search_trades_attentions_workspace_for_nodes(dtype):
    fastest, *_, smallest = berth.plan(attending(2048, dtype), (), target="cuda").curve()
    assert fastest.graph_nodes < 100 < smallest.graph_nodes
    assert smallest.step_bytes < fastest.step_bytes - (100 << 20)


def test_each_gpu_has_its_own_rates():
    gpus = {"sm_75": "T4", "sm_89": "L4", "sm_80": "A100", "sm_90a": "H100"}
    plans = [berth.plan(attending(1024, BF16), (), target="cuda", arch=arch) for arch in gpus]
    assert [re.search(r"NVIDIA (\w+)", str(plan))[1] for plan in plans] == list(gpus.values())
    seconds = [plan.estimated_seconds for plan in plans]
    assert seconds == sorted(seconds, reverse=True)


def test_llama_3_8b_with_lora_is_a_short_graph():
    with torch.device("meta"):
        workload = llama_8b_lora()
    optimizer = torch.optim.AdamW(workload.model.parameters())
    memory = berth.plan(workload.model, workload.inputs, optimizer=optimizer, target="cuda")
    assert memory.graph_nodes < 4000
    assert memory.estimated_seconds <= 0.170

    tight = berth.plan(
        workload.model, workload.inputs, optimizer=optimizer, target="cuda", budget="17GiB"
    )
    assert 2 * 8e9 < tight.persistent_bytes < tight.total_bytes <= 17 << 30
