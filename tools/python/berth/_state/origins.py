"""Which frozen weights may exist nowhere but in memory, so that a checkpoint must hold them."""

from collections.abc import Iterable

from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

_ALTERED = -1
_versions = WeakTensorKeyDictionary()
"""Of each weight when it was first compiled or last loaded. Later steps of a model share them."""


def note_seen(weight: Tensor) -> None:
    _versions.setdefault(weight, version_of(weight))


def note_loaded(weights: Iterable[Tensor], *, is_resumed: bool) -> None:
    """A resumed checkpoint is no base model: the next is to take its place."""
    for weight in weights:
        _versions[weight] = _ALTERED if is_resumed else version_of(weight)


def is_altered(weight: Tensor) -> bool:
    was_trained = weight.requires_grad or weight.grad is not None
    return was_trained or _versions.get(weight, version_of(weight)) != version_of(weight)


def version_of(tensor: Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version
