"""What a compiled step and a compiled function both hold."""

import threading
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any, NamedTuple

from torch import Tensor

from .._capture.effects import Effects
from .._errors import BerthError
from .._lowering import Imported
from .._memory import Memory
from .._runtime.instance import Instance
from .._sizes.ranges import Sizes
from . import calls


class Selection(NamedTuple):
    """The entry that serves a call, and what it is given."""

    suffix: str
    inputs: dict[str, Tensor]
    sizes: Sizes


class Compiled:
    def __init__(self, instance: Instance, imported: Imported, memory: Memory) -> None:
        self._instance, self._memory, self._entries = instance, memory, imported.entries
        self._state, self._signatures = imported.state, imported.signatures
        self._lock = threading.Lock()  # There is one arena, and ctypes releases the GIL.

    @property
    def memory(self) -> Memory:
        return self._memory

    def _select(self, stem: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Selection:
        refusals = []
        for suffix, signature in self._signatures[stem].matching(args, kwargs):
            if stem + suffix not in self._entries:
                continue
            guard = self._entries[stem + suffix].guard
            try:
                tensors, numbers = signature.bind(args, kwargs)
                call = Selection(suffix, tensors | guard.operands(numbers), guard.sizes(tensors))
                if refusal := guard.choices.refusal(call.inputs):
                    raise refusal
                return call
            except BerthError as error:
                refusals.append(error)
        raise refusals[0]

    def _run(
        self,
        entry: str,
        effects: Effects,
        call: Selection,
        state: dict[str, Tensor],
        update: Mapping[str, Tensor],
        numbers: Mapping[str, float],
    ) -> Any:
        """An entry that is not split. `update` has the tensors that the optimizer writes."""
        traced = self._entries[entry]
        results = calls.empty_results(self._instance, traced, call.sizes)
        self._state.renew(traced.assigned, state)
        buffers = {name: state[name] for name in traced.written}
        self._instance.set_sizes(traced.named(call.sizes))
        with calls.returning_seed(self._instance.device) if traced.draws else nullcontext():
            tensors = calls.gather(self._instance, entry, state, call.inputs, draws=traced.draws)
            tensors |= dict(zip(traced.result_names, results, strict=True))
            calls.run(self._instance, entry, tensors, {**buffers, **update}, numbers)
        return traced.returned.unflatten(calls.apply_effects(effects, traced, results))
