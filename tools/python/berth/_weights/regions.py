"""Finds where a function that only moves elements puts them, by letting it move their numbers."""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

Region = dict[str, Any]


def numbered(shapes: Sequence[Sequence[int]]) -> list[Tensor]:
    """Tensors whose elements count from 0, through all of them."""
    sizes = list(map(math.prod, shapes))
    dtype = torch.int32 if sum(sizes) < 1 << 31 else torch.int64
    pieces = torch.arange(sum(sizes), dtype=dtype, device="cpu").split(sizes)
    return [piece.view(list(shape)) for piece, shape in zip(pieces, shapes, strict=True)]


def regions_in(moved: Tensor, shapes: Sequence[Sequence[int]]) -> dict[int, Region] | None:
    """By its position in `shapes`, the part of each `numbered` tensor that has gone into `moved`.

    None unless `moved` is made of one strided box of each.
    """
    starts = [0, *accumulate(map(math.prod, shapes))]
    numbers = moved.reshape(-1)
    if moved.is_floating_point() or not len(numbers):
        return None
    if numbers.min() < 0 or numbers.max() >= starts[-1]:
        return None
    places = numbers.new_full([starts[-1]], -1)
    places[numbers] = torch.arange(len(numbers), dtype=numbers.dtype, device="cpu")
    regions, count = {}, 0
    for position in range(len(shapes)):
        own = places[starts[position] : starts[position + 1]]
        if len(sources := (own >= 0).nonzero().flatten()):
            if not (region := _box(torch.stack([sources, own[sources]]))):
                return None
            regions[position], count = region, count + len(sources)
    return regions if count == len(numbers) else None


def _box(pairs: Tensor) -> Region | None:
    """`pairs` has a row of places in a source, and one of where each goes."""
    (start, to), axes = pairs[:, 0].tolist(), []
    while (length := pairs.shape[1]) > 1:
        steps = pairs.diff()
        breaks = (steps != steps[:, :1]).any(0).nonzero()
        size = int(breaks[0]) + 1 if len(breaks) else length
        if length % size or steps[1, 0] < 0:
            return None
        rows = pairs.view(2, -1, size)
        if (rows.diff() != steps[:, :1, None]).any():
            return None
        axes.append([size, *steps[:, 0].tolist()])
        pairs = rows[:, :, 0].contiguous()
    return {"from": start, "to": to, "axes": axes[::-1]}
