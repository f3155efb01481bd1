"""Imports a PyTorch model as a module of the graph dialect."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Iterator, Mapping, Sequence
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
from .._errors import BerthError
from .._inputs import Signature
from .._memory import Memory
from .._outputs import Predictions, Results, Scalars
from .._shapes import Signatures
from .._sizes.domain import Domain, NarrowedError
from .._sizes.ranges import Range, Sizes
from .._sizes.symbolic import at
from .._state.model import ModelState, StateTensor
from . import ops
from .guard import Guard
from .ir import ELEMENT_TYPES, Entry, Shape, half_named, print_module, quote, reachable, tensor_type
from .lowered import as_stored
from .trace import Trace, Tracing
from .varying import trace_varying

Mode = Callable[[], AbstractContextManager[Any]]


class Traced(NamedTuple):
    """What the caller of an entry must know about it."""

    results: list[tuple[Shape, torch.dtype]]
    result_names: list[str]
    """As the program has them."""
    returned: Results
    """Makes of them what the model returns."""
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
        self.signatures: dict[str, Signatures] = defaultdict(lambda: signatures)
        """For the entries of each stem."""
        self._keeps = keeps
        self._functions: list[Entry] = []
        self._unasked: list[Signature] = []
        """For sizes of 1 that need an entry of their own, if the model takes them at all."""
        self._ranges: dict[str, Range] = {}
        """Of the sizes that vary, in all entries."""
        self._in_eager: dict[str, set[str]] = {}
        """For each entry with a backward, what eager gives a gradient."""

    def add_training(
        self, *, evaluate: bool = False, predict: Signatures | None = None
    ) -> "Imported":
        """The entries `train`, and perhaps `evaluate` and `predict`, for each signature."""
        in_eval_mode = partial(_eval_mode, self.state.model)
        self.add("train", "train", Scalars)
        if evaluate:
            self.add("evaluate", "evaluate", Scalars, in_eval_mode)
        if predict:
            self.signatures["predict"] = predict
            self.add("predict", "predict", Predictions, in_eval_mode)
        return self

    def add(
        self, stem: str, kind: str, results: Callable[[], Results], mode: Mode = nullcontext
    ) -> "Imported":
        """An entry for each signature. `kind` is one of the IR's, or "predict"."""
        signatures = self.signatures[stem]
        for suffix, signature in signatures:  # They may become more.
            try:
                domain = self._add(stem + suffix, kind, signature, results(), mode)
            except BerthError as error:
                if not suffix:
                    raise
                if signature in self._unasked:
                    continue
                raise BerthError(f"for the inputs {signature.text}: {error}") from error.__cause__
            signatures.set_apart(signature, self.entries[stem + suffix].guard.strays)
            for sizes in domain.left_out if stem != "evaluate" else ():
                self._unasked.append(signature.resized(sizes))
                signatures.add(self._unasked[-1])
        return self

    def ir(
        self,
        groups: Mapping[str, int],
        reserved: Mapping[str, int] | None = None,
        *,
        initializers: Mapping[str, str] | None = None,
        attributes: Sequence[str] = (),
    ) -> str:
        """`groups` names the parameters that train, and gives each its group. `reserved` has bytes
        that others hold, and that the budget is to cover. `attributes` are the module's."""
        self.state.keep_only(lambda entry: entry.spec.dtype in ELEMENT_TYPES)
        declarations = [_declare(x, groups, initializers or {}) for x in self.state.tensors] + [
            f"graph.buffer @{quote(name)} : {tensor_type([size], torch.int8)}"
            for name, size in (reserved or {}).items()
        ]
        return print_module(declarations, self._functions, attributes)

    def accept(self, memory: Memory, groups: Mapping[str, int]) -> None:
        """Takes note of the finished plan, and compares it with what PyTorch's own autograd did."""
        for signatures in self.signatures.values():
            signatures.release_examples()
        if half := half_named(memory.precision):
            for traced in self.entries.values():
                traced.guard.allow_autocast(half)
        unheld = {x.name for x in self.state.tensors if x.name not in groups or 0 in x.spec.shape}
        for name, eager in self._in_eager.items():
            planned = memory.entries.get(name) or memory.entries.get(f"{name}.backward")
            ours: set[str] = set(planned._gradients) if planned else set()
            for tensor in sorted((ours ^ eager) - unheld):
                who, other = ("Berth", "eager") if tensor in ours else ("eager", "Berth")
                raise _misunderstood(f"{who} gives '{tensor}' a gradient, and {other} does not")

    def _add(
        self, name: str, kind: str, signature: Signature, results: Results, mode: Mode
    ) -> Domain:
        numbers = Numbers(signature.numbers, dict.fromkeys(signature.numbers, Location()))
        domain = Domain(signature.tensors, dynamic=signature.dynamic)
        device = self.state.device_with([("", signature)])
        tracing = Tracing(
            self.state, signature, numbers, domain, results, kind, device, self._keeps
        )
        try:
            with mode():
                tracing, trace = trace_varying(tracing) if self._keeps else _alone(tracing)
        except BerthError as error:
            if not (isinstance(results, Scalars) and results.names[1:]):
                raise
            domain = self._add(name, kind, signature, Scalars(with_metrics=False), mode)
            warnings.warn(f"step.metrics stays empty, since {error}", stacklevel=6)
            return domain
        domain.leave_out_single_samples([each.condition for each in trace.cases[0].branches])
        self._add_traced(name, tracing, trace, Guard(tracing, trace, mode))
        return domain

    def _add_traced(self, name: str, tracing: Tracing, trace: Trace, guard: Guard) -> None:
        lowered, kind = trace.lowered, tracing.kind
        tape = lowered.run.tape
        results = [*lowered.results, *trace.kept.values()]
        if kind in ("train", "evaluate"):
            results[0] = ops.reshape(results[0], ())
        names = _result_names(trace.returned.names, len(results), lowered.inputs)
        writes = [ops.write(x.name, as_stored(x, value)) for x, value in lowered.writes.items()]
        for value in (*results, *writes):
            value.locate(value.location or value.operands[0].location or Location())
        body = reachable([*results, *writes, *lowered.effects, *lowered.inputs.values()])
        ranges = {symbol: self._declared(each) for symbol, each in tracing.domain.ranges.items()}
        wrt, named = tracing.signature.wrt, dict(zip(names, results, strict=True))
        self._functions.append(Entry(name, kind, lowered.inputs, wrt, body, named, ranges))

        self.state.changing.update(entry.name for entry in lowered.writes)
        assigned = {id(change.old) for change, _ in lowered.run.assignments}
        self.entries[name] = Traced(
            [(result.shape, result.dtype) for result in results],
            [f"{name}.{each}" for each in names],
            trace.returned,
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
        if kind in ("train", "split"):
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


def _result_names(wanted: Sequence[str], count: int, inputs: Container[str]) -> list[str]:
    """An entry's inputs and results share their names."""
    names: list[str] = []
    for number in range(count):
        name = wanted[number] if number < len(wanted) else f"output{number}"
        while name in inputs or name in names:
            name += "_out"
        names.append(name)
    return names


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


def _declare(entry: StateTensor, groups: Mapping[str, int], initializers: Mapping[str, str]) -> str:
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
    value = f" = {initializers[entry.name]}" if entry.name in initializers else ""
    return f"{head} : {tensor_type(entry.spec.shape, entry.spec.dtype)}{value}{tail}"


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
