"""Exports a language model with a new LoRA adapter, and turns a file of texts into token ids."""

import sys
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer

import berth

LONGEST = 128

folder, texts = sys.argv[1:]
base = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
base.config.use_cache = False
model = get_peft_model(base, LoraConfig(r=8, task_type="CAUSAL_LM")).train()
ids = torch.zeros(1, LONGEST, dtype=torch.int64)
berth.export(
    model,
    {"input_ids": ids, "labels": ids.clone()},
    "program",
    evaluate=True,
    predict={"input_ids": ids, "logits_to_keep": 1},
    dynamic=True,
    weights=False,
)

tokenizer = AutoTokenizer.from_pretrained(folder)
rows = (tokenizer.encode(line)[:LONGEST] for line in Path(texts).read_text().splitlines())
Path("texts.ids").write_text("".join(" ".join(map(str, row)) + "\n" for row in rows))
