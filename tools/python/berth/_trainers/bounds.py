"""The largest batch that a data loader will give, as far as that can be known beforehand."""

import math
import random
from collections.abc import Iterator, Mapping, Sequence, Sized
from contextlib import contextmanager
from heapq import nlargest
from itertools import combinations, product
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import IterableDataset

from .._inputs import without_values

Shapes = dict[str, tuple[int, ...]]

_MOST_SAMPLES = 20_000
_SAMPLES_TO_TRY = 32
_HEADROOM = 1.25


class Example(NamedTuple):
    inputs: Mapping[str, Any]
    is_guess: bool = False
    """Whether no batch may ever be that large."""


class Bounds:
    def __init__(self, loader: Any, batch_size: int, max_length: int | None) -> None:
        """`max_length` is what the trainer cuts its samples to, if it says."""
        self._batch_size, self._max_length = batch_size, max_length
        self._shapes: Shapes = {}
        self._is_complete = False
        self._has_planned = False
        dataset = getattr(loader, "dataset", None)
        if isinstance(dataset, Sized) and not isinstance(dataset, IterableDataset):
            self._is_complete = len(dataset) <= _MOST_SAMPLES
            with keeping_random_state():
                for samples in _longest_samples(dataset, batch_size):
                    self._include(loader.collate_fn(samples))

    def examples_for(self, inputs: Mapping[str, Any]) -> list[Example]:
        """Like `inputs`, from the largest that is worth planning for down to `inputs` itself."""
        known, shapes = dict(self._shapes), _shapes_of(inputs)
        self._include(inputs)
        union = {name: self._shapes[name] for name in shapes}
        is_surprise = self._has_planned and any(known.get(x) != union[x] for x in union)
        self._has_planned = True
        roomy = self._with_headroom(union) if is_surprise or not self._is_complete else union
        return [
            *([Example(_resized(inputs, roomy), is_guess=True)] if roomy != union else []),
            *([Example(_resized(inputs, union))] if union != shapes else []),
            Example(inputs),
        ]

    def _include(self, batch: Any) -> None:
        for name, shape in _shapes_of(batch).items():
            known = self._shapes.get(name, shape)
            self._shapes[name] = (
                tuple(map(max, known, shape)) if len(known) == len(shape) else shape
            )

    def _with_headroom(self, shapes: Shapes) -> Shapes:
        """For the lengths of sequences, which are the last axes of matrices."""

        def roomier(rows: int, length: int) -> int:
            samples = self._batch_size if rows == 1 else 1  # They may have been joined.
            stated = (self._max_length or 0) * samples
            return stated if length <= stated else int(length * _HEADROOM)

        lengths = {x[1]: roomier(*x) for x in shapes.values() if len(x) == 2 and x[1] > 1}
        return {
            name: (shape[0], *(lengths.get(size, size) for size in shape[1:])) if shape else shape
            for name, shape in shapes.items()
        }


@contextmanager
def keeping_random_state() -> Iterator[None]:
    """Data sets and collators draw numbers, and the run is to be the same without this look."""
    python, numpy = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


def _longest_samples(dataset: Any, count: int) -> Iterator[list[Any]]:
    """A batch for each field, and for each pair, since a collator may join two."""
    positions = range(0, len(dataset), -(-len(dataset) // _MOST_SAMPLES) or 1)
    some = positions[:: max(len(positions) // _SAMPLES_TO_TRY, 1)]
    lengths = {position: _lengths_of(dataset[position]) for position in some}
    if len({tuple(each.items()) for each in lengths.values()}) > 1:
        lengths = {position: _lengths_of(dataset[position]) for position in positions}
    fields = list(dict.fromkeys(field for each in lengths.values() for field in each))
    batches = {
        tuple(nlargest(count, lengths, key=lambda x: sum(lengths[x].get(f, 0) for f in chosen)))
        for chosen in [(), *product(fields), *combinations(fields, 2)]
    }
    return ([dataset[position] for position in batch] for batch in sorted(batches) if batch)


def _lengths_of(sample: Any) -> dict[Any, int]:
    fields = sample.items() if isinstance(sample, Mapping) else enumerate([sample])
    arrays = ((name, x) for name, x in fields if isinstance(x, Sequence | Tensor | np.ndarray))
    return {name: len(x) if isinstance(x, Sequence) else math.prod(x.shape) for name, x in arrays}


def _shapes_of(batch: Any) -> Shapes:
    fields = batch.items() if isinstance(batch, Mapping) else ()
    return {name: tuple(x.shape) for name, x in fields if isinstance(x, Tensor)}


def _resized(like: Mapping[str, Any], shapes: Shapes) -> dict[str, Any]:
    blanks = {name: like[name].new_empty(()).expand(x) for name, x in shapes.items()}
    return {**like, **{name: without_values(x) for name, x in blanks.items()}}
