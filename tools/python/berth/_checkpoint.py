"""Saves and loads a step's state. The runtime reads and writes the files, on PyTorch's tensors."""

import base64
import json
import os
import warnings
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import safe_open
from torch import Tensor

from ._errors import BerthError
from ._inputs import readable
from ._runtime import Instance, Role
from ._state import ModelState
from ._updates import Updates

FilePath = str | os.PathLike[str]

_RANDOM = "random.state"
_GENERATOR = "berth.torch.generator."


class Checkpoints:
    def __init__(
        self, instance: Instance, state: ModelState, updates: Updates, settings: dict[str, float]
    ) -> None:
        """`settings` holds the hyperparameters that are the step's own. Resuming changes them."""
        self._settings = settings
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
        update = self._updates.prepare(weights, self._instance.has)
        tensors = weights | update.tensors
        generators = self._generators()
        if self._instance.has(_RANDOM):
            tensors[_RANDOM] = _next_random_state(generators[self._instance.device.type])
        texts = dict(metadata)
        for kind, generator in generators.items():
            state = generator.get_state().numpy().tobytes()
            texts[_GENERATOR + kind] = base64.b64encode(state).decode()
        # What requires a gradient, but is not this step's to train, may be another optimizer's.
        frozen |= any(x.requires_grad and n not in self._updates.groups for n, x in weights.items())
        roles = Role.CHECKPOINT | Role.FROZEN if frozen else Role.CHECKPOINT
        self._instance.save(_encode(path), roles, tensors, update.numbers | self._settings, texts)

    def load(
        self, path: FilePath, *, weights_only: bool, mmap: bool, ignore_extra: bool
    ) -> dict[str, str]:
        if mmap and self._instance.device.type != "cpu":
            raise BerthError("weights can be mapped only on the CPU; a GPU's must be copied")
        self._instance.load(_encode(path), Role(0), {})  # Only checks the files and their version.
        files = _files_by_tensor(Path(path))
        metadata: dict[str, str] = {}
        for file in {*files.values()}:
            with safe_open(file, "pt") as opened:
                metadata |= opened.metadata() or {}
        if weights_only or "berth.version" not in metadata:
            self._instance.load(_encode(path), Role(0), {}, ignore_extra=ignore_extra)
            self._load_weights(path, files, mmap=mmap)
        elif mmap:
            raise BerthError(f"'{path}' is a checkpoint; to map its weights, add weights_only=True")
        else:
            self._resume(path, metadata)
        return {k: v for k, v in metadata.items() if k != "format" and not k.startswith("berth.")}

    def _weights(self) -> dict[str, Tensor]:
        return self._state.current(any_mode=True, allow_hooks=True)

    def _generators(self) -> dict[str, torch.Generator]:
        generators = {"cpu": torch.default_generator}
        if (device := self._instance.device).type == "cuda":
            generators["cuda"] = torch.cuda.default_generators[device.index]
        return generators

    def _resume(self, path: FilePath, metadata: Mapping[str, str]) -> None:
        weights = self._weights()
        update = self._updates.prepare(weights, self._instance.has)
        tensors = weights | update.tensors
        if self._instance.has(_RANDOM):
            tensors[_RANDOM] = torch.zeros(2, dtype=torch.int64, device=self._instance.device)
        numbers = update.numbers | self._settings
        update.numbers = self._instance.resume(_encode(path), tensors, numbers)
        self._settings.update({name: update.numbers[name] for name in self._settings})
        torch.autograd.graph.increment_version(list(tensors.values()))
        self._updates.restore(weights, update)

        for kind, generator in self._generators().items():
            _restore_generator(generator, metadata.get(_GENERATOR + kind))
        # A run outside PyTorch, or on another device, has left no state for this generator.
        generator = self._generators()[self._instance.device.type]
        if _RANDOM in tensors and not torch.equal(tensors[_RANDOM], _next_random_state(generator)):
            seed, count = tensors[_RANDOM].tolist()
            generator.manual_seed((seed + count * 0x9E3779B97F4A7C15) % (1 << 64))

    def _load_weights(self, path: FilePath, files: Mapping[str, Path], *, mmap: bool) -> None:
        weights = self._weights()
        stored = {
            entry: [name for name in (entry.name, *entry.aliases) if name in files]
            for entry in self._state.tensors
        }
        mapped = {}
        for entry, names in stored.items():
            if mmap and names and entry.is_parameter and entry.name not in self._updates.groups:
                first, *others = (
                    entry.spec.check(_map(files[name], name), f"in '{path}', weight")
                    for name in names
                )
                if not all(torch.equal(first, other) for other in others):
                    raise BerthError(f"'{path}' gives different values to the tied {names}")
                mapped[entry.name] = readable(first)
        if not mapped or any(names and e.name not in mapped for e, names in stored.items()):
            roles = Role.TRAINABLE | Role.BUFFER | (Role(0) if mapped else Role.FROZEN)
            tensors = dict(weights)
            if self._instance.has(_RANDOM):
                tensors[_RANDOM] = torch.zeros(2, dtype=torch.int64, device=self._instance.device)
            self._instance.load(_encode(path), roles, tensors)
        for name, tensor in mapped.items():
            weights[name].data = tensor
        torch.autograd.graph.increment_version([weights[e.name] for e in stored if stored[e]])

        # A base model has none of an adapter's weights, and an adapter none of the base's.
        for trains in (True, False):
            kind = [e for e in stored if e.is_parameter and e.requires_grad == trains]
            unset = [entry.name for entry in kind if not stored[entry]]
            if 0 < len(unset) < len(kind):
                warnings.warn(
                    f"'{path}' lacks {len(unset)} of the model's {len(kind)} "
                    f"{'trainable' if trains else 'frozen'} parameters, such as '{unset[0]}', "
                    "which keep their values",
                    stacklevel=4,
                )


def _encode(path: FilePath) -> bytes:
    if not isinstance(path, str | os.PathLike) or b"\0" in os.fsencode(path):
        raise BerthError(f"{path!r} is not a path")
    return os.fsencode(path)


def _files_by_tensor(path: Path) -> dict[str, Path]:
    """For a file, index or folder that the runtime has accepted."""
    if path.is_dir():
        path = [*path.glob("*.safetensors.index.json"), *path.glob("*.safetensors")][0]
    if path.suffix == ".json":
        shards = json.loads(path.read_bytes())["weight_map"]
        return {name: path.with_name(shard) for name, shard in shards.items()}
    with safe_open(path, "pt") as opened:
        return dict.fromkeys(opened.keys(), path)


def _map(file: Path, name: str) -> Tensor:
    with safe_open(file, "pt") as opened:
        tensor: Tensor = opened.get_tensor(name)
        return tensor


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
