"""The two fine-tuning examples, with tiny models in place of the pretrained ones."""

import re
import runpy
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from transformers import (
    ByT5Tokenizer,
    LlamaConfig,
    LlamaForCausalLM,
    ResNetConfig,
    ResNetForImageClassification,
)

ROOT = Path(__file__).parents[2]


def run(capsys, example, *arguments):
    runpy.run_path(str(ROOT / "docs/examples" / example))["main"](list(arguments))
    return capsys.readouterr().out


def numbers(label, output):
    return [float(number) for number in re.findall(rf"{label} (\d+\.\d+)", output)]


def test_a_resumed_lora_run_in_bf16_follows_pytorch(tmp_path, capsys):
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    config = LlamaConfig(vocab_size=384, initializer_range=0.3, **sizes, **heads)
    LlamaForCausalLM(config).save_pretrained(tmp_path)
    ByT5Tokenizer().save_pretrained(tmp_path)
    flags = [f"--model={tmp_path}", "--steps=20", "--lr=0.02", "--lengths", "96", "128"]
    ours, eager = (
        run(capsys, "smollm_lora.py", *flags, f"--output={tmp_path / name}", *more)
        for name, more in (("ours", []), ("eager", ["--eager"]))
    )

    assert all(text in ours for text in ("[2, 96]", "[2, 128]", "after step 10", "In Python"))
    assert max(numbers("norm", ours)) > 1, "nothing was clipped"
    assert len(numbers(", loss", ours)) == 20
    assert numbers("loss", ours) == pytest.approx(numbers("loss", eager), rel=0.02)
    first, *_, last = numbers("evaluation loss", ours)
    assert last < 0.95 * first, "it learned too little for the comparison to mean anything"
    adapter = load_file(tmp_path / "ours/adapter_model.safetensors")
    state = load_file(tmp_path / "ours/checkpoint.safetensors")
    for name, weight in adapter.items():
        assert torch.equal(weight, state[name.replace(".weight", ".default.weight")])


def test_a_resnet_with_a_frozen_middle_follows_pytorch(tmp_path, capsys):
    config = ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], layer_type="basic")
    before = ResNetForImageClassification(config)
    before.save_pretrained(tmp_path)
    flags = [f"--model={tmp_path}", f"--output={tmp_path / 'tuned'}", "--size=33", "--batch=20"]
    output = run(capsys, "resnet_frozen_middle.py", *flags, "--lr=0.003", "--compare")

    assert re.findall(r"(\d+) images:", output) == ["20", "20", "20", "20", "12"] * 2
    assert numbers("loss", output) == pytest.approx(numbers("PyTorch", output), rel=1e-3)
    after = ResNetForImageClassification.from_pretrained(tmp_path / "tuned").resnet.state_dict()
    trained = {name for name, _ in before.resnet.named_parameters() if "stages.0." not in name}
    for name, tensor in before.resnet.state_dict().items():
        assert torch.equal(tensor, after[name]) == (name not in trained), name
