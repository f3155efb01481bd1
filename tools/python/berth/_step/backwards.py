"""The backward entries of a function, and which of them to run for some of its outputs."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from .._runtime.bindings import Bindings
from .._runtime.instance import EntryInfo


@dataclass(frozen=True)
class Backward:
    name: str
    cotangents: dict[int, str]
    """The outputs that it starts from, and the names of their gradients."""
    reads: list[str]
    """Inputs and weights."""
    reaches: dict[str, str]
    """The inputs and parameters that it gives a gradient, and the names of those gradients."""


class Backwards:
    def __init__(
        self, forward: EntryInfo, entries: Sequence[EntryInfo], bindings: Bindings
    ) -> None:
        outputs = {name: number for number, name in enumerate(forward.outputs)}
        numbers = {x.name: outputs[x.owner] for x in bindings.values() if x.owner in outputs}
        self._all = [
            Backward(
                entry.name,
                {numbers[name]: name for name in entry.inputs if name in numbers},
                [name for name in entry.inputs if name not in numbers],
                {bindings[name].owner: name for name in entry.outputs},
            )
            for entry in entries
        ]
        self._all.sort(key=lambda each: len(each.cotangents))
        self.reads = {name for each in self._all for name in each.reads}
        self.reaches = {name for each in self._all for name in each.reaches}

    def starts_from(self, output: int) -> bool:
        return any(output in each.cotangents for each in self._all)

    def cover(self, outputs: Collection[int]) -> list[Backward]:
        """A few entries that together start from all of `outputs`, and do no other output's work.

        The smallest entry for an output may also start from outputs that it is computed from.
        Their work is needed anyway, so they can be given zeros.
        """
        needed: set[int] = set()
        for output in outputs:
            needed.update(next(each for each in self._all if output in each.cotangents).cotangents)
        allowed = [each for each in self._all if each.cotangents.keys() <= needed]
        left, chosen = set(outputs), []
        while left:
            chosen.append(max(allowed, key=lambda each: len(left.intersection(each.cotangents))))
            left.difference_update(chosen[-1].cotangents)
        return chosen
