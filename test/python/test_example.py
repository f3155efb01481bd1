"""The examples in the docs, one of them with pretrained weights and real text."""

import re
import runpy
from pathlib import Path

import pytest
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM

ROOT = Path(__file__).parents[2]


def test_gpt2_lora_follows_pytorch_and_saves_an_adapter(tmp_path, capsys):
    example = runpy.run_path(ROOT / "docs/examples/gpt2_lora.py")
    example["main"](["--steps=10", "--batch=2", "--length=32", f"--output={tmp_path}"])
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", capsys.readouterr().out)]

    batches = example["load_batches"](ROOT / "LICENSE", steps=10, batch=2, length=32)
    eager = example["load_model"]()
    optimizer = torch.optim.AdamW([p for p in eager.parameters() if p.requires_grad], lr=1e-3)
    expected = []
    for tokens in batches:
        loss = eager(input_ids=tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        expected.append(loss.item())
    assert losses == pytest.approx(expected, rel=1e-3)

    loaded = PeftModel.from_pretrained(
        AutoModelForCausalLM.from_pretrained(example["MODEL"]), tmp_path
    )
    with torch.no_grad():
        tuned = [m(input_ids=batches[0], labels=batches[0]).loss.item() for m in (loaded, eager)]
    assert tuned[0] == pytest.approx(tuned[1], rel=1e-3)
    assert tuned[0] < 0.99 * losses[0]
