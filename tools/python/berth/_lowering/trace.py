"""Traces one entry, and finds out whether every call of the model would do the same.

The model runs once. If that changes Python's state, it runs again from there: what it computes must
stay the same, and the state must have settled. What goes on changing is replaced by a stand-in for
a third run, which shows whether forward only adds to it.
"""

import gc
from collections.abc import Callable, Container, Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from copy import copy
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor

from .._capture import holders
from .._capture.contents import outline
from .._capture.effects import Effects
from .._capture.frames import Location
from .._capture.holders import ABSENT, Change, Slot
from .._capture.numbers import Numbers
from .._capture.run import Run, Runner
from .._capture.sizes import Branch, Environment
from .._capture.tally import Tally
from .._capture.tape import Handle, Source
from .._capture.watch import SlotIdentity, Test, Watch, has_outline_of
from .._errors import BerthError
from .._inputs import Signature
from .._outputs import Results
from .._sizes.domain import Domain, NarrowedError
from .._sizes.ranges import Sizes
from .._state.model import ModelState, StateTensor
from .caches import holds_cached, recipe_for
from .interpreter import Interpreter
from .ir import Digests, Value, sizes_behind
from .lowered import Lowered

_GRAD_MODE = "is_grad_enabled", "is_inference_mode_enabled", "requires_grad", "grad_fn"


class UnknownTensorError(BerthError):
    """The model uses a tensor that the compiled step has no place for."""


class Case(NamedTuple):
    """A state of Python in which the entry does what eager would, and what eager does to it."""

    watch: Watch
    effects: Effects
    peeks: list[tuple[StateTensor, Tensor]]
    """Tensors whose values Python has read, with those values."""
    branches: list[Branch]
    """It holds only for the sizes that take these."""


@dataclass
class Trace:
    lowered: Lowered
    returned: Results
    kept: dict[Hashable, Value]
    """The tensors that forward leaves in the model, by their digests."""
    digest: int
    """Of all that it computes."""
    values_digest: int
    """Of all that forward computes, whatever has a gradient."""
    cases: list[Case]
    ingredients: set[StateTensor]
    """Of the constants that forward caches."""
    prints: int
    may_differ_without_grad: bool


@dataclass
class Tracing:
    """How to trace an entry, as often as need be."""

    state: ModelState
    signature: Signature
    numbers: Numbers
    domain: Domain
    results: Results
    kind: str
    device: torch.device
    keeps: bool = True
    """Whether there will be Python around the step, in which to keep tensors."""
    may_adopt: bool = True
    path_for: Sizes | None = None
    """The model branches as for these sizes, by default the example's."""

    def __call__(self, *, grad_enabled: bool = True, suspects: Sequence[Slot] = ()) -> Trace:
        """`suspects` hold numbers that the caller changes, and that forward may never look at."""
        while True:
            with suppress(NarrowedError), _uncollected(), ExitStack() as runs:
                return _Attempt(self, runs, grad_enabled).trace(suspects)


@dataclass
class _Attempt:
    tracing: Tracing
    runs: ExitStack
    grad_enabled: bool
    counters: dict[SlotIdentity, Sequence[float]] = field(default_factory=dict)
    logs: set[int] = field(default_factory=set)

    def __post_init__(self) -> None:
        t = self.tracing
        self._sizes = Environment(t.domain, t.path_for)
        self._runner = Runner(
            t.state.model,
            t.signature,
            t.numbers,
            self._sizes,
            t.results.flatten,
            t.kind,
            t.device,
            t.state.may_be_elsewhere,
        )
        self._interpreter = Interpreter(self._sizes)
        self._digests = Digests(with_gradients=True)

    def trace(self, suspects: Sequence[Slot]) -> Trace:
        run = self.runs.enter_context(self._runner.run(grad_enabled=self.grad_enabled))
        while True:  # A tape outlasts the symbols that its lowering does away with.
            with suppress(NarrowedError):
                first = Lowered(run, self._interpreter, self._adopting(run))
                break
            self._interpreter = Interpreter(self._sizes)
        with self.tracing.domain.staying():
            return self._settle(first, suspects)

    def _settle(self, first: Lowered, suspects: Sequence[Slot]) -> Trace:
        run, last, returned = first.run, first, copy(self.tracing.results)
        if not (run.changes or run.fills_caches or run.reads.asks_outside):
            first.require_supported(first.results)
        else:
            first.require_supported([*first.results, *self._kept_by(first, run.changes).values()])
            last = self._run_again(first)
        steady = self._steady_changes(first, last)
        kept = self._kept_by(first, steady)
        if self._digest(first, kept) != self._digest(last, self._kept_by(last, last.run.changes)):
            self._refuse_difference(first)
        if last is not first:
            self._prove_write_only(last)
        unread = [slot for slot in suspects if self._is_unread(last, [slot]) is not None]

        ingredients = first.state_behind(last.inherited.values())
        cases = [self._case(first, last, run.changes if ingredients else steady, unread, kept)]
        if last is not first:
            cases.append(self._case(last, first, last.run.changes, unread, kept))
        self.runs.close()
        trace = Trace(
            first,
            returned,
            kept,
            digest=self._digest(first, kept),
            values_digest=first.digest(Digests(with_gradients=False), with_backward=False),
            cases=[make() for make in cases],
            ingredients=ingredients,
            prints=run.reads.prints,
            may_differ_without_grad=self._may_differ_without_grad(first),
        )
        for each in {first, last}:
            each.run.reads.release()
        return trace

    def _run(self, stack: ExitStack) -> Lowered:
        run = stack.enter_context(self._runner.run(grad_enabled=self.grad_enabled))
        return Lowered(run, self._interpreter, self._adopting(run))

    def _adopting(self, run: Run) -> Callable[[Source], StateTensor]:
        """Finds the state tensor for each real one, and notes all the slots that hold it."""
        state, may_adopt = self.tracing.state, self.tracing.may_adopt
        slots = run.reads.slots_of_tensors()
        overwritten = {change.slot.identity for change in run.changes}
        names, count = {}, 0
        for source in run.tape:
            if isinstance(source, Source) and source.real is not None:
                names[source] = state.name_for(source.real) or f"lifted_tensor_{count}"
                count += names[source].startswith("lifted_tensor_")

        def adopt(source: Source) -> StateTensor:
            assert source.real is not None
            if not may_adopt and not state.knows(source.real):
                raise UnknownTensorError
            own = [x for x in slots.get(id(source.real), ()) if x.identity not in overwritten]
            return state.adopt(names[source], source.real, own)

        return adopt

    def _run_again(self, first: Lowered) -> Lowered:
        try:
            second = self._run(self.runs)
        except UnknownTensorError:
            raise
        except BerthError as error:
            raise BerthError(f"in a second call of the model: {error}") from error.__cause__
        for handle, value in second.inherited.items():
            self._sizes.domain.locate = partial(self._place_that_keeps, first, handle)
            for size in sizes_behind(value):
                size.domain.fix(size.expr)
            if not first.is_constant(value):
                self._refuse_carried(first, handle)
        second.require_supported(second.results)
        return second

    def _kept_by(self, lowered: Lowered, changes: Sequence[Change]) -> dict[Hashable, Value]:
        tensors = (x for change in changes for x in lowered.run.kept_in(change))
        values = [lowered.kept[id(x)] for x in tensors if id(x) in lowered.kept]
        return {self._digests(value): value for value in values if self.tracing.keeps}

    def _digest(self, lowered: Lowered, kept: Mapping[Hashable, Value]) -> int:
        return hash((lowered.digest(self._digests), frozenset(kept)))

    def _steady_changes(self, first: Lowered, last: Lowered) -> list[Change]:
        """Without a set-up that caches constants, since a step computes those by itself."""
        again = {_place_of(change) for change in last.run.changes}
        once = [change for change in first.run.changes if _place_of(change) not in again]
        cached = [first.kept[id(x)] for change in once for x in first.run.kept_in(change)]
        if cached and all(map(first.is_constant, cached)):
            return [change for change in first.run.changes if _place_of(change) in again]
        return first.run.changes

    # What goes on changing

    def _prove_write_only(self, second: Lowered) -> None:
        run = second.run
        advancing = [x for x in run.changes if outline(x.old) != outline(x.new)]
        numbers, lists = [], {}
        for change in advancing:
            holder = change.slot.holder
            if {type(change.old), type(change.new)} <= {int, float}:
                numbers.append(change.slot)
            elif isinstance(holder, holders.Sequence) and change.old is ABSENT:
                lists[id(holder.target)] = change.slot
            else:
                self._refuse_advancing(run, change.slot)
        places = [
            Slot(holder, key)
            for holder in (run.reads.holders if lists else ())
            for key, value in holder.before.items()
            if id(value) in lists
        ]
        if not advancing:
            return
        addends = self._is_unread(second, numbers + places)
        if addends is None:
            read = (
                x.slot
                for x in advancing
                if x.slot not in numbers or self._is_unread(second, [x.slot]) is None
            )
            self._refuse_advancing(run, next(read, advancing[0].slot))
        self.counters = {slot.identity: addends[slot.identity] for slot in numbers}
        self.logs = set(lists)

    def _is_unread(self, like: Lowered, slots: Sequence[Slot]) -> dict[SlotIdentity, Any] | None:
        """What forward adds to each slot, if that is all that it does with them."""
        with ExitStack() as stack:
            tallies = {slot: stack.enter_context(_standing_in(slot)) for slot in slots}
            try:
                probe = self._run(stack)
            except BerthError:
                return None
            ends = {slot: slot.holder.get(slot.key) for slot in slots}
        probed = {slot.identity for slot in slots}
        is_alike = probe.digest(self._digests) == like.digest(self._digests) and not any(
            change.slot.identity not in probed and _holds_tally(change.new)
            for change in probe.run.changes
        )
        for slot, tally in tallies.items():
            is_alike &= (
                isinstance(ends[slot], Tally) and ends[slot].origin is tally and not tally.was_read
            )
        return {slot.identity: end.addends for slot, end in ends.items()} if is_alike else None

    # Cases

    def _case(
        self,
        lowered: Lowered,
        other: Lowered,
        changes: Sequence[Change],
        unread: Sequence[Slot],
        returned: Container[Hashable],
    ) -> Callable[[], Case]:
        """The watch is made later, when PyTorch's own state is as it was."""
        run, state = lowered.run, self.tracing.state
        again = {_place_of(change) for change in other.run.changes}
        tests: dict[SlotIdentity, Test] = {}
        for change in other.run.changes if other is not lowered else ():
            if other.run.kept_in(change) and change.slot.holder.get(change.slot.key) is change.new:
                tests[change.slot.identity] = holds_cached(other, change, lowered.inherited)
        for change in run.changes:
            if _place_of(change) in again:
                tests[change.slot.identity] = has_outline_of(change.old)
            if isinstance(change.old, Tensor) and self.tracing.may_adopt:
                state.disown(change.old, used=lowered.state.values())
        for identity in (*self.counters, *(slot.identity for slot in unread)):
            tests[identity] = lambda value: type(value) in (int, float)

        outputs = {key: self._digests(value) for key, value in lowered.kept.items()}
        recipes: dict[Hashable, Callable[[], Tensor]] = {
            outputs[id(x)]: recipe_for(lowered, run.kept[id(x)][1])
            for change in changes
            for x in run.kept_in(change)
            if id(x) in outputs and outputs[id(x)] not in returned
        }
        effects = Effects(run, changes, outputs, self.counters, self.logs, recipes)
        entries = {id(source.real): entry for source, entry in lowered.state.items()}
        peeks = [(entries[id(x)], x.detach().clone()) for x, _ in run.tape.peeked]
        branches = self._sizes.branches()
        return lambda: Case(
            Watch(run.reads, state.identities(), tests, self.logs), effects, peeks, branches
        )

    def _may_differ_without_grad(self, lowered: Lowered) -> bool:
        tape, reads = lowered.run.tape, lowered.run.reads
        acts_in_backward = len(tape.events) > tape.backward_start and bool(lowered.writes)
        return acts_in_backward or any(reads.location_of(name).file for name in _GRAD_MODE)

    # Refusals

    @staticmethod
    def _slot_that_keeps(first: Lowered, handle: Handle) -> Slot | None:
        run = first.run
        keeping = (x for x in run.changes for t in run.kept_in(x) if run.kept[id(t)][1] is handle)
        return next((change.slot for change in keeping), None)

    def _place_that_keeps(self, first: Lowered, handle: Handle) -> Location:
        return first.run.reads.location_of(self._slot_that_keeps(first, handle) or "cache")

    def _refuse_carried(self, first: Lowered, handle: Handle) -> NoReturn:
        slot = self._slot_that_keeps(first, handle)
        name = f"'{slot}'" if slot else "a cache"
        raise self._place_that_keeps(first, handle).error(
            f"forward keeps a tensor in {name} for its next call",
            edit="register it as a buffer of that shape and type before compiling",
        )

    def _refuse_difference(self, first: Lowered) -> NoReturn:
        run = first.run
        if not run.changes:
            raise run.reads.location_of("time").error(
                "a second call of the model computes something else than the first",
                edit="pass what it takes from a clock or a file in as an input",
            )
        plain = (change for change in run.changes if not run.kept_in(change))
        self._refuse_advancing(run, next(plain, run.changes[0]).slot)

    @staticmethod
    def _refuse_advancing(run: Run, slot: Slot) -> NoReturn:
        raise run.reads.location_of(slot).error(
            f"forward changes '{slot}' and depends on it, so its calls differ, and a step would "
            "repeat the first",
            edit="keep that state in a buffer, or pass it in as a tensor",
        )


@contextmanager
def _uncollected() -> Iterator[None]:
    """A trace makes many objects that last, and each collection would walk through all again."""
    with ExitStack() as stack:
        if gc.isenabled():
            stack.callback(gc.enable)
        gc.disable()
        yield


def _place_of(change: Change) -> Hashable:
    """Each call that appends to a list changes another slot of it."""
    holder = change.slot.holder
    appends = isinstance(holder, holders.Sequence) and change.old is ABSENT
    return id(holder.target) if appends else change.slot.identity


@contextmanager
def _standing_in(slot: Slot) -> Iterator[Tally]:
    holder, key = slot
    value = holder.get(key)
    tally = Tally(value)
    holder.put(key, tally)
    try:
        yield tally
    finally:
        holder.put(key, value)


def _holds_tally(value: Any) -> bool:
    return "Tally" in str(outline(value))
