"""Asks transformers where it would find a model's weights in a file of such names and shapes."""

import re
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .._experts import QuantizedExperts
from .._quantized import Quantized
from .._state.model import ModelState
from .adapters import unwrapped
from .files import WeightFile
from .layout import Layout, Shapes
from .regions import Region, numbered, regions_in

_FILES = "model.safetensors", "model.safetensors.index.json"


class _Gathered(NamedTuple):
    """The stored tensors that one converter turns into weights."""

    converter: Any
    names: list[str]
    patterns: list[str]


class Pretrained:
    """A `PreTrainedModel` within a model, seen as it was before PEFT changed it."""

    def __init__(self, model: Any, state: ModelState) -> None:
        self._model, self._state = model, state
        self._quantized: set[str] = set()
        self._tensors = dict(self._walk(model, ""))
        self._regions: dict[str, list[dict[int, Region] | None]] = {}
        """Layers repeat, so each way of converting is tried once."""
        self._loaded_with = getattr(model, "_weight_conversions", None)
        """What `from_pretrained` applied, if the model comes from there."""

    def saved(self) -> Layout:
        """Of what `save_pretrained` writes."""
        from transformers.core_model_loading import revert_weight_conversion

        outlines = {name: torch.empty_like(x, device="meta") for name, x in self._tensors.items()}
        shapes = {
            n: list(x.shape) for n, x in revert_weight_conversion(self._model, outlines).items()
        }
        return self._layout_of(shapes, self._loaded_with)

    def source(self) -> tuple[Path, Layout] | None:
        """The files that the model was loaded from, or that its configuration came with."""
        if not (path := _find_files(str(self._model.name_or_path))):
            return None
        layout = self._layout_of(WeightFile(path).shapes, self._loaded_with)
        is_whole = layout.names() >= {self._name_of(x) for x in self._tensors} - {None}
        return (path, layout) if self._loaded_with is not None or is_whole else None

    def of_other_file(self, shapes: Shapes) -> Layout:
        """It may hold only such unused tensors as transformers passes over in silence."""
        layout = self._layout_of(shapes, None)
        report = SimpleNamespace(missing_keys=set(), unexpected_keys=set(layout.unused))
        self._model._adjust_missing_and_unexpected_keys(report)
        layout.unused = {n: x for n, x in layout.unused.items() if n not in report.unexpected_keys}
        return layout

    def _walk(self, module: nn.Module, prefix: str) -> Iterator[tuple[str, Tensor]]:
        module = unwrapped(module)
        if isinstance(module, Quantized):
            self._quantized.add(f"{prefix}weight")
        if isinstance(module, QuantizedExperts):
            self._quantized.update(prefix + key for key in module._stacks)
        for key, tensor in (module._parameters | module._buffers).items():
            if tensor is not None and key not in module._non_persistent_buffers_set:
                yield prefix + key, tensor
        for key, child in module._modules.items():
            if child is not None:
                yield from self._walk(child, f"{prefix}{key}.")

    def _name_of(self, key: str) -> str | None:
        """In the program, if that has the tensor."""
        tensor = self._tensors.get(key)
        is_known = tensor is not None and self._state.knows(tensor)
        return self._state.name_for(self._tensors[key]) if is_known else None

    def _layout_of(self, shapes: Shapes, transforms: Sequence[Any] | None) -> Layout:
        from transformers.core_model_loading import dot_natural_key

        rename = self._renamer(transforms)
        layout, gathered = Layout(), dict[str, _Gathered]()
        for name in sorted(shapes, key=dot_natural_key):
            key, pattern, converter = rename(name)
            if key in self._quantized:
                continue
            if converter and key in self._tensors:
                group = gathered.setdefault(key, _Gathered(converter, [], []))
                group.names.append(name)
                group.patterns.append(pattern)
            elif (weight := self._name_of(key)) and list(self._tensors[key].shape) == shapes[name]:
                layout.weights.append({"weight": weight, "name": name})
            else:
                layout.unused[name] = shapes[name]
        for key, group in gathered.items():
            layout.weights += self._converted(key, group, [shapes[name] for name in group.names])
        return layout

    def _renamer(self, transforms: Sequence[Any] | None) -> Callable[[str], tuple[str, Any, Any]]:
        """It gives a stored tensor's key in the model and, if that is converted, by what."""
        from transformers import core_model_loading as loading
        from transformers.conversion_mapping import get_model_conversion_mapping

        transforms = deepcopy(transforms) or get_model_conversion_mapping(self._model)
        renamings = [x for x in transforms if isinstance(x, loading.WeightRenaming)]
        converters = [x for x in transforms if isinstance(x, loading.WeightConverter)]
        by_pattern = {pattern: x for x in converters for pattern in x.source_patterns}
        keys = dict.fromkeys([*self._tensors, *self._quantized], True)
        prefix = self._model.base_model_prefix

        def rename(name: str) -> tuple[str, Any, Any]:
            key, pattern = loading.rename_source_key(name, renamings, converters, prefix, keys)
            if key not in keys and name in keys:
                return name, None, None
            return key, pattern, by_pattern.get(pattern or "")

        return rename

    def _converted(
        self, key: str, group: _Gathered, shapes: Sequence[list[int]]
    ) -> Iterator[dict[str, Any]]:
        """Leaves out a weight that takes arithmetic, whose stored tensors are then strangers."""
        way = repr((_unnumbered(key), group.patterns, shapes, self._tensors[key].shape))
        outlines = [torch.empty(shape, dtype=torch.int32, device="meta") for shape in shapes]
        targets = self._convert(key, group, outlines)
        if targets and way not in self._regions:
            moved = self._convert(key, group, numbered(shapes))
            self._regions[way] = [regions_in(x, shapes) for x in moved.values()]
        for (target, outline), regions in zip(
            targets.items(), self._regions.get(way, []), strict=False
        ):
            weight = self._name_of(target)
            if weight and regions and outline.shape == self._tensors[target].shape:
                parts = [
                    {"name": group.names[n], "shape": shapes[n], **x} for n, x in regions.items()
                ]
                yield {"weight": weight, "parts": parts}

    def _convert(self, key: str, group: _Gathered, tensors: Sequence[Tensor]) -> dict[str, Tensor]:
        converter = deepcopy(group.converter)
        for name, pattern, tensor in zip(group.names, group.patterns, tensors, strict=True):
            converter.add_tensor(key, name, pattern, tensor)
        model = SimpleNamespace(config=self._model.config, get_parameter=self._tensors.__getitem__)
        try:
            results = converter.convert(key, model=model, config=model.config)
        except Exception:  # A file may lack some of the tensors, or have them in any shape.
            return {}
        return {name: x[0] if isinstance(x, list) else x for name, x in results.items()}


def _unnumbered(key: str) -> str:
    return re.sub(r"\.\d+\.", ".", key)


def _find_files(name: str) -> Path | None:
    """Looks in a folder, or in the hub's cache, and never on the network."""
    from huggingface_hub import constants

    folders = [Path(name)] if name else []
    if name and not folders[0].is_dir():
        cached = Path(constants.HF_HUB_CACHE, "--".join(["models", *name.split("/")]))
        folders = sorted(cached.glob("snapshots/*"), key=lambda x: -x.stat().st_mtime)
        if (main := cached / "refs" / "main").is_file():
            folders.insert(0, cached / "snapshots" / main.read_text().strip())
    return next((x / file for x in folders for file in _FILES if (x / file).is_file()), None)
