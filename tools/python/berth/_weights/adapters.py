"""Asks PEFT what the folder of a model's adapter holds."""

import copy
import dataclasses
import json
import sys
from collections.abc import Container, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import Tensor, nn

from .._state.model import ModelState
from .layout import Layout

_FREE_SETTINGS = {
    *("auto_mapping", "base_model_name_or_path", "peft_version", "revision", "task_type"),
    *("inference_mode", "init_weights", "init_ia3_weights", "fan_in_fan_out"),
    *("target_modules", "exclude_modules", "modules_to_save", "feedforward_modules"),
    *("layers_pattern", "layers_to_transform", "target_parameters"),
}
"""These do not change what an adapter computes, or they show in its tensors."""
_PLAIN_STARTS = True, False, "gaussian", "eva", "orthogonal"
"""Other values of `init_lora_weights`, such as "pissa", also change the base model's weights."""


def unwrapped(module: Any) -> nn.Module:
    """The layer that PEFT has put an adapter around, or else the module itself."""
    if "peft" in sys.modules:
        from peft.tuners.tuners_utils import BaseTunerLayer
        from peft.utils.other import AuxiliaryTrainingWrapper

        while isinstance(module, BaseTunerLayer | AuxiliaryTrainingWrapper):
            is_layer = isinstance(module, BaseTunerLayer)
            inner = getattr(module, "base_layer" if is_layer else "original_module", None)
            if inner is None:
                break
            module = inner
    assert isinstance(module, nn.Module)
    return module


def changes_base(model: Any) -> bool:
    configs = getattr(model, "peft_config", {}).values()
    return any(getattr(x, "init_lora_weights", True) not in _PLAIN_STARTS for x in configs)


def added_by_peft(model: Any, state: ModelState) -> set[str]:
    pending, own = [model.get_base_model()], set()
    while pending:
        module = unwrapped(pending.pop())
        own |= {*map(id, (module._parameters | module._buffers).values())}
        pending += module.children()
    added = (x for x in (*model.parameters(), *model.buffers()) if id(x) not in own)
    return {name for x in added if state.knows(x) and (name := state.name_for(x))}


def adapter_layouts(model: Any, state: ModelState, fresh: Container[str]) -> Iterator[Layout]:
    """For a `PeftModel` with one active adapter. The first is how it is saved.

    `fresh` names weights that the base model's files lack.
    """
    if len(model.active_adapters) != 1:
        return
    name = model.active_adapters[0]
    choices = (False, True) if hasattr(model, "get_input_embeddings") else (False,)
    layouts = [x for embeddings in choices if (x := _layout(model, name, state, embeddings))]
    # As PEFT does, save the embeddings too if no other file has them as they are.
    added = layouts[-1].names() - layouts[0].names() if layouts else set()
    if any(state.named(weight).requires_grad or weight in fresh for weight in added):
        layouts.reverse()
    yield from layouts


def _layout(model: Any, name: str, state: ModelState, embeddings: bool) -> Layout | None:
    """None if the file would hold values that are computed from the parameters."""
    from peft import get_peft_model_state_dict
    from peft.utils import CONFIG_NAME, SAFETENSORS_WEIGHTS_NAME

    config, layout = model.peft_config[name], Layout()
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        stored = get_peft_model_state_dict(
            model, model.state_dict(keep_vars=True), name, save_embedding_layers=embeddings
        )
    for key, tensor in stored.items():
        if config.is_prompt_learning and not state.knows(tensor):
            tensor = _equal_parameter(model.prompt_encoder[name], tensor)
        if not state.knows(tensor):
            return None
        layout.weights.append({"weight": state.name_for(tensor), "name": key})
    text = _settings_text(model, config)
    layout.adapter = {
        "weights_file": SAFETENSORS_WEIGHTS_NAME,
        "settings_file": CONFIG_NAME,
        "settings": text,
        "required": list(_required(config, json.loads(text))),
    }
    return layout if layout.weights else None


def _equal_parameter(encoder: nn.Module, prompt: Tensor) -> Tensor:
    """A plain prompt is saved as a copy of its encoder's one parameter."""
    first, *others = encoder.parameters()
    return first if not others and torch.equal(first, prompt) else prompt


def _settings_text(model: Any, config: Any) -> str:
    """As `save_pretrained` writes it, but the same in every process."""
    config, base = copy.copy(config), model.get_base_model()
    config.inference_mode = True
    for key, value in vars(config).items():
        if isinstance(value, set):
            setattr(config, key, sorted(value))
    # A folder of the exporting machine means nothing where the program runs.
    if Path(config.base_model_name_or_path or "").is_absolute():
        config.base_model_name_or_path = None
    mapping = {"base_model_class": type(base).__name__, "parent_library": type(base).__module__}
    with TemporaryDirectory() as folder:
        config.save_pretrained(folder, auto_mapping_dict=None if config.task_type else mapping)
        return next(Path(folder).iterdir()).read_text(encoding="utf-8")


def _required(config: Any, settings: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Such settings as `lora_alpha` are compiled into the program."""
    defaults = {each.name: each.default for each in dataclasses.fields(config)}
    for key, value in settings.items():
        if key in _FREE_SETTINGS or "dropout" in key or key.startswith("prompt_tuning_init"):
            continue
        alike = [value]
        if key == "init_lora_weights" and value in _PLAIN_STARTS:
            alike += _PLAIN_STARTS
        elif type(value) in (int, float) and value == int(value):
            alike += [int(value), float(value)]
        elif value in (None, {}, []):
            alike += [None, {}, []]
        texts = ["".join(json.dumps(each).split()) for each in alike]
        # An older PEFT did not write the setting.
        if defaults.get(key) in alike or value in (None, {}, []):
            texts.append("")
        yield {"key": key, "values": list(dict.fromkeys(texts))}
