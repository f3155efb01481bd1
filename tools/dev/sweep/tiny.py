"""Makes a tiny model of a type that transformers registers, and a batch that eager trains it on.

Only sizes, the numbers of special tokens and what `particulars.py` lists change.
"""

import inspect
import re
from collections.abc import Iterator
from typing import Any

import torch
import transformers as hf
from particulars import PARTICULARS
from torch import nn

Batch = dict[str, Any]

_MOST_PARAMETERS = 20_000_000
_VOCABULARY, _TEXT_TOKENS, _WIDTH, _HEADS, _IMAGE, _PATCH = 256, 200, 64, 4, 32, 8
_HEAD = _WIDTH // _HEADS
_LAYERS = r"(num|n)_(\w+_)?(layers?|blocks)|(en|de)coder_layers|depth|layers"
_SHARED_HEADS = r"(num|n)_(\w+_)?(key_value|kv)_heads?|num_query_groups"
_SIZES = {
    r"(\w+_)?vocab_size(_per_layer_input)?": _VOCABULARY,
    _SHARED_HEADS: _HEADS,
    r"num_kv_shared_layers": 0,
    r"mamba_(n|num)_heads": 2 * _HEADS,
    r"(num|n)_(\w+_)?heads?|(\w+_)?attention_heads": _HEADS,
    r"qk_(rope|nope)_head_dim|rotary_dim": _HEAD // 2,
    r"(\w+_)?head_(dim|size)|d_kv|(mamba_)?d_head|dim_head|kv_channels|\w+_lora_rank": _HEAD,
    r"(\w+_)?(intermediate|ffn|ffn_hidden|mlp|ff)_(size|dim)(_mlp)?|d_ff|dff|[nd]_inner": 2
    * _WIDTH,
    r"mamba_d_ssm": 2 * _WIDTH,
    r"(\w+_)?(hidden|embed|embedding|emb|proj|projection|output)_(size|dim)": _WIDTH,
    r"[dn]_(model|embd|embed)|dim|(lru_)?width|hidden_size_\w+": _WIDTH,
    r"(\w+_)?(state_size|d_state)|(mamba_)?chunk_size": 8,
    r"(mamba_)?n_groups|topk_group": 1,
    r"n_group": 2,
    r"max_position_embeddings|n_positions": 512,
    r"image_size": _IMAGE,
    r"patch_size": _PATCH,
    r"latent_query_num": 4,
    r"num_position_embeddings|image_seq_length|num_query_tokens": (_IMAGE // _PATCH) ** 2,
    r"mm_tokens_per_image": 4,
    _LAYERS: 2,
}
_EXPERTS = r"(moe_)?(num|n)_(local_|routed_)?experts"
_BESIDE_IMAGES = {
    "image_sizes": torch.full((2, 2), _IMAGE),
    "qformer_input_ids": torch.arange(3, 11).view(2, 4),
    "aspect_ratio_ids": torch.ones(2, 1, dtype=torch.int64),
    "aspect_ratio_mask": torch.ones(2, 1, 4, dtype=torch.int64),
    "image_merge_sizes": torch.ones(2, dtype=torch.int64),
}


class UnbuiltError(Exception):
    """No tiny model, or no batch, was found that eager trains."""


def _default_for(model_type: str) -> Any:
    try:
        return hf.AutoConfig.for_model(model_type)
    except Exception as error:
        raise UnbuiltError(f"{type(error).__name__}: {error}") from error


def has_experts(model_type: str) -> bool:
    return _names_experts(_default_for(model_type).to_dict())


def _names_experts(settings: dict[str, Any]) -> bool:
    return any(
        _names_experts(value)
        if isinstance(value, dict)
        else bool(re.fullmatch(_EXPERTS, str(name))) and value not in (None, 0, 1)
        for name, value in settings.items()
    )


def _shrunk(settings: dict[str, Any], tokens: dict[int, int]) -> dict[str, Any]:
    """`tokens` gives each special token a number within the small vocabulary."""
    small: dict[str, Any] = {}
    depths = [x for name, x in settings.items() if re.fullmatch(_LAYERS, str(name))]
    for name, value in settings.items():
        size = next((n for each, n in _SIZES.items() if re.fullmatch(each, str(name))), None)
        if re.fullmatch(_SHARED_HEADS, str(name)) and type(value) is int:
            size = _HEADS // 2 if value < settings.get("num_attention_heads", 0) else _HEADS
        if name == "per_layer_config" and value:
            small[name] = {1: _shrunk(next(iter(value.values())), tokens)}
        elif name in ("head_dim", "num_key_value_heads") and not value:
            small[name] = size
        elif isinstance(value, dict):
            small[name] = _shrunk(value, tokens)
        elif re.search(r"token_(id|index)$", str(name)) and type(value) is int:
            is_large = value >= _TEXT_TOKENS
            small[name] = (
                tokens.setdefault(value, _TEXT_TOKENS + len(tokens)) if is_large else value
            )
        elif type(value) is int and size is not None:
            small[name] = size if name == "mamba_d_head" else min(value, size)
        elif re.fullmatch(_EXPERTS + "(_per_tok)?", str(name)) and type(value) is int:
            small[name] = min(value, 2 if name.endswith("_per_tok") else 8)
        elif name == "image_grid_pinpoints":
            small[name] = [[_IMAGE, _IMAGE]]
        elif re.fullmatch(r"vision_feature_layers?", str(name)) and isinstance(value, list):
            small[name] = [-1] * len(value)
        elif isinstance(value, list) and len(value) > 2 and len(value) in depths:
            small[name] = [value[0], next((x for x in value if x != value[0]), value[0])]
        elif re.search(r"_indexes$", str(name)) and value:
            small[name] = [0]
        else:
            small[name] = value
    if "qk_rope_head_dim" in small and settings.get("head_dim") == settings["qk_rope_head_dim"]:
        small["head_dim"] = small["qk_rope_head_dim"]
    particulars = PARTICULARS.get(settings.get("model_type", ""), {})
    return {x: y for x, y in (small | particulars).items() if y is not None or x not in particulars}


def _complete(settings: dict[str, Any]) -> dict[str, Any]:
    """Some defaults are left to a checkpoint, or are written into the model for its full size."""
    text, vision = (settings.get(name) or {} for name in ("text_config", "vision_config"))
    if "spatial_merge_size" in vision and "rope_type" in (
        rope := text.get("rope_parameters") or {}
    ):
        angles = int(_HEAD * rope.get("partial_rotary_factor", 1)) // 2
        angles = text.get("qk_rope_head_dim", 2 * angles) // 2
        rope["mrope_section"] = [angles - 2 * (angles // 3), angles // 3, angles // 3]
    for name in ("image_token_id", "image_token_index", "decoder_start_token_id"):
        if name in settings and settings[name] is None:
            settings[name] = _VOCABULARY - 1
    if "expand" in settings and "num_heads" in settings:
        settings["num_heads"] = settings["expand"] * _HEADS
    if settings.get("is_decoder") is False:
        settings["is_decoder"] = True
    return settings


def build(kind: Any, model_type: str) -> nn.Module:
    default = _default_for(model_type)
    try:
        config = type(default).from_dict(_complete(_shrunk(default.to_dict(), {})))
        with torch.device("meta"):
            count = kind.from_config(config).num_parameters()
        if count > _MOST_PARAMETERS:
            raise ValueError(f"it still has {count} parameters")
        model: nn.Module = kind.from_config(config, dtype=torch.float32)
    except Exception as error:
        raise UnbuiltError(f"{type(error).__name__}: {error}") from error
    # A router of zeros ties all experts, and PyTorch leaves open which of them `topk` takes.
    for weight in model.parameters():
        if weight.ndim > 1 and not weight.any():
            nn.init.normal_(weight, std=0.02)
    return model.train()


def text_batch(model: nn.Module) -> Batch:
    tokens = torch.randint(3, 100, (2, 12))
    mask = (torch.arange(12) < torch.tensor([[12], [9]])).long()
    batch = {"input_ids": tokens, "attention_mask": mask, "labels": tokens.where(mask > 0, -100)}
    if problem := _problem_with(model, batch):
        raise UnbuiltError(problem)
    return batch


def image_batch(model: Any) -> Batch:
    """Without a processor, the layout of images and the count of tokens are found by trial."""
    config, problems = model.config, []
    names = "image_token_id", "image_token_index"
    token = next((x for name in names if (x := getattr(config, name, None)) is not None), None)
    for images in _images(model):
        counts = [0, 4] if token is None else [16, 4, 1, 0]
        for count in counts:
            problem = _problem_with(model, batch := _with_text(model, images, token, count))
            if not problem:
                return batch
            problems.append(problem)
            if (found := re.search(r"features:? (\d+)", problem)) and len(counts) < 8:
                counts += {int(found[1]) // n for n in (1, 2) if int(found[1]) < 900} - {*counts}
    raise UnbuiltError(next((x for x in problems if "tokens" not in x), problems[0]))


def _images(model: Any) -> Iterator[Batch]:
    accepted = inspect.signature(model.forward).parameters
    vision = getattr(model.config, "vision_config", None)
    extras = {name: x for name, x in _BESIDE_IMAGES.items() if name in accepted}
    frames, patch, sides = getattr(vision, "temporal_patch_size", 2), 3 * _PATCH**2, [[4, 4]] * 2
    if "image_grid_thw" in accepted:
        grid = {"image_grid_thw": torch.tensor([[1, 4, 4]] * 2)}
        for shape in ([frames * patch], [patch], [3, _PATCH, _PATCH]):
            yield {"pixel_values": torch.randn(32, *shape)} | grid | extras
    if "target_sizes" in accepted:
        strip = torch.randn(1, 3, _PATCH, 32 * _PATCH)
        yield {"pixel_values": strip, "target_sizes": torch.tensor(sides)}
    if "spatial_shapes" in accepted:
        shapes = {"spatial_shapes": torch.tensor(sides), "pixel_attention_mask": torch.ones(2, 16)}
        yield {"pixel_values": torch.randn(2, 16, patch)} | shapes
    for tiles in ((), (1,), (2,), (1, 4)):
        images = {"pixel_values": torch.randn(2, *tiles, 3, _IMAGE, _IMAGE)}
        yield images
        if extras:
            yield images | extras
    yield {"pixel_values": torch.randn(2, 16, patch)}


def _with_text(model: nn.Module, images: Batch, token: int | None, count: int) -> Batch:
    tokens = torch.randint(3, 100, (2, count + 8))
    is_image = torch.zeros_like(tokens, dtype=torch.bool)
    is_image[:, 2 : 2 + count] = True
    if token is not None:
        tokens = tokens.masked_fill(tokens == token, 2).masked_fill(is_image, token)
    accepted = inspect.signature(model.forward).parameters
    types = {x: is_image.long() for x in ("mm_token_type_ids", "token_type_ids") if x in accepted}
    text = {"input_ids": tokens, "attention_mask": torch.ones_like(tokens)}
    if "image_embeds_position_mask" in accepted:
        text["image_embeds_position_mask"] = is_image.long()
    if "image_attention_mask" in accepted:
        text["image_attention_mask"] = torch.ones_like(tokens).unsqueeze(2)
    return text | {"labels": tokens.masked_fill(is_image, -100)} | types | images


def _problem_with(model: nn.Module, batch: Batch) -> str | None:
    images = {x: batch[x].clone().requires_grad_() for x in batch if x == "pixel_values"}
    try:
        loss = model(**batch | images).loss
        loss.backward()
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    finally:
        model.zero_grad()
    if any(x.grad is None for x in images.values()):
        return "the loss does not depend on the images"
    return None if loss.isfinite() else "the loss is not finite"
