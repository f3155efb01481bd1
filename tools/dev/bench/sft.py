"""Fine-tunes pretrained SmolLM2-135M with TRL's SFTTrainer and LoRA, with Berth and with its peers.

The samples are halves of the paragraphs of Python's reference manual, so their lengths are uneven
and only the second halves have labels. Each contestant is a process of its own, for its peak RSS.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
from collections.abc import Callable, Sequence
from pydoc_data.topics import topics
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import torch

import peers
from allocator import has_tcmalloc, restart_with_best_allocator
from onednn import ceiling

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CONTESTANTS = ["TRL", "TRL without checkpointing", "TRL with torch.compile", "Unsloth"]
CONTESTANTS += ["TRL with Berth", "TRL with Berth, cached"]
RANK, LONGEST = 16, 512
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


def unsloth_model() -> dict[str, Any]:
    """It patches TRL, and so comes before that."""
    from unsloth import FastLanguageModel

    model, tokenizer = FastLanguageModel.from_pretrained(
        MODEL, LONGEST, dtype=torch.float32, load_in_4bit=False, use_exact_model_name=True
    )
    model = FastLanguageModel.get_peft_model(
        model, RANK, lora_alpha=8, use_gradient_checkpointing=False
    )
    return {"model": model, "processing_class": tokenizer}


def make_trainer(contestant: str, steps: int, folder: str, *, bf16: bool) -> Any:
    model = unsloth_model() if contestant == "Unsloth" else {}
    import datasets
    import peft
    import transformers
    from trl import SFTConfig, SFTTrainer  # type: ignore[attr-defined]

    transformers.set_seed(0)
    config = SFTConfig(
        folder,
        max_length=LONGEST,
        learning_rate=2e-4,
        max_steps=UNTIMED_STEPS + steps,
        bf16=bf16,
        per_device_train_batch_size=8,
        gradient_accumulation_steps=1,
        gradient_checkpointing=contestant == "TRL" or "Berth" in contestant,
        torch_compile="compile" in contestant,
        use_cpu=not torch.cuda.is_available(),
        logging_steps=1,
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
    )
    adapters = peft.LoraConfig(task_type="CAUSAL_LM", r=RANK, target_modules="all-linear")
    model = model or {"model": MODEL, "peft_config": adapters}
    return SFTTrainer(args=config, train_dataset=datasets.Dataset.from_list(samples()), **model)


def run(contestant: str, trainer: Any) -> dict[str, Any]:
    start = perf_counter()
    if "Berth" in contestant:
        import berth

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
        "first_step_s": starts[1] - start,
        "peak_mib": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
        "losses": [row["loss"] for row in trainer.state.log_history if "loss" in row],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("contestants", nargs="*", help=", ".join(CONTESTANTS))
    parser.add_argument("--steps", type=int, default=8)
    parser.add_argument("--f32", action="store_true", help="in place of TRL's bf16 autocast")
    parser.add_argument("--only", choices=CONTESTANTS, help="prints its figures as JSON")
    args = parser.parse_args()
    if args.only:
        with TemporaryDirectory() as folder:
            trainer = make_trainer(args.only, args.steps, folder, bf16=not args.f32)
            print(json.dumps(run(args.only, trainer)))
        return
    restart_with_best_allocator()
    print(f"tcmalloc {has_tcmalloc()}", end="\n\n")
    with TemporaryDirectory() as caches:
        for name in ("BERTH_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "UNSLOTH_COMPILE_LOCATION"):
            os.environ[name] = f"{caches}/{name}"
        # Unsloth would compile by itself in a longer run.
        os.environ.update(UNSLOTH_DISABLE_STATISTICS="1", UNSLOTH_CPU_COMPILE="1")
        compare(args.contestants or CONTESTANTS, args.steps, is_f32=args.f32)


def compare(contestants: Sequence[str], steps: int, *, is_f32: bool) -> None:
    print("| | tokens/s | of ceiling | peak RSS, MiB | first step, s | losses differ by |")
    print("|---|---|---|---|---|---|")
    reference = None
    for contestant in contestants:
        python = peers.python_of(contestant) if contestant in peers.REQUIREMENTS else sys.executable
        flags = [f"--only={contestant}", f"--steps={steps}", *(["--f32"] if is_f32 else [])]
        output = subprocess.check_output([python, __file__, *flags])
        rates = ceiling(torch.get_num_threads())
        top = rates["f32"] if is_f32 else max(rates.values())
        found = json.loads(output.splitlines()[-1])
        reference = reference or found["losses"]
        gap = max(abs(x - y) for x, y in zip(found["losses"], reference, strict=True))
        speed = f"{found['tokens_per_s']:.0f} | {found['flops_per_s'] / top:.0%}"
        costs = f"{found['peak_mib']:,.0f} | {found['first_step_s']:.0f}"
        print(f"| {contestant} | {speed} | {costs} | {gap:.1g} |", flush=True)


if __name__ == "__main__":
    main()
