"""Values for those tensors of a model on `meta` that no file holds, from their own libraries."""

from typing import Any

import torch
from torch import nn

from .._runtime.spaces import move
from .libraries import outermost

_PLAIN_ADAPTERS = True, "gaussian"


def initialize_what_files_lack(model: nn.Module) -> None:
    for pretrained in outermost(model, "transformers", "PreTrainedModel"):
        _compute_buffers(pretrained, pretrained)
    for wrapper in outermost(model, "peft", "PeftModel"):
        for layer in wrapper.modules():
            if hasattr(layer, "reset_lora_parameters"):
                _reset_adapters(layer, wrapper.peft_config)


def _compute_buffers(module: nn.Module, owner: Any) -> None:
    """Such as rotary frequencies. One stays on `meta` unless two tries give it the same value."""
    owner = module if hasattr(module, "_init_weights") else owner
    for child in module.children():
        _compute_buffers(child, owner)
    buffers = map(module._buffers.get, module._non_persistent_buffers_set)
    wanted = [x for x in buffers if x is not None and x.is_meta]
    if not wanted or not all(x.is_meta for x in module.parameters()):
        return
    tries = []
    for filling in (0, 1):
        for buffer in wanted:
            move(buffer, torch.full_like(buffer, filling, device="cpu"))
        with torch.no_grad():
            owner._init_weights(module)
        tries.append([buffer.clone() for buffer in wanted])
    for buffer, *values in zip(wanted, *tries, strict=True):
        if not torch.equal(*values):
            move(buffer, torch.empty_like(buffer, device="meta"))


def _reset_adapters(layer: Any, configurations: Any) -> None:
    for adapter, configuration in configurations.items():
        kind = getattr(configuration, "init_lora_weights", None)
        sides = [getattr(layer, f"lora_{x}") for x in ("A", "B", "embedding_A", "embedding_B")]
        held = [side[adapter] for side in sides if adapter in side]
        weights = [y for x in held for y in (x.parameters() if isinstance(x, nn.Module) else [x])]
        if kind in _PLAIN_ADAPTERS and weights and all(x.is_meta for x in weights):
            for weight in weights:
                move(weight, torch.zeros_like(weight, device="cpu"))
            layer.reset_lora_parameters(adapter, kind)
