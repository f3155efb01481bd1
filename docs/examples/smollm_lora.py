"""Fine-tunes a pretrained language model with a LoRA adapter, on paragraphs of uneven length.

    ./dev exec python docs/examples/smollm_lora.py --text my.txt --output my-adapter

A run resumes from the checkpoint in its output folder. To show that, this one stops halfway and
starts afresh. With --eager, PyTorch takes the same steps, for comparison.
"""

import argparse
import json
import random
import time
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import torch
from peft import LoraConfig, PeftModel, get_peft_model
from torch import Tensor, nn
from torch.optim.lr_scheduler import LambdaLR
from transformers import AutoModelForCausalLM, AutoTokenizer

import berth

Batch = dict[str, Tensor]

IGNORED = -100
CLIP_NORM = 1.0


def read_paragraphs(path: Path | None) -> list[str]:
    """Without a file, those of the language reference that comes with Python."""
    text = path.read_text("utf-8-sig") if path else "\n\n".join(topics.values())
    paragraphs = (" ".join(paragraph.split()) for paragraph in text.split("\n\n"))
    return list(dict.fromkeys(each for each in paragraphs if each.count(" ") >= 7))


def make_batch(samples: list[list[int]], length: int, tokens: int) -> Batch:
    """Pads on the right, where a causal model never looks, so it needs no attention mask."""
    labels = torch.full((tokens // length, length), IGNORED)
    for row, sample in zip(labels, samples, strict=False):
        row[: len(sample)] = torch.tensor(sample)
    return {"input_ids": labels.clamp(min=0), "labels": labels}


def make_batches(samples: list[list[int]], lengths: list[int], tokens: int) -> list[Batch]:
    """Each sample goes into the shortest bucket that holds it, or is cut to the longest."""
    buckets: dict[int, list[list[int]]] = {length: [] for length in lengths}
    for sample in samples:
        length = min((each for each in lengths if each >= len(sample)), default=max(lengths))
        buckets[length].append(sample[:length])
    batches = [
        make_batch(bucket[start : start + tokens // length], length, tokens)
        for length, bucket in buckets.items()
        for start in range(0, len(bucket), tokens // length)
    ]
    random.Random(0).shuffle(batches)
    return batches


def load_base(name: str) -> Any:
    return AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16)


def evaluate(step: Any, batches: list[Batch]) -> float:
    """The mean loss of a token."""
    counts = [int((batch["labels"][:, 1:] != IGNORED).sum()) for batch in batches]
    losses = [step.evaluate(**batch).item() for batch in batches]
    return float(sum(loss * n for loss, n in zip(losses, counts, strict=True)) / sum(counts))


def train(args: argparse.Namespace, batches: list[Batch], held_out: list[Batch], stop: int) -> None:
    """Takes the run up to step `stop`, from its checkpoint if it has one."""
    torch.manual_seed(0)
    adapter = LoraConfig(
        task_type="CAUSAL_LM",
        r=8,
        lora_alpha=16,
        lora_dropout=args.dropout,
        target_modules=["q_proj", "v_proj"],
    )
    model = get_peft_model(load_base(args.model), adapter).train()
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=args.lr)
    warm_up = max(1, args.steps // 10)
    schedule = LambdaLR(optimizer, lambda done: min((done + 1) / warm_up, 1 - done / args.steps))

    step: berth.Step | EagerStep
    if args.eager:
        step = EagerStep(model, optimizer)
    else:
        first, *others = (make_batch([], length, args.tokens) for length in args.lengths)
        step = berth.compile(
            model,
            first,
            shapes=others,
            optimizer=optimizer,
            clip_norm=CLIP_NORM,
            evaluate=True,
            budget=args.budget,
        )
        print(step.memory)

    checkpoint = args.output / ("checkpoint.pt" if args.eager else "checkpoint.safetensors")
    if checkpoint.exists():
        schedule.load_state_dict(json.loads(step.load(checkpoint)["schedule"]))
        print(f"resumed {checkpoint} after step {schedule.last_epoch}")
    else:
        print(f"step 0: evaluation loss {evaluate(step, held_out):.4f}")

    for number in range(schedule.last_epoch + 1, stop + 1):
        batch = batches[(number - 1) % len(batches)]
        started = time.perf_counter()
        loss = step(**batch).item()
        schedule.step()
        print(
            f"step {number}: {list(batch['labels'].shape)}, loss {loss:.4f}, gradient norm "
            f"{step.grad_norm:.3f}, {time.perf_counter() - started:.2f} s",
            flush=True,
        )
        if number % args.save_every == 0 or number == stop:
            step.save(checkpoint, metadata={"schedule": json.dumps(schedule.state_dict())})
            print(f"step {number}: evaluation loss {evaluate(step, held_out):.4f}")
    model.save_pretrained(str(args.output))


def generate(args: argparse.Namespace, tokenizer: Any) -> str:
    """Needs only PEFT: what was saved is an ordinary adapter."""
    model = PeftModel.from_pretrained(load_base(args.model), args.output)
    prompt = tokenizer(args.prompt, add_special_tokens=False, return_tensors="pt")
    [tokens] = model.generate(**prompt, max_new_tokens=40, do_sample=False)
    return str(tokenizer.decode(tokens, skip_special_tokens=True))


class EagerStep:
    """What `berth.compile` returns, written in plain PyTorch."""

    def __init__(self, model: nn.Module, optimizer: torch.optim.Optimizer) -> None:
        self.model, self.optimizer = model, optimizer
        self.grad_norm = torch.zeros(())

    def __call__(self, **batch: Tensor) -> Any:
        loss = self.model.train()(**batch).loss
        loss.backward()
        self.grad_norm = nn.utils.clip_grad_norm_(self.model.parameters(), CLIP_NORM)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss

    def evaluate(self, **batch: Tensor) -> Any:
        with torch.no_grad():
            return self.model.eval()(**batch).loss

    def save(self, path: Path, metadata: dict[str, str]) -> None:
        weights = {name: p for name, p in self.model.named_parameters() if p.requires_grad}
        torch.save([weights, self.optimizer.state_dict(), torch.get_rng_state(), metadata], path)

    def load(self, path: Path) -> dict[str, str]:
        weights, optimizer_state, random_state, metadata = torch.load(path)
        self.model.load_state_dict(weights, strict=False)
        self.optimizer.load_state_dict(optimizer_state)
        torch.set_rng_state(random_state)
        return dict(metadata)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--text", type=Path, help="paragraphs, with empty lines between them")
    parser.add_argument("--output", type=Path, default=Path("smollm-adapter"))
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--save-every", type=int, default=25, help="and evaluate; in steps")
    parser.add_argument("--lengths", type=int, nargs="+", default=[32, 64, 128], help="of buckets")
    parser.add_argument("--tokens", type=int, default=256, help="in a batch, padding included")
    parser.add_argument("--lr", type=float, default=1e-3)
    parser.add_argument("--dropout", type=float, default=0.0, help="of the adapter")
    parser.add_argument("--budget", help="for all memory, such as 320MiB")
    parser.add_argument("--prompt", default="In Python, a class definition")
    parser.add_argument("--eager", action="store_true", help="train without Berth")
    args = parser.parse_args(arguments)
    if args.text and not args.text.is_file():
        parser.error(f"{args.text} is not a file")
    if args.steps < 2 or args.save_every < 1:
        parser.error("--steps must be at least 2, and --save-every at least 1")
    if not all(2 <= length <= args.tokens for length in args.lengths):
        parser.error("each of --lengths must be from 2 to --tokens")
    paragraphs = read_paragraphs(args.text)
    if len(paragraphs) < 2:
        parser.error(f"{args.text} must hold at least two paragraphs of eight words or more")

    tokenizer = AutoTokenizer.from_pretrained(args.model)
    random.Random(0).shuffle(paragraphs)
    samples = tokenizer(paragraphs, verbose=False).input_ids
    spared = min(32, len(samples) // 10 + 1)
    held_out = make_batches(samples[:spared], args.lengths, args.tokens)
    batches = make_batches(samples[spared:], args.lengths, args.tokens)

    args.output.mkdir(parents=True, exist_ok=True)
    train(args, batches, held_out, stop=args.steps // 2)
    train(args, batches, held_out, stop=args.steps)
    print(f"with the adapter in {args.output}: {generate(args, tokenizer)}")


if __name__ == "__main__":
    main()
