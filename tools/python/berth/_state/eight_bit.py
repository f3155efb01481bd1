"""The 8-bit AdamW of bitsandbytes, whose state a step shares as it does PyTorch's."""

from typing import Any

import torch
from torch import Tensor

from .._runtime.rules import rules


def is_eight_bit(optimizer: Any) -> bool:
    return (
        type(optimizer).__module__.startswith("bitsandbytes.optim.")
        and getattr(optimizer, "optimizer_name", None) == "adam"
        and optimizer.args.optim_bits == 8
    )


def is_own_step(method: Any) -> bool:
    return str(getattr(method, "__module__", "")).startswith("bitsandbytes.optim.")


def unusual_setting(optimizer: Any) -> str | None:
    args, manager = optimizer.args, optimizer.mng
    own = {id(x) for group in optimizer.param_groups for x in group["params"]}
    overridden = {id(getattr(x, key)) for x, key, _ in manager.module_weight_config_triple}
    settings = {
        "min_8bit_size": args.min_8bit_size != rules().berth_fewest_coded_elements(),
        "max_unorm": args.max_unorm,
        "skip_zeros": args.skip_zeros,
        "overrides for single parameters": own & (overridden | manager.pid2config.keys()),
    }
    return next(filter(settings.get, settings), None)


def level_tables(optimizer: Any, slots: dict[str, Any], device: torch.device) -> dict[str, Tensor]:
    """What its own `step` expects beside the codes."""
    if "absmax1" not in slots:
        return {}
    tables = {"qmap1": "dynamic", "qmap2": "udynamic"}
    return {key: optimizer.name2qmap[name].to(device) for key, name in tables.items()}
