"""Budgets below the weights: plans large models, or runs small ones and measures their memory."""

import argparse
import os
import re
import resource
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any, NamedTuple

import torch
from peft import LoraConfig, get_peft_model
from torch import nn
from transformers import AutoModelForCausalLM, LlamaConfig, Qwen2Config

import berth
import workloads
from berth._memory import size_text


def _sizes(width: int, inner: int, layers: int, heads: int, shared_heads: int) -> dict[str, Any]:
    sizes = {"hidden_size": width, "intermediate_size": inner, "num_hidden_layers": layers}
    return sizes | {"num_attention_heads": heads, "num_key_value_heads": shared_heads}


_QWEN: dict[str, Any] = {"vocab_size": 151936, "tie_word_embeddings": True, "use_cache": False}
_LLAMA: dict[str, Any] = {"vocab_size": 128256, "use_cache": False}
CONFIGURATIONS = {
    "Qwen2.5-0.5B": Qwen2Config(**_sizes(896, 4864, 24, 14, 2), **_QWEN),
    "Qwen2.5-3B": Qwen2Config(**_sizes(2048, 11008, 36, 16, 2), **_QWEN),
    "Llama-3.1-8B": LlamaConfig(**_sizes(4096, 14336, 32, 32, 8), **_LLAMA),
    "Llama-3.1-70B": LlamaConfig(**_sizes(8192, 28672, 80, 64, 8), **_LLAMA),
}


class Case(NamedTuple):
    name: str
    rank: int
    """Of the adapters on all linear layers of a 4-bit model. With 0, all weights train."""
    tokens: int
    budget: str
    target: Any

    def model(self, *, quantized: bool = True) -> nn.Module:
        dtype = torch.bfloat16 if self.target == "cuda" else torch.float32
        model: Any = AutoModelForCausalLM.from_config(CONFIGURATIONS[self.name], dtype=dtype)
        if self.rank:
            model = get_peft_model(model, LoraConfig(r=self.rank, target_modules="all-linear"))
        made: nn.Module = berth.quantize(model, "nf4") if self.rank and quantized else model
        return made

    def batch(self) -> dict[str, torch.Tensor]:
        tokens = torch.randint(1000, (1, self.tokens))
        return {"input_ids": tokens, "labels": tokens}


CASES = [
    Case("Qwen2.5-0.5B", 8, 256, "64MiB", "cpu"),
    Case("Qwen2.5-3B", 8, 256, "176MiB", "cpu"),
    Case("Llama-3.1-8B", 32, 300_000, "24GiB", "cuda"),
    Case("Llama-3.1-8B", 0, 2048, "8GiB", "cuda"),
    Case("Llama-3.1-70B", 32, 4096, "8GiB", "cuda"),
]


def plan(case: Case, folder: Path) -> None:
    with torch.device("meta"):
        model = case.model()
    rule = torch.optim.SGD if case.target == "cpu" else torch.optim.AdamW
    optimizer = rule([x for x in model.parameters() if x.requires_grad])
    offload = folder if case.target == "cpu" else "host"
    start = perf_counter()
    memory = berth.plan(
        model,
        case.batch(),
        optimizer=optimizer,
        budget=case.budget,
        offload=offload,
        target=case.target,
    )
    print(
        f"{case.name}, rank {case.rank}, {case.tokens:,} tokens: {size_text(memory.total_bytes)}, "
        f"{size_text(memory.offloaded_bytes)} offloaded, {size_text(memory.transfer_bytes)} moved, "
        f"rated at {memory.estimated_seconds:.3g} s, planned in {perf_counter() - start:.0f} s",
        flush=True,
    )


def train(title: str, folder: Path, *flags: object, limit: int = 0, cold: bool = False) -> float:
    """Runs three steps of the exported model, once it is built. Returns the seconds of one."""
    weights = folder / "weights.safetensors"
    files = ["--weights", weights, "--data", folder / "inputs.safetensors"]
    command = list(map(str, ["berth", "train", folder / "model.mlir", *files, *flags]))
    subprocess.run([*command, "--steps=1"], check=True, capture_output=True)

    def prepare() -> None:
        if limit:
            resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))

    losses, times, peak = [], [], ""
    with (
        subprocess.Popen(
            [*command, "--steps=4"], stdout=subprocess.PIPE, text=True, preexec_fn=prepare
        ) as process,
        weights.open("rb") as file,
    ):
        for line in process.stdout or ():
            if cold:
                os.fsync(file.fileno())
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            losses += re.findall(r"loss (\S+)", line)
            times.append(perf_counter())
            if line.startswith("step 3"):
                status = Path(f"/proc/{process.pid}/status").read_text()
                peak = size_text(1024 * int(re.findall(r"VmHWM:\s*(\d+)", status)[0]))
    if process.returncode:
        raise SystemExit(f"{title} failed")
    seconds = (times[-1] - times[-4]) / 3
    print(f"{title}: {seconds:.2f} s, peak RSS {peak}, losses {' '.join(losses)}", flush=True)
    return seconds


def run_smollm(folder: Path) -> None:
    workload = workloads.build("smollm-lora")
    berth.export(workload.model, workload.inputs, folder)
    optimizer = torch.optim.AdamW([x for x in workload.model.parameters() if x.requires_grad])
    offloaded, whole = (
        berth.plan(workload.model, workload.inputs, optimizer=optimizer, **options)
        for options in list[dict[str, Any]]([{"budget": "160MiB", "offload": folder}, {}])
    )
    resident = train(
        "resident", folder, f"--budget={whole.persistent_bytes + offloaded.step_bytes}"
    )
    flags = "--budget=160MiB", f"--offload={folder}"
    for title, cold in [("warm", False), ("cold", True)]:
        seconds = train(title, folder, *flags, limit=192 << 20, cold=cold)
        print(f"  {seconds / resident:.2f} times the resident plan's")


def run_qwen(folder: Path) -> None:
    case = CASES[0]
    berth.export(case.model(quantized=False), case.batch(), folder)
    flags = "--quantize=nf4", "--optimizer=sgd", f"--budget={case.budget}", f"--offload={folder}"
    train(case.name, folder, *flags)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["plans", "smollm", "qwen"])
    what = parser.parse_args().what
    torch.manual_seed(0)
    with TemporaryDirectory() as folder:
        if what == "plans":
            for case in CASES:
                plan(case, Path(folder))
        else:
            (run_smollm if what == "smollm" else run_qwen)(Path(folder))


if __name__ == "__main__":
    main()
