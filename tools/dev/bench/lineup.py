"""What the benchmark runs for each workload."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Case:
    workload: str
    family: Literal["transformer", "resnet", "cnn", "mlp"]
    by_hand: str = "checkpoint+accumulate"  # A mode of measure_torch.py.
    # Bounds on step_bytes, in MiB. A should redo no FLOPs, and B at most one forward pass.
    budgets: tuple[int, int] | None = None
    bf16: bool = False
    needs_gpu: bool = False
    has_all_peers: bool = False  # ONNX Runtime and ExecuTorch take minutes for each.

    @property
    def name(self) -> str:
        return self.workload + ("-bf16" if self.bf16 else "")

    @property
    def is_small(self) -> bool:
        return self.family in ("cnn", "mlp")


_LM = "checkpoint+chunked+accumulate"

# One sample at a time is wrong for one-row and for BatchNorm in train mode, and absurd for the
# MLPs, whose samples are single rows.
CASES = {
    case.name: case
    for case in (
        Case("lora-mlp", "mlp", "checkpoint", has_all_peers=True),
        Case("two-losses", "mlp", "checkpoint"),
        Case("one-row", "mlp", "checkpoint"),
        Case("frozen-middle-cnn", "cnn"),
        Case("frozen-prefix", "cnn"),
        Case("gpt2-lora", "transformer", _LM, (220, 50), has_all_peers=True),
        Case("linear-before-frozen-llm", "transformer", _LM, (220, 50)),
        Case("smollm-lora", "transformer", _LM, (730, 105)),
        Case("gpt2-full", "transformer", _LM, (580, 280)),
        Case("bert-base-full", "transformer", budgets=(400, 110), has_all_peers=True),
        Case("vit-b16-lora", "transformer", budgets=(80, 17)),
        Case("resnet50-frozen-middle", "resnet", budgets=(20, 20)),
        Case("resnet50-full", "resnet", "checkpoint", (800, 350), has_all_peers=True),
        Case("gpt2-lora", "transformer", bf16=True),
        Case("smollm-lora", "transformer", bf16=True),
        Case("resnet50-full", "resnet", bf16=True),
        Case("llama-8b-lora", "transformer", needs_gpu=True),
    )
}
