"""What a model returns: a loss, or for a `berth.function`, tensors in containers."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_unflatten

from ._errors import BerthError

_TENSOR = object()


def loss_of(output: Any) -> list[Tensor]:
    loss = output.get("loss") if isinstance(output, Mapping) else getattr(output, "loss", output)
    if isinstance(loss, Tensor) and loss.numel() == 1 and loss.is_floating_point():
        return [loss]
    if isinstance(loss, Tensor):
        got = f"a {loss.dtype} tensor of shape {list(loss.shape)}"
    elif loss is None and output is not None:
        got = f"a {type(output).__name__} without a loss (are the labels among the inputs?)"
    else:
        got = f"a {type(loss).__name__}"
    raise BerthError(f"the model must return a scalar loss, or an output with .loss, not {got}")


class Outputs:
    """Learns the containers from one result of the model, and puts other tensors into them."""

    def flatten(self, output: Any) -> list[Tensor]:
        leaves, self._structure = tree_flatten(output)
        self._leaves = [_placeholder(leaf) for leaf in leaves]
        tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
        if not tensors:
            raise BerthError(
                "the model must return tensors, perhaps in tuples, lists and dicts, but its "
                f"{type(output).__name__} holds none that Berth can find"
            )
        return tensors

    def unflatten(self, tensors: Sequence[Tensor]) -> Any:
        remaining = iter(tensors)
        leaves = [next(remaining) if leaf is _TENSOR else leaf for leaf in self._leaves]
        return tree_unflatten(leaves, self._structure)


def _placeholder(leaf: Any) -> Any:
    """Any other object, such as a cache of keys and values, holds only the trace's tensors."""
    if isinstance(leaf, Tensor):
        return _TENSOR
    return leaf if isinstance(leaf, bool | int | float | str | torch.dtype) else None
