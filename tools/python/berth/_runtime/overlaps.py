"""A plan orders reads and writes by name, so two names may not share memory that is written."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
from torch import Tensor

from .._errors import BerthError


class Overlaps:
    """Checks the calls of one entry, whose tensors keep their sizes."""

    def __init__(self) -> None:
        self._names: list[str] = []
        self._written: list[str] = []
        self._sizes = self._is_written = np.empty(0, np.int64)

    def refuse(
        self, tensors: Mapping[str, Tensor], addresses: Sequence[int], written: Collection[str]
    ) -> None:
        if (names := list(tensors)) != self._names or list(written) != self._written:
            self._names, self._written = names, list(written)
            self._sizes = np.array([tensor.nbytes for tensor in tensors.values()], np.int64)
            self._is_written = np.array([name in written for name in names], np.int64)
        order = np.flatnonzero(self._sizes)
        starts = np.array(addresses, np.int64)
        order = order[np.argsort(starts[order])]
        starts, is_written = starts[order], self._is_written[order]
        ends = starts + self._sizes[order]
        for earlier, later in ((ends, is_written), (ends * is_written, np.ones_like(ends))):
            clashes = (starts[1:] < np.maximum.accumulate(earlier)[:-1]) & (later[1:] != 0)
            for second in np.flatnonzero(clashes)[:1] + 1:
                first = np.argmax(earlier[:second])
                raise BerthError(
                    f"'{names[order[first]]}' and '{names[order[second]]}' share memory, and the "
                    "step writes to it; to tie weights, make them the same Parameter, or else "
                    "compile without an optimizer and call optimizer.step() yourself"
                )
