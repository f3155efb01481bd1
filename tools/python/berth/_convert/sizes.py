"""Gives the sizes that vary their bounds, and makes the largest inputs."""

import re
from collections.abc import Mapping

import torch
from torch import Tensor

from .._errors import BerthError
from .._inputs import with_axis_names
from .._spelling import suggestion
from .source import Source


class Sizes:
    def __init__(self, source: Source, given: Mapping[str, int]) -> None:
        self._source = source
        self._places: dict[str, str] = {}
        self._names: dict[str, str] = {}
        """For each name in the file, the one in the IR."""
        for input_name, each in source.inputs.items():
            for number, axis in enumerate(each.axes):
                if isinstance(axis, str) and axis not in self._names:
                    self._add(axis, f"axis {number} of '{input_name}'")
        self.bounds = {self._names[axis]: bound for axis, bound in source.bounds.items()}
        for word, bound in given.items():
            self._bound(word, bound)
        if missing := [name for name in self._places if name not in self.bounds]:
            listed = ", ".join(f"'{name}' ({self._places[name]})" for name in missing)
            flag = ",".join(f"{name}={self.bounds.get(name, 'N')}" for name in self._places)
            raise BerthError(
                f"a size that varies needs a bound, and there is none for {listed}; "
                f"give the largest with --size {flag}"
            )

    def largest_inputs(self) -> dict[str, Tensor]:
        return {name: self._largest(name) for name in self._source.inputs}

    def _add(self, axis: str, place: str) -> None:
        name = re.sub(r"[^\w.]+|^(?=[\d.])", "_", axis, flags=re.ASCII)
        while name in self._places:
            name += "_"
        self._names[axis], self._places[name] = name, place

    def _bound(self, word: str, bound: int) -> None:
        name = word if word in self._places else self._names.get(word)
        if name is None:
            known = f"; it has {', '.join(self._places)}" if self._places else "; none varies"
            hint = suggestion(word, self._places) or known
            raise BerthError(f"--size names '{word}', which is no size of the model{hint}")
        if bound > self.bounds.get(name, bound):
            raise BerthError(
                f"--size has {bound} for '{name}', but the file allows only {self.bounds[name]}"
            )
        self.bounds[name] = bound

    def _largest(self, input_name: str) -> Tensor:
        """Its values suit most models: 0 is always an index, and a mask should hide nothing."""
        dtype, axes = self._source.inputs[input_name]
        names = [self._names[axis] if isinstance(axis, str) else None for axis in axes]
        shape = [self.bounds[name] if name else int(x) for name, x in zip(names, axes, strict=True)]
        try:
            example = torch.full(shape, "mask" in input_name, dtype=dtype)
        except (RuntimeError, TypeError):
            raise BerthError(
                f"there is no memory for '{input_name}' of the shape {shape}"
            ) from None
        if dtype.is_floating_point and "mask" not in input_name:
            example.uniform_(generator=torch.Generator().manual_seed(0))
        return with_axis_names(example, names)
