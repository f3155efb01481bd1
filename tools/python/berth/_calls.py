"""Runs an entry of a program on a model's own tensors."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from ._capture.effects import Effects
from ._errors import BerthError
from ._importer import Traced
from ._inputs import readable
from ._runtime import Instance


def empty_results(instance: Instance, traced: Traced) -> list[Tensor]:
    return [torch.empty(shape, dtype=t, device=instance.device) for shape, t in traced.results]


def apply_effects(effects: Effects, traced: Traced, results: Sequence[Tensor]) -> list[Tensor]:
    """Leaves in the model what forward would. Returns the results that are for the caller."""
    returned = len(results) - len(traced.kept)
    effects.apply(dict(zip(traced.kept, results[returned:], strict=True)))
    return list(results[:returned])


def gather(
    instance: Instance,
    prefix: str,
    state: Mapping[str, Tensor],
    inputs: Mapping[str, Tensor],
    *,
    draws: bool,
) -> dict[str, Tensor]:
    """What any call of the model reads, by the names that the program gives it."""
    tensors = {name: tensor for name, tensor in state.items() if instance.has(name)}
    tensors |= {f"{prefix}.{name}": readable(tensor) for name, tensor in inputs.items()}
    if instance.has("random.state"):
        random = tensors["random.state"] = torch.zeros(2, dtype=torch.int64, device=instance.device)
        if draws:  # From PyTorch's generator, so that seeding or restoring that works as usual.
            random[0].random_()
    return tensors


def run(
    instance: Instance,
    entry: str,
    tensors: Mapping[str, Tensor],
    written: Mapping[str, Tensor],
    numbers: Mapping[str, float] | None = None,
) -> None:
    """`written` holds the tensors that the entry changes, and that others may know of."""
    tensors = {**tensors, **written}
    _refuse_overlap(tensors, written)
    instance.run(entry, tensors, numbers or {})
    torch.autograd.graph.increment_version(list(written.values()))


def _refuse_overlap(tensors: Mapping[str, Tensor], written: Mapping[str, Tensor]) -> None:
    """The plan orders reads and writes by name, so two names may not share what is written."""
    end, last = 0, ""
    for start, size, name in sorted((x.data_ptr(), x.nbytes, n) for n, x in tensors.items()):
        if size and start < end and (name in written or last in written):
            raise BerthError(
                f"'{last}' and '{name}' share memory, and the step writes to it; to tie weights, "
                "make them the same Parameter"
            )
        if start + size > end:
            end, last = start + size, name
