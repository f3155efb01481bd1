"""Mixtures of experts, as transformers builds them by default."""

import copy
import pickle
import subprocess

import peft
import pytest
import torch
import transformers as hf
from safetensors.torch import load_file

import berth
from cases import failures
from support import Formula, assert_step_matches_eager, token_batch
from test_architectures import GROUPED, language_case, shaken, small

ROUTED = GROUPED | {"num_experts_per_tok": 2, "moe_intermediate_size": 8}
LATENT = {"q_lora_rank": 8, "kv_lora_rank": 8, "qk_rope_head_dim": 4, "qk_nope_head_dim": 4}
LATENT |= {"v_head_dim": 8, "num_key_value_heads": 2, "n_group": 2, "topk_group": 1, "head_dim": 4}
MIXTURES = {
    "mixtral": GROUPED | {"num_local_experts": 4, "output_router_logits": True},
    "qwen3_moe": ROUTED | {"num_experts": 5},
    "gpt_oss": ROUTED | {"num_local_experts": 4, "sliding_window": 4},
    "deepseek_v3": ROUTED | LATENT | {"n_routed_experts": 8, "first_k_dense_replace": 0},
}


def mixture(kind="qwen3_moe", **options):
    return small(hf.AutoModelForCausalLM, kind, MIXTURES[kind] | options)


def test_families_match_eager():
    cases = {kind: language_case(shaken(mixture(kind))) for kind in MIXTURES}
    cases["batched_mm"] = language_case(mixture(experts_implementation="batched_mm"))
    assert not failures(cases)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_groups_may_be_empty_and_change_from_call_to_call(dtype, target):
    def by_hand(x, stack, ends):
        groups = torch.bucketize(torch.arange(len(x)), ends, right=True)
        return torch.einsum("nk,nkm->nm", x, stack[groups])

    def loss(self, x, ends):
        product = by_hand if x.dtype == torch.float64 else torch._grouped_mm
        hidden = product(x * self.gain, self.up.mT, ends).tanh()
        return product(hidden, self.down, ends).float().square().mean()

    sizes = {"gain": (16,), "up": (4, 256, 16), "down": (4, 256, 8)}
    model = Formula(loss, **{name: torch.randn(size) / 4 for name, size in sizes.items()}).to(dtype)
    batches = [
        (torch.randn(300, 16, dtype=dtype), torch.tensor(ends, dtype=torch.int32))
        for ends in ([70, 71, 200, 300], [0, 0, 300, 300])
    ]
    whole = berth.plan(model, batches[0], target=target)
    assert whole.flops == 3 * 2 * 300 * 256 * (16 + 8)
    step = assert_step_matches_eager(model, *batches, budget="min")
    assert step.memory.step_bytes < whole.step_bytes


def test_adapters_on_experts():
    config = peft.LoraConfig(
        r=2, target_modules=["v_proj"], target_parameters=["gate_up_proj", "down_proj"]
    )
    assert not failures({"LoRA": language_case(shaken(peft.get_peft_model(mixture(), config)))})

    base = mixture(num_experts=64, hidden_size=256, moe_intermediate_size=256)
    experts = base.model.layers[0].mlp.experts.down_proj
    plan = berth.plan(peft.get_peft_model(base, config), token_batch(), threads=1)
    assert plan.step_bytes < experts.nbytes / 4


@pytest.mark.parametrize("kind", ["qwen3_moe", "gpt_oss"])
def test_quantized_experts_are_never_expanded(kind, target):
    sizes = {"hidden_size": 72, "moe_intermediate_size": 64, "intermediate_size": 64}
    model = peft.get_peft_model(mixture(kind, **sizes), peft.LoraConfig(target_modules=["v_proj"]))
    plain = copy.deepcopy(shaken(model))
    berth.quantize(model, "nf4")
    assert [x.ndim for x in model.parameters()].count(3) == 0
    comparison = berth.check(model, token_batch())
    assert comparison, comparison

    model.load_state_dict(plain.state_dict())
    loss = model(**(batch := token_batch())).loss
    restored = berth.dequantize(pickle.loads(pickle.dumps(model)))
    assert restored.state_dict().keys() == plain.state_dict().keys()
    torch.testing.assert_close(restored(**batch).loss, loss)


@pytest.mark.parametrize("kind", ["qwen3_moe", "gpt_oss"])
def test_the_driver_quantizes_experts_as_python_does(kind, tmp_path):
    sizes = {"hidden_size": 72, "moe_intermediate_size": 64, "intermediate_size": 64}
    model = peft.get_peft_model(mixture(kind, **sizes), peft.LoraConfig(target_modules=["v_proj"]))
    berth.export(shaken(model), token_batch(), tmp_path)
    path = tmp_path / "saved.safetensors"
    command = ["berth", "train", tmp_path, "--quantize=nf4", "--save", path, "--save-frozen"]
    subprocess.run(command, check=True)
    stacks = {n: x for n, x in berth.quantize(model, "nf4").state_dict().items() if "_proj_" in n}
    assert any(name.endswith("experts.down_proj_codes") for name in stacks)
    saved = load_file(path)
    assert all(torch.equal(saved[name], x) for name, x in stacks.items())
