"""One run of a model, as values of the graph dialect."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

import torch
from torch import Tensor

from .._capture.frames import Location
from .._capture.run import Run
from .._capture.tape import Source
from .._errors import BerthError
from .._sizes.symbolic import is_computed
from .._state.model import StateTensor
from . import ops
from .aliasing import Storage
from .interpreter import Interpreter
from .ir import ELEMENT_TYPES, Digests, Value, reachable, sizes_behind


class Lowered:
    def __init__(
        self, run: Run, interpreter: Interpreter, state_of: Callable[[Source], StateTensor]
    ) -> None:
        self.run = run
        self._interpreter = interpreter
        sources = [event for event in run.tape if isinstance(event, Source)]
        self.state = {x: state_of(x) for x in sources if x.real is not None and not x.is_literal}
        self.inputs = {x.input_name: self._input(x) for x in sources if x.input_name is not None}
        by_position = sorted(self.state, key=lambda source: self.state[source].position)
        self._reads = {source: _read(self.state[source]) for source in by_position}
        self.writes: dict[StateTensor, Value] = {}
        with torch.inference_mode(), interpreter.tracer.lowering():
            interpreter.run(run.tape, self._storage_of)
            results = list(map(interpreter.value, run.tape.results))
            kept = {key: interpreter.value(handle) for key, (_, handle) in run.kept.items()}
            self._find_writes()
        self.problems = interpreter.problems
        self.backward = interpreter.backward
        self._checks = interpreter.checks
        self.effects = interpreter.counts + self._checks + self.backward
        """The ops that are needed though no result may use them."""
        self.inherited = interpreter.inherited
        self.results = [value for value in results if value]
        self.kept = {key: value for key, value in kept.items() if value}
        """By the identity of the fake tensor."""

    def require_supported(self, outputs: Sequence[Value]) -> None:
        """Raises one error for all problems, with a line for each problem and source line."""
        body = reachable([*outputs, *self.writes.values(), *self.effects, *self.inputs.values()])
        places: dict[tuple[str, int, str], dict[Location, None]] = defaultdict(dict)
        for location, problem in self.problems + _problems_in(body) + _escaping(outputs):
            places[location.file, location.line, problem][location] = None
        lines = []
        for (_, _, problem), (first, *others) in places.items():
            more = f", and in {len(others)} more modules" if others else ""
            lines.append(f"  {first}: {problem}{more}")
        if lines:
            raise BerthError("\n".join(["the model uses what Berth does not support:", *lines]))
        if self.run.tape.failure:
            raise self.run.tape.failure
        self._require_peeks_hold()

    def digest(self, digests: Digests, *, with_backward: bool = True) -> int:
        """Of all that the run computes, but for what it keeps."""
        writes = frozenset((entry.name, digests(value)) for entry, value in self.writes.items())
        backward = self.backward if with_backward else []
        return hash((tuple(map(digests, self.results + self._checks + backward)), writes))

    def is_constant(self, value: Value) -> bool:
        """Whether every call would give it the same elements."""
        return not sizes_behind(value) and not any(
            each in self._varying or each.draw or each.name == "cotangent"
            for each in reachable([value])
        )

    def state_behind(self, values: Iterable[Value]) -> set[StateTensor]:
        needed = set(reachable(values))
        return {entry for source, entry in self.state.items() if self._reads[source] in needed}

    @cached_property
    def _varying(self) -> set[Value]:
        return {*self.inputs.values()} | {
            self._reads[source]
            for source, entry in self.state.items()
            if entry.requires_grad or entry in self.writes
        }

    def _input(self, source: Source) -> Value:
        shape, dtype = self._interpreter.tracer.shape(source.result.shape), source.result.dtype
        return Value("", [], shape, dtype, dtype.is_floating_point, location=source.location)

    def _storage_of(self, source: Source) -> Storage:
        if source.input_name is not None:
            return Storage(self.inputs[source.input_name], "an input")
        if source.is_literal:
            assert source.real is not None
            return Storage(_literal(source.real))
        is_parameter = self.state[source].is_parameter
        return Storage(self._reads[source], "a parameter" if is_parameter else None)

    def _find_writes(self) -> None:
        interpreter = self._interpreter
        sources = {id(source.real): source for source in self.state}
        ends = {source: source.result.handle for source in self.state}
        ends |= {sources[id(change.old)]: handle for change, handle in self.run.assignments}
        for source, handle in ends.items():
            value, entry = interpreter.value(handle), self.state[source]
            while value and value.name in ("detach", "intercept", "straight_through"):
                value = value.operands[0]
            if value and value is not self._reads[source]:
                self.writes[entry] = value
        self._require_separate()

    def _require_separate(self) -> None:
        """A step gives each buffer memory of its own, whereas assignments can join or part two."""
        run = self.run
        entries = {id(source.real): entry for source, entry in self.state.items()}
        assigned = {change.slot.identity: handle for change, handle in run.assignments}
        changing = [x for x in self.state if self.state[x].requires_grad or x in run.tape.changed]
        owners = {x.result.handle.storage: self.state[x] for x in changing}
        for change, handle in run.assignments:
            if any(source.real is change.old for source in changing):
                owners.setdefault(handle.storage, entries[id(change.old)])
        for change, handle in run.assignments:
            entry = entries[id(change.old)]
            left = [x for x in entry.places.values() if assigned.get(x.identity) is not handle]
            if entry.is_parameter:
                problem = f"a new value for parameter '{entry.name}'"
            elif left:
                problem = (
                    f"a new value for '{change.slot}', which is tied to '{left[0]}'; clone one"
                )
            elif (other := owners.get(handle.storage, entry)) is not entry:
                problem = f"'{entry.name}' as a view of '{other.name}', which changes; clone it"
            else:
                continue
            self._interpreter.problems.append((run.reads.location_of(change.slot), problem))

    def _require_peeks_hold(self) -> None:
        entries = {id(source.real): entry for source, entry in self.state.items()}
        for tensor, location in self.run.tape.peeked + self.run.tape.deciding:
            if (entry := entries[id(tensor)]).requires_grad or entry in self.writes:
                raise location.error(
                    f"Python reads the values of '{entry.name}', which change with each step, and "
                    "a plan made ahead of time cannot know them",
                    edit="compute with the tensor instead",
                )


def _read(entry: StateTensor) -> Value:
    value = ops.read(entry.name, entry.spec.shape, entry.spec.dtype)
    value.differentiable = entry.is_parameter and entry.spec.dtype.is_floating_point
    if entry.order is None:
        return value
    stored = ops.reshape(value, [value.shape[axis] for axis in entry.order])
    return ops.transpose(stored, list(map(entry.order.index, range(value.rank))))


def as_stored(entry: StateTensor, value: Value) -> Value:
    """A program declares a tensor's shape, and takes its memory in whichever order that is."""
    if entry.order is None:
        return value
    return ops.reshape(ops.transpose(value, entry.order), value.shape)


def _literal(tensor: Tensor) -> Value:
    # On the meta device a literal has no values, but then the model is only planned.
    return ops.full(tensor.shape, 1, tensor.dtype) if tensor.is_meta else ops.constant(tensor)


def _escaping(outputs: Sequence[Value]) -> list[tuple[Location, str]]:
    problem = "a tensor whose size is data, and that forward returns or keeps"
    return [(x.location or Location(), problem) for x in outputs if any(map(is_computed, x.shape))]


def _problems_in(body: Sequence[Value]) -> list[tuple[Location, str]]:
    problems = [(value.location or Location(), value.problem) for value in body if value.problem]
    first_of_type: dict[torch.dtype, Location] = {}
    for value in body:
        if value.dtype not in ELEMENT_TYPES:
            first_of_type.setdefault(value.dtype, value.location or Location())
    supported = ", ".join(map(str, ELEMENT_TYPES))
    return problems + [
        (location, f"the type {dtype} (Berth has {supported})")
        for dtype, location in first_of_type.items()
    ]
