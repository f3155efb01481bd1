"""Times a mixture of experts beside a dense model with the same active FLOPs, in turns."""

import argparse
from functools import partial
from statistics import median
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, Qwen3Config, Qwen3MoeConfig

import berth
from turns import in_turns

SHARED: dict[str, Any] = {"vocab_size": 1024, "hidden_size": 2048, "num_hidden_layers": 2}
SHARED |= {"num_attention_heads": 32, "num_key_value_heads": 4, "head_dim": 128, "use_cache": False}
EXPERTS, ACTIVE, WIDTH = 128, 8, 768
"""With the sizes above, the layers of Qwen3-30B-A3B."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=2048)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    configs = {
        "mixture": Qwen3MoeConfig(
            num_experts=EXPERTS, num_experts_per_tok=ACTIVE, moe_intermediate_size=WIDTH, **SHARED
        ),
        "dense": Qwen3Config(intermediate_size=ACTIVE * WIDTH, **SHARED),
    }
    torch.manual_seed(0)
    tokens = torch.randint(SHARED["vocab_size"], (1, args.tokens))
    batch, steps = {"input_ids": tokens, "labels": tokens}, {}
    for name, config in configs.items():
        adapters = LoraConfig(r=16, target_modules=["q_proj", "v_proj"])
        model = get_peft_model(AutoModelForCausalLM.from_config(config), adapters)
        steps[name] = berth.compile(model, batch)
    seconds = in_turns({name: partial(step, **batch) for name, step in steps.items()}, args.rounds)
    medians = {name: median(times) for name, times in seconds.items()}
    for name, step in steps.items():
        print(f"{name}: {medians[name]:.2f} s, {step.memory.flops / 1e9:.0f} GFLOP")
    print(f"The mixture runs at {medians['dense'] / medians['mixture']:.0%} of the dense rate.")


if __name__ == "__main__":
    main()
