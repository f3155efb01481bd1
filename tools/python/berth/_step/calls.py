"""Runs an entry of a program on a model's own tensors."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import compress

import torch
from torch import Tensor

from .._capture.effects import Effects
from .._errors import BerthError
from .._inputs import readable
from .._lowering import Traced
from .._runtime.instance import Instance
from .._sizes.ranges import Sizes


def empty_results(instance: Instance, traced: Traced, sizes: Sizes) -> list[Tensor]:
    device = instance.device
    return [torch.empty(shape, dtype=t, device=device) for shape, t in traced.results_at(sizes)]


def apply_effects(effects: Effects, traced: Traced, results: Sequence[Tensor]) -> list[Tensor]:
    """Leaves in the model what forward would. Returns the results that are for the caller."""
    returned = len(results) - len(traced.kept)
    effects.apply(dict(zip(traced.kept, results[returned:], strict=True)))
    return list(results[:returned])


@contextmanager
def returning_seed(device: torch.device) -> Iterator[None]:
    """A call that is cancelled or refused leaves PyTorch's generator as it was."""
    is_cuda = device.type == "cuda"
    generator = torch.cuda.default_generators[device.index] if is_cuda else torch.default_generator
    before = generator.get_state()
    try:
        yield
    except BerthError:
        generator.set_state(before)
        raise


def gather(
    instance: Instance,
    prefix: str,
    state: Mapping[str, Tensor],
    inputs: Mapping[str, Tensor],
    *,
    draws: bool,
) -> dict[str, Tensor]:
    """What any call of the model reads, by the names that the program gives it."""
    tensors = dict(compress(state.items(), map(instance.has, state)))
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
    instance.run(entry, {**tensors, **written}, written.keys(), numbers or {})
    torch.autograd.graph.increment_version(list(written.values()))
