"""Imports a PyTorch model as a module of the graph dialect."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from itertools import chain, count
from typing import Any, NamedTuple

import torch
from sympy import Symbol
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from .._capture.frames import Location
from .._capture.numbers import Numbers
from .._capture.run import Select
from .._errors import BerthError
from .._inputs import Signature
from .._memory import Memory
from .._outputs import Outputs, loss_of
from .._shapes import Signatures
from .._sizes.domain import Domain, NarrowedError, Range, Sizes
from .._sizes.symbolic import at
from .._state.model import ModelState, StateTensor
from . import ops
from .guard import Guard
from .ir import ELEMENT_TYPES, Entry, Shape, print_module, quote, reachable, tensor_type
from .trace import Trace, Tracing
from .varying import trace_varying


class Traced(NamedTuple):
    """What the caller of an entry must know about it."""

    results: list[tuple[Shape, torch.dtype]]
    kept: list[Hashable]
    """The last results are tensors that forward leaves in the model. These are their names."""
    written: list[str]
    """The buffers that it changes."""
    assigned: list[str]
    """Those of them that eager replaces by new tensors."""
    draws: bool
    """Whether it draws random numbers."""
    guard: Guard
    size_names: Mapping[Symbol, str]
    """As the program has them."""

    def results_at(self, sizes: Sizes) -> list[tuple[list[int], torch.dtype]]:
        return [([at(size, sizes) for size in shape], dtype) for shape, dtype in self.results]

    def named(self, sizes: Sizes) -> dict[str, int]:
        return {self.size_names[symbol]: value for symbol, value in sizes.items()}


class Imported:
    """The entries of a model. Adds to `state` the other tensors that the model turns out to use."""

    def __init__(self, state: ModelState, signatures: Signatures, *, keeps: bool = True) -> None:
        self.entries: dict[str, Traced] = {}
        self.state = state
        self.signatures = signatures
        self._keeps = keeps
        self._functions: list[Entry] = []
        self._unasked: list[Signature] = []
        """For sizes of 1 that need an entry of their own, if the model takes them at all."""
        self._ranges: dict[str, Range] = {}
        """Of the sizes that vary, in all entries."""
        self._in_eager: dict[str, set[str]] = {}
        """For each entry with a backward, what eager gives a gradient."""

    def add_training(self, *, evaluate: bool = False) -> "Imported":
        """The entry `train`, and perhaps `evaluate`, for each signature; all return the loss."""
        self._add_each("train", "train", lambda _: loss_of)
        if evaluate:
            self._add_each(
                "evaluate", "evaluate", lambda _: loss_of, partial(_eval_mode, self.state.model)
            )
        return self

    def add_functions(self, outputs: Mapping[str, Outputs]) -> "Imported":
        """A split entry `function` for each signature.

        `outputs` has a member for each suffix, which learns what the model returns.
        """
        self._add_each("function", "split", lambda suffix: outputs[suffix].flatten)
        return self

    def ir(self, groups: Mapping[str, int]) -> str:
        """`groups` names the parameters that train, and gives each its group."""
        self.state.keep_only(lambda entry: entry.spec.dtype in ELEMENT_TYPES)
        return print_module([_declare(x, groups) for x in self.state.tensors], self._functions)

    def accept(self, memory: Memory, groups: Mapping[str, int]) -> None:
        """Takes note of the finished plan, and compares it with what PyTorch's own autograd did."""
        for traced in self.entries.values() if memory.precision == "bf16" else ():
            traced.guard.allow_autocast()
        unheld = {x.name for x in self.state.tensors if x.name not in groups or 0 in x.spec.shape}
        for name, eager in self._in_eager.items():
            planned = memory.entries.get(name) or memory.entries.get(f"{name}.backward")
            ours: set[str] = set(planned._gradients) if planned else set()
            for tensor in sorted((ours ^ eager) - unheld):
                who, other = ("Berth", "eager") if tensor in ours else ("eager", "Berth")
                raise _misunderstood(f"{who} gives '{tensor}' a gradient, and {other} does not")

    def _add_each(
        self,
        stem: str,
        kind: str,
        select: Callable[[str], Select],
        mode: Callable[[], AbstractContextManager[Any]] = nullcontext,
    ) -> None:
        device = self.state.device_with(self.signatures)
        for suffix, signature in self.signatures:  # They may become more.
            numbers = Numbers(signature.numbers, dict.fromkeys(signature.numbers, Location()))
            domain = Domain(signature.tensors, dynamic=signature.dynamic)
            tracing = Tracing(
                self.state, signature, numbers, domain, select(suffix), kind, device, self._keeps
            )
            try:
                with mode():
                    tracing, trace = trace_varying(tracing) if self._keeps else _alone(tracing)
                self._add(stem + suffix, tracing, trace, Guard(tracing, trace, mode))
            except BerthError as error:
                if not suffix:
                    raise
                if signature in self._unasked:
                    continue
                raise BerthError(f"for the inputs {signature.text}: {error}") from error.__cause__
            for sizes in domain.squeezed if stem != "evaluate" else ():
                self._unasked.append(signature.resized(sizes))
                self.signatures.add(self._unasked[-1])

    def _add(self, name: str, tracing: Tracing, trace: Trace, guard: Guard) -> None:
        lowered, kind = trace.lowered, tracing.kind
        tape = lowered.run.tape
        results = lowered.results if kind == "split" else [ops.reshape(lowered.results[0], ())]
        results = [*results, *trace.kept.values()]
        writes = [ops.write(entry.name, value) for entry, value in lowered.writes.items()]
        for value in (*results, *writes):
            value.locate(value.location or value.operands[0].location or Location())
        body = reachable([*results, *writes, *lowered.effects, *lowered.inputs.values()])
        ranges = {symbol: self._declared(each) for symbol, each in tracing.domain.ranges.items()}
        self._functions.append(
            Entry(name, kind, lowered.inputs, tracing.signature.wrt, body, results, ranges)
        )

        assigned = {id(change.old) for change, _ in lowered.run.assignments}
        self.entries[name] = Traced(
            [(result.shape, result.dtype) for result in results],
            list(trace.kept),
            [entry.name for entry in lowered.writes],
            [
                x.name
                for source, x in lowered.state.items()
                if id(source.real) in assigned and x in lowered.writes
            ],
            any(value.name in ("random", "dropout") for value in body),
            guard,
            {symbol: each.name for symbol, each in ranges.items()},
        )
        if kind != "evaluate":
            self._in_eager[name] = {
                lowered.state[source].name
                if source in lowered.state
                else f"{name}.{source.input_name}"
                for source in tape.with_gradient
                if source in lowered.state
                or (source.input_name in tracing.signature.wrt and 0 not in source.result.shape)
            }

    def _declared(self, size: Range) -> Range:
        """Renames it if another entry has given its name another range."""
        for name in chain([size.name], (f"{size.name}_{number}" for number in count(1))):
            known = self._ranges.setdefault(name, replace(size, name=name))
            if known == replace(size, name=name):
                break
        return known


def _alone(tracing: Tracing) -> tuple[Tracing, Trace]:
    """Without Python, nothing checks a call but the ranges of its sizes."""
    while True:
        trace = tracing()
        with suppress(NarrowedError), tracing.domain.staying():
            for condition, location in trace.cases[0].branches:
                tracing.domain.locate = partial(replace, location)
                tracing.domain.require(condition)
            return tracing, trace


def _misunderstood(difference: str) -> BerthError:
    return BerthError(f"{difference}, so the model was not understood; please report this")


def _declare(entry: StateTensor, groups: Mapping[str, int]) -> str:
    attributes = []
    if entry.aliases:
        attributes.append(f"aliases = [{', '.join(map(quote, entry.aliases))}]")
    if groups.get(entry.name):
        attributes.append(f"group = {groups[entry.name]}")
    head = f"graph.buffer @{quote(entry.name)}"
    if entry.is_parameter:
        training = "trainable" if entry.name in groups else "frozen"
        head = f"graph.parameter @{quote(entry.name)} {training}"
    tail = f" {{{', '.join(attributes)}}}" if attributes else ""
    return f"{head} : {tensor_type(entry.spec.shape, entry.spec.dtype)}{tail}"


class _RefuseWrites(TorchDispatchMode):
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func._schema.is_mutable:
            raise BerthError(
                f"model.eval() changes a tensor ({func}), but evaluation and training share their "
                "weights; turn off what does that, such as merging an adapter"
            )
        return func(*args, **kwargs or {})


@contextmanager
def _eval_mode(model: nn.Module) -> Iterator[None]:
    """Afterwards each module has its own mode again, which need not be its parent's."""
    modes = [(module, module.training) for module in model.modules()]
    try:
        with _RefuseWrites():  # type: ignore[no-untyped-call]
            model.eval()
        yield
    finally:
        model.train(modes[0][1])
        for module, training in modes:
            module.training = training
