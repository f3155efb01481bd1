"""What a model returns: a loss and its metrics, or any tensors in containers."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_unflatten

from ._errors import BerthError

_TENSOR = object()


class Results(Protocol):
    """Learns from one result of the model what an entry returns."""

    names: Sequence[str]
    """Of the first few tensors."""

    def flatten(self, output: Any) -> list[Tensor]: ...

    def unflatten(self, tensors: Sequence[Tensor]) -> Any: ...


def loss_of(output: Any) -> Tensor:
    loss = output.get("loss") if isinstance(output, Mapping) else getattr(output, "loss", output)
    if loss is output and isinstance(output, tuple | list) and output:
        loss = output[0]
    if isinstance(loss, Tensor) and loss.numel() == 1 and loss.is_floating_point():
        return loss
    if isinstance(loss, Tensor):
        got = f"a {loss.dtype} tensor of shape {list(loss.shape)}"
    elif loss is None and output is not None:
        got = f"a {type(output).__name__} without a loss (are the labels among the inputs?)"
    else:
        got = f"a {type(loss).__name__}"
    raise BerthError(
        "the model must return a scalar loss, a tuple that starts with one, or an output with "
        f".loss, not {got}"
    )


class Scalars:
    """The loss, and then the other tensors without axes."""

    def __init__(self, *, with_metrics: bool = True) -> None:
        self._with_metrics = with_metrics
        self.names: Sequence[str] = ["loss"]

    def flatten(self, output: Any) -> list[Tensor]:
        loss = loss_of(output)
        found = dict(_scalars_in(output, "") if self._with_metrics else ())
        own = "loss" if found.get("loss") is loss else "output0"
        metrics = {name: x.detach() for name, x in found.items() if name not in (own, "")}
        self.names = ["loss", *metrics]
        return [loss, *metrics.values()]

    def unflatten(self, tensors: Sequence[Tensor]) -> tuple[Tensor, dict[str, Tensor]]:
        return tensors[0], dict(zip(self.names[1:], tensors[1:], strict=True))


def _scalars_in(value: Any, name: str) -> Iterator[tuple[str, Tensor]]:
    """A mapping in the outermost tuple lends its keys as they are."""
    if isinstance(value, Tensor) and value.ndim == 0:
        yield name, value
    members = value._asdict() if hasattr(value, "_asdict") else value
    if isinstance(members, tuple | list):
        for number, each in enumerate(members):
            outermost = "" if isinstance(each, Mapping) else f"output{number}"
            yield from _scalars_in(each, f"{name}.{number}" if name else outermost)
    elif isinstance(members, Mapping) or (not name and hasattr(value, "loss")):
        for key, each in (members if isinstance(members, Mapping) else vars(value)).items():
            yield from _scalars_in(each, f"{name}.{key}" if name else str(key))


class Outputs:
    """All tensors. It puts others into the same containers."""

    names: Sequence[str] = ()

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


class Predictions(Outputs):
    """A mapping's tensors have the names of their keys."""

    def flatten(self, output: Any) -> list[Tensor]:
        tensors = super().flatten(output)
        named = output.items() if isinstance(output, Mapping) else ()
        keys = {id(x): str(key) for key, x in named}
        self.names = [keys.get(id(x), f"output{number}") for number, x in enumerate(tensors)]
        return tensors


def _placeholder(leaf: Any) -> Any:
    """Any other object, such as a cache of keys and values, holds only the trace's tensors."""
    if isinstance(leaf, Tensor):
        return _TENSOR
    if isinstance(leaf, torch.SymInt | torch.SymFloat):
        return int(leaf) if isinstance(leaf, torch.SymInt) else float(leaf)
    return leaf if isinstance(leaf, bool | int | float | str | torch.dtype) else None
