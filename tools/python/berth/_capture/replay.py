"""Runs a part of a tape in eager, on real tensors."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import torch
from sympy import Symbol
from torch import Tensor, nn

from .sizes import SYMBOLIC, plain
from .tape import Check, Count, Event, Handle, Op, Rebind, Result, Source, leaves, map_leaves

Fetch = Callable[[Source], Tensor]

_FINDING_PADDING = {"aten::eq", "aten::ne", "aten::isnan"}
_TYPES = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}


class _Step(NamedTuple):
    """Unlike an event, it keeps none of autograd's graph alive."""

    function: Any
    arguments: Any
    made: Sequence[tuple[Handle, Sequence[Any]]]
    """Each with its shape."""


class Outcome(NamedTuple):
    tensors: dict[Handle, Tensor]
    sizes: dict[Symbol, int]
    failed: Check | Count | None = None


def events_behind(events: Sequence[Event], wanted: Iterable[Handle | Symbol | Event]) -> list[Any]:
    """Those that some tensors, sizes or checks depend on, in order."""
    wanted = set(wanted)
    storages = {each.storage for each in wanted if isinstance(each, Handle)}
    origins: dict[Symbol, Event] = {}
    for event in events:
        for size in (size for result in _made_by(event) for size in result.shape):
            if type(size) is not int and isinstance(plain(size), Symbol):
                origins.setdefault(plain(size), event)
    wanted |= {origins.get(each, each) for each in wanted}
    found = []
    for event in reversed(events):
        made = [event.target] if isinstance(event, Rebind) else [x.handle for x in _made_by(event)]
        if event in wanted or any(each.storage in storages for each in made):
            found.append(event)
            storages.update(each.storage for each in _operands_of(event))
            for size in leaves(SYMBOLIC, (event.args, event.kwargs)) if type(event) is Op else ():
                wanted.update(origins.get(each, each) for each in plain(size).free_symbols)
    return found[::-1]


def obstacle_in(events: Sequence[Event], wanted: Iterable[Handle] = ()) -> str | None:
    """What keeps one example from standing for later calls, if anything does.

    Integers say how a batch is laid out, and so does a test of floats for a mark of padding.
    """
    known: set[Handle] = set()
    floats: dict[int, str] = {}
    for event in events:
        operands = _operands_of(event)
        if not known.issuperset(operands):
            return "a gradient, or a tensor of an earlier call"
        known.update([event.target] if type(event) is Rebind else [])
        known.update(result.handle for result in _made_by(event))
        if isinstance(event, Source):
            if isinstance(event.real, nn.Parameter) or event.result.edge:
                return "the model's weights"
            if event.input_name and event.result.dtype.is_floating_point:
                floats[event.result.handle.storage] = f"the floats of '{event.input_name}'"
        elif isinstance(event, Op):
            if event.draw is not None:
                return "random numbers"
            cause = next((floats[x.storage] for x in operands if x.storage in floats), None)
            if cause and event.op._schema.name not in _FINDING_PADDING:
                if not all(result.dtype.is_floating_point for result in _made_by(event)):
                    return cause
                floats |= {result.handle.storage: cause for result in _made_by(event)}
    if not known.issuperset(wanted := list(wanted)):
        return "a gradient, or a tensor of an earlier call"
    return next((floats[x.storage] for x in wanted if x.storage in floats), None)


class Replay:
    def __init__(self, events: Sequence[Any]) -> None:
        """`events` are as `events_behind` gives them."""
        self._steps = [x if isinstance(x, Check | Count) else _step_for(x) for x in events]
        self._writes = any(isinstance(x, Op) and x.op._schema.is_mutable for x in events)

    @torch.no_grad()
    def run(self, fetch: Fetch) -> Outcome:
        """Stops at the first check that fails. `fetch` gives inputs and the model's tensors."""
        outcome = Outcome({}, {})
        for position, step in enumerate(self._steps):
            if not isinstance(step, _Step):
                if not step.holds_for(outcome.tensors[step.tensor]):
                    return outcome._replace(failed=step)
                continue
            try:
                self._take(step, outcome, fetch)
            except (RuntimeError, IndexError):  # An op may rest on what a later check finds.
                checks = [each for each in self._steps[position:] if not isinstance(each, _Step)]
                if not checks:
                    raise
                return outcome._replace(failed=checks[0])
        return outcome

    def _take(self, step: _Step, outcome: Outcome, fetch: Fetch) -> None:
        def real(argument: Any) -> Any:
            if isinstance(argument, Handle):
                return outcome.tensors[argument]
            return _TYPES[type(argument)](plain(argument).subs(outcome.sizes))

        if isinstance(source := step.function, Source):
            results = source.real if source.is_literal else fetch(source)
            assert results is not None
            results = results.clone() if self._writes or not source.input_name else results
        else:
            args, kwargs = map_leaves((Handle, *SYMBOLIC), real, step.arguments)
            results = step.function(*args, **kwargs)
        for (handle, shape), tensor in zip(step.made, leaves(Tensor, results), strict=True):
            outcome.tensors[handle] = tensor
            for size, value in zip(map(plain, shape), tensor.shape, strict=False):
                if isinstance(size, Symbol):
                    outcome.sizes.setdefault(size, value)


def _step_for(event: Source | Rebind | Op) -> _Step:
    if isinstance(event, Rebind):
        return _Step(torch.detach, ((event.source,), {}), [(event.target, ())])
    made = [(result.handle, result.shape) for result in _made_by(event)]
    if isinstance(event, Source):
        return _Step(event, None, made)
    return _Step(event.op, (event.args, event.kwargs), made)


def _made_by(event: Event) -> list[Result]:
    if isinstance(event, Op):
        return [event.results] if type(event.results) is Result else leaves(Result, event.results)
    return [event.result] if isinstance(event, Source) else []


def _operands_of(event: Event) -> list[Handle]:
    if isinstance(event, Op):
        return leaves(Handle, (event.args, event.kwargs))
    if isinstance(event, Check | Count):
        return [event.tensor]
    return [event.source] if isinstance(event, Rebind) else []
