"""Fine-tunes pretrained SmolLM2-135M with TRL's SFTTrainer and LoRA, with and without Berth.

The samples are halves of the paragraphs of Python's reference manual, so their lengths are uneven
and only the second halves have labels. Each contestant is a process of its own, for its peak RSS.
"""

import argparse
import json
import resource
import subprocess
import sys
from collections.abc import Callable
from pydoc_data.topics import topics
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import datasets
import peft
import torch
import transformers
from trl.trainer.sft_config import SFTConfig
from trl.trainer.sft_trainer import SFTTrainer

import berth
from onednn import ceiling

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CONTESTANTS = "TRL", "TRL without checkpointing", "TRL with Berth"
UNTIMED_STEPS = 2
FEWEST_WORDS = 24


def samples() -> list[dict[str, str]]:
    manual = "\n\n".join(text for _, text in sorted(topics.items()))
    paragraphs = (each.split() for each in dict.fromkeys(manual.split("\n\n")))
    return [
        {"prompt": " ".join(words[:half]), "completion": " ".join(["", *words[half:]])}
        for words in paragraphs
        if (half := len(words) // 2) >= FEWEST_WORDS // 2
    ]


def needed_flops(model: Any, batch: dict[str, torch.Tensor]) -> int:
    """Of the real tokens and the labelled rows alone."""
    config, output = model.config, model.get_output_embeddings().weight
    matrices = [x for x in model.parameters() if x.ndim == 2 and x is not output]
    for_a_token = sum((6 if x.requires_grad else 4) * x.numel() for x in matrices)
    lengths, labelled = batch["attention_mask"].sum(1), (batch["labels"][:, 1:] != -100).sum()
    for_a_pair = 12 * config.hidden_size * config.num_hidden_layers
    pairs = (lengths * (lengths + 1) // 2).sum()
    return int(for_a_token * lengths.sum() + for_a_pair * pairs + 4 * output.numel() * labelled)


def run(contestant: str, steps: int, folder: str, *, bf16: bool) -> dict[str, Any]:
    transformers.set_seed(0)
    config = SFTConfig(
        folder,
        max_length=512,
        learning_rate=2e-4,
        max_steps=UNTIMED_STEPS + steps,
        bf16=bf16,
        gradient_checkpointing="without" not in contestant,
        use_cpu=not torch.cuda.is_available(),
        logging_steps=1,
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
    )
    trainer = SFTTrainer(
        MODEL,
        config,
        train_dataset=datasets.Dataset.from_list(samples()),
        peft_config=peft.LoraConfig(task_type="CAUSAL_LM", r=16, target_modules="all-linear"),
    )
    if "Berth" in contestant:
        berth.attach(trainer)
    step: Callable[..., Any] = trainer.training_step
    starts, batches = [], []

    def timed(model: Any, batch: Any, *more: Any) -> Any:
        starts.append(perf_counter())
        batches.append(batch)
        return step(model, batch, *more)

    vars(trainer)["training_step"] = timed
    trainer.train()
    seconds, counted = perf_counter() - starts[UNTIMED_STEPS], batches[UNTIMED_STEPS:]
    return {
        "tokens_per_s": sum(int(batch["attention_mask"].sum()) for batch in counted) / seconds,
        "flops_per_s": sum(needed_flops(trainer.model, batch) for batch in counted) / seconds,
        "first_step_s": starts[1] - starts[0],
        "peak_mib": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
        "losses": [row["loss"] for row in trainer.state.log_history if "loss" in row],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=8)
    parser.add_argument("--f32", action="store_true", help="in place of TRL's bf16 autocast")
    parser.add_argument("--only", choices=CONTESTANTS, help="prints its figures as JSON")
    args = parser.parse_args()
    if args.only:
        with TemporaryDirectory() as folder:
            print(json.dumps(run(args.only, args.steps, folder, bf16=not args.f32)))
        return
    rates = ceiling(torch.get_num_threads())
    top = rates["f32"] if args.f32 else max(rates.values())
    print("| | tokens/s | of ceiling | peak RSS, MiB | first step, s | losses differ by |")
    print("|---|---|---|---|---|---|")
    reference = None
    for contestant in CONTESTANTS:
        output = subprocess.check_output([sys.executable, *sys.argv, "--only", contestant])
        found = json.loads(output.splitlines()[-1])
        reference = reference or found["losses"]
        gap = max(abs(x - y) for x, y in zip(found["losses"], reference, strict=True))
        speed = f"{found['tokens_per_s']:.0f} | {found['flops_per_s'] / top:.0%}"
        costs = f"{found['peak_mib']:,.0f} | {found['first_step_s']:.0f}"
        print(f"| {contestant} | {speed} | {costs} | {gap:.1g} |", flush=True)


if __name__ == "__main__":
    main()
