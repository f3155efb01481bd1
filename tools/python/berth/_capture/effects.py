"""What forward does to Python's state, so that a step can do the same after each call."""

import copy
from collections import deque
from collections.abc import Callable, Container, Hashable, Mapping, Sequence
from types import CellType, FunctionType
from typing import Any

from torch import Tensor

from .contents import objects_in
from .holders import Change
from .run import Run
from .watch import SlotIdentity


class _Template:
    """A value that forward made, to be made again around the tensors of a call."""

    def __init__(self, run: Run, change: Change, outputs: Mapping[int, Hashable]) -> None:
        older = run.reads.reached
        self._value = change.new
        self._shared: dict[int, Any] = {}
        self._outputs: dict[int, Hashable] = {}
        for each, has_tensors in objects_in(change.new, older):
            can_change = has_tensors or isinstance(each, list | dict | set | deque)
            if id(each) in outputs:
                self._outputs[id(each)] = outputs[id(each)]
            elif id(each) in older or isinstance(each, Tensor) or not can_change:
                self._shared[id(each)] = each
        if any(
            isinstance(each, FunctionType | CellType)
            and any(id(x) in outputs for x, _ in objects_in(each, older))
            for each, _ in objects_in(change.new, older)
        ):
            raise run.reads.location_of(change.slot).error(
                f"forward keeps a closure over its tensors in '{change.slot}', which a step cannot "
                "make again",
                edit="keep the tensors themselves",
            )

    def fill(self, outputs: Mapping[Hashable, Tensor]) -> Any:
        tensors = {identity: outputs[name] for identity, name in self._outputs.items()}
        return copy.deepcopy(self._value, self._shared | tensors)


class Effects:
    def __init__(
        self,
        run: Run,
        changes: Sequence[Change],
        outputs: Mapping[int, Hashable],
        counters: Mapping[SlotIdentity, Sequence[float]],
        logs: Container[int],
        recipes: Mapping[Hashable, Callable[[], Tensor]],
    ) -> None:
        """`outputs` names the result of the step that stands for each tensor that `run` kept, or
        else the one of `recipes` that makes it. `counters` has what forward adds to some slots, and
        `logs` the lists that it appends to."""
        self._recipes = recipes
        self._counts = [
            (x.slot, counters[x.slot.identity]) for x in changes if x.slot.identity in counters
        ]
        self._writes = [
            (change.slot, _Template(run, change, outputs), id(change.slot.holder.target) in logs)
            for change in changes
            if change.slot.identity not in counters
        ]

    def apply(self, outputs: Mapping[Hashable, Tensor]) -> None:
        outputs = {name: make() for name, make in self._recipes.items()} | dict(outputs)
        for (holder, key), addends in self._counts:
            holder.put(key, sum(addends, holder.get(key)))
        for (holder, key), template, is_logged in self._writes:
            if is_logged:
                holder.target.append(template.fill(outputs))
            else:
                holder.put(key, template.fill(outputs))
