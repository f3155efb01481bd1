"""The settings of a `transformers.Trainer` that a plan cannot honour."""

from collections.abc import Callable
from typing import Any

from .._errors import BerthError

_OF_ARGUMENTS = {
    "deepspeed": "a plan holds the whole model on each rank",
    "fsdp": "a plan holds the whole model on each rank",
    "parallelism_config": "a plan holds the whole model on each rank",
    "torch_compile": "Berth compiles the model itself",
    "use_liger_kernel": "Berth fuses and chunks the model's own ops",
    "activation_offloading": "a plan moves what does not fit; give it a budget and offload",
}
_OF_A_TRAINER: dict[str, tuple[Callable[[Any], Any], str]] = {
    "deepspeed": (lambda x: x.is_deepspeed_enabled, _OF_ARGUMENTS["deepspeed"]),
    "fsdp": (lambda x: x.is_fsdp_enabled, _OF_ARGUMENTS["fsdp"]),
    "mixed_precision": (lambda x: x.accelerator.mixed_precision == "fp8", "use bf16 or fp16"),
    "DataParallel": (lambda x: x.args.n_gpu > 1, "start a process for each GPU with torchrun"),
    "optim": (lambda x: _updates_in_backward(str(x.args.optim)), "it updates during backward"),
    "debug": (lambda x: "underflow" in str(x.args.debug).lower(), "it looks at every activation"),
}


def _updates_in_backward(optimizer: str) -> bool:
    return "lomo" in optimizer.lower() or "layerwise" in optimizer.lower()


def require_supported(trainer: Any) -> None:
    if not any(
        base.__name__ == "Trainer" and base.__module__.startswith("transformers.")
        for base in type(trainer).__mro__
    ):
        raise BerthError(
            f"berth.attach takes a transformers.Trainer, not a {type(trainer).__name__}; in a loop "
            "of your own, or of Lightning's, use berth.compile"
        )
    if not hasattr(trainer.args, "activation_checkpointing"):
        raise BerthError(
            "berth.attach needs a newer transformers; install berth-compiler[transformers]"
        )
    found = {name: why for name, why in _OF_ARGUMENTS.items() if getattr(trainer.args, name, None)}
    found |= {name: why for name, (is_on, why) in _OF_A_TRAINER.items() if is_on(trainer)}
    if found:
        lines = (f"\n  {name}: {why}" for name, why in found.items())
        raise BerthError("Berth cannot honour these settings of the trainer:" + "".join(lines))
