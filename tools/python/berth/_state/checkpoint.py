"""Saves and loads a step's state. The runtime reads and writes the files, on PyTorch's tensors."""

import base64
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from .._errors import BerthError
from .._runtime.header import C
from .._runtime.instance import Instance
from .._weights.files import FilePath, WeightFile, encode_path
from .._weights.filling import Filler
from .._weights.libraries import LibraryFiles
from . import extras, origins
from .loss_scale import LossScale
from .model import ModelState, StateTensor
from .other_state import OtherState
from .updates import Updates

_RANDOM = "random.state"
_VERSION = "berth.version"
_GENERATOR = "berth.torch.generator."


class Checkpoints:
    def __init__(
        self,
        instance: Instance,
        state: ModelState,
        updates: Updates,
        settings: dict[str, float],
        scale: LossScale,
    ) -> None:
        """`settings` holds the hyperparameters that are the step's own. Resuming changes them."""
        self._settings, self._scale = settings, scale
        self._instance = instance
        self._state = state
        self._updates = updates

    def save(self, path: FilePath, metadata: Mapping[str, str], *, frozen: bool) -> None:
        for key, text in metadata.items():
            if not isinstance(key, str) or not isinstance(text, str) or "\0" in key + text:
                raise BerthError(
                    f"metadata maps text to text, but has {key!r}: {text!r}; use json.dumps"
                )
            if key.startswith("berth."):
                raise BerthError(f"the metadata key {key!r} is reserved")
        weights = self._weights()
        update = self._updates.prepare(weights, self._instance)
        tensors = weights | update.tensors | self._scale.tensors()
        strided = [x.name for x in self._state.tensors if x.order and x.requires_grad]
        if strided and self._instance.pending():
            raise BerthError(
                f"the gradients so far of '{strided[0]}' lie in its own memory format, which a "
                "file cannot hold; call step.update() first"
            )
        generators = self._generators()
        if self._instance.has(_RANDOM):
            tensors[_RANDOM] = _next_random_state(generators[self._instance.device.type])
        texts = dict(metadata)
        for kind, generator in generators.items():
            state = generator.get_state().numpy().tobytes()
            texts[_GENERATOR + kind] = base64.b64encode(state).decode()
        extra = extras.of_model(self._state.model, weights.values())
        extra |= self._other_state(weights).collect()
        altered = [
            entry.name
            for entry in self._state.tensors
            if entry.is_parameter and self._is_altered(weights[entry.name])
        ]
        self._instance.save(
            encode_path(path),
            C.BERTH_ROLES_STATE if frozen else C.BERTH_ROLES_CHECKPOINT,
            tensors,
            update.numbers | self._settings | self._scale.numbers(),
            texts,
            dict.fromkeys(altered) | extras.pack(extra),
        )

    def load(
        self, path: FilePath, *, weights_only: bool, mmap: bool, ignore_extra: bool
    ) -> dict[str, str]:
        if mmap and self._instance.device.type != "cpu":
            raise BerthError("weights can be mapped only on the CPU; a GPU's must be copied")
        file = WeightFile(path)
        metadata = file.metadata
        if weights_only or _VERSION not in metadata:
            self._load_weights(path, file, mmap=mmap, ignore_extra=ignore_extra)
        elif mmap:
            raise BerthError(f"'{path}' is a checkpoint; to map its weights, add weights_only=True")
        else:
            self._resume(path, file)
        return {k: v for k, v in metadata.items() if k != "format" and not k.startswith("berth.")}

    def _weights(self) -> dict[str, Tensor]:
        self._state.require_same_modules()
        return self._state.current(allow_hooks=True)

    def _is_altered(self, weight: Tensor) -> bool:
        optimizer = self._updates.optimizer
        return origins.is_altered(weight) or bool(optimizer and optimizer.state.get(weight))

    def _other_state(self, weights: Mapping[str, Tensor]) -> OtherState:
        named = {**dict(self._state.model.named_parameters()), **weights}
        return OtherState(self._updates.optimizer, named, self._instance.has)

    def _generators(self) -> dict[str, torch.Generator]:
        generators = {"cpu": torch.default_generator}
        if (device := self._instance.device).type == "cuda":
            generators["cuda"] = torch.cuda.default_generators[device.index]
        return generators

    def _resume(self, path: FilePath, file: WeightFile) -> None:
        weights, metadata = self._weights(), file.metadata
        names = (name for name in extras.names_in(metadata) if not self._instance.has(name))
        extra = extras.unpack(file.shards, names)
        of_model = self._other_weights(path, extra, weights)
        extra = {name: value for name, value in extra.items() if name not in of_model}
        other_state = self._other_state(weights)
        other_state.check(path, extra)
        update = self._updates.prepare(weights, self._instance)
        tensors = weights | update.tensors | self._scale.tensors()
        if self._instance.has(_RANDOM):
            tensors[_RANDOM] = torch.zeros(2, dtype=torch.int64, device=self._instance.device)
        numbers = update.numbers | self._settings | self._scale.numbers()
        update.numbers = self._instance.resume(encode_path(path), tensors, numbers)
        self._scale.take_over(tensors, update.numbers)
        stored = [x for x in self._state.tensors if file.shards.keys() & {x.name, *x.aliases}]
        for entry in stored:  # One with gaps in its memory was lent as a copy.
            own, lent = entry.get(), weights[entry.name]
            if own is not lent and not torch.equal(own, lent):
                own.copy_(lent)
        self._finish_loading(weights, of_model, stored, is_resumed=True)
        self._settings.update({name: update.numbers[name] for name in self._settings})
        torch.autograd.graph.increment_version(list(update.tensors.values()))
        self._updates.restore(weights, self._instance, update)
        if metadata[_VERSION] != "1":  # That has no extra tensors, and so says nothing of them.
            other_state.forget()
            other_state.restore(extra)

        for kind, generator in self._generators().items():
            _restore_generator(generator, metadata.get(_GENERATOR + kind))
        # A run outside PyTorch, or on another device, has left no state for this generator.
        generator = self._generators()[self._instance.device.type]
        if _RANDOM in tensors and not torch.equal(tensors[_RANDOM], _next_random_state(generator)):
            seed, count = tensors[_RANDOM].tolist()
            generator.manual_seed((seed + count * 0x9E3779B97F4A7C15) % (1 << 64))

    def _load_weights(
        self, path: FilePath, file: WeightFile, *, mmap: bool, ignore_extra: bool
    ) -> None:
        """Takes what `load_state_dict` would, and any other tensor that trains."""
        weights, state = self._weights(), self._state
        filler = Filler(state, file, self._instance.spaces)
        sought = [x for x in filler.outline.tensors if x.is_parameter or x.is_persistent]
        others = extras.of_model(state.model, weights.values()).keys()
        known = {*others, *self._instance.bindings, *(y for x in state.tensors for y in x.aliases)}
        layouts = (
            [] if _VERSION in file.metadata else LibraryFiles(filler.outline, file.shapes).layouts
        )
        found = file.match(layouts, sought, known, ignore_extra=ignore_extra)
        names = {*(others & file.shards.keys()), *extras.names_in(file.metadata)}
        of_model = self._other_weights(path, extras.unpack(file.shards, names), weights)
        if not found and not of_model:
            raise BerthError(f"'{path}' holds none of the model's weights")

        stored = []
        for entry in found:
            is_frozen = entry.is_parameter and entry.name not in self._updates.groups
            stored += filler.fill(entry, mmap=mmap and is_frozen)
        self._finish_loading(weights, of_model, stored, is_resumed=False)
        _warn_of_unset(path, state.tensors, set(stored))

    def _other_weights(
        self, path: FilePath, extra: Mapping[str, Any], weights: Mapping[str, Tensor]
    ) -> dict[str, Any]:
        """Those of a file's extra tensors that are the model's."""
        own = extras.of_model(self._state.model, weights.values())
        for name in own.keys() & extra.keys():
            extras.require_alike(path, name, extra[name], own[name])
        return {name: value for name, value in extra.items() if name in own}

    def _finish_loading(
        self,
        weights: Mapping[str, Tensor],
        others: Mapping[str, Any],
        stored: Iterable[StateTensor],
        *,
        is_resumed: bool,
    ) -> None:
        loaded = [entry.get() for entry in stored]
        unaltered = [x for x in weights.values() if not origins.is_altered(x)]
        extras.restore(self._state.model, others)
        torch.autograd.graph.increment_version(loaded)
        origins.note_loaded(unaltered, is_resumed=False)
        origins.note_loaded(loaded, is_resumed=is_resumed)


def _warn_of_unset(
    path: FilePath, entries: Sequence[StateTensor], stored: Collection[StateTensor]
) -> None:
    """A base model has none of an adapter's weights, and an adapter none of the base's."""
    for trains in (True, False):
        kind = [x for x in entries if x.is_parameter and x.requires_grad == trains]
        unset = [entry.name for entry in kind if entry not in stored]
        if 0 < len(unset) < len(kind):
            warnings.warn(
                f"'{path}' lacks {len(unset)} of the model's {len(kind)} "
                f"{'trainable' if trains else 'frozen'} parameters, such as '{unset[0]}', "
                "which keep their values",
                stacklevel=5,
            )


def _next_random_state(generator: torch.Generator) -> Tensor:
    """What the next step would draw. The generator does not advance."""
    state = torch.zeros(2, dtype=torch.int64, device=generator.device)
    state[0].random_(generator=generator.clone_state())
    return state


def _restore_generator(generator: torch.Generator, text: str | None) -> None:
    if text is None:
        return
    try:
        generator.set_state(torch.frombuffer(bytearray(base64.b64decode(text)), dtype=torch.uint8))
    except (RuntimeError, ValueError) as error:
        warnings.warn(
            f"this PyTorch cannot restore the checkpoint's random generator ({error}), so random "
            "numbers will differ from those of an unbroken run",
            stacklevel=5,
        )
