"""Walks a tape, and feeds its ops to the tracer. Gradients flow where eager's autograd had them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from sympy import Symbol
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from .._capture.frames import Location
from .._capture.sizes import SYMBOLIC, Environment, plain
from .._capture.tape import (
    Backpropagate,
    Check,
    Cotangents,
    Count,
    Event,
    Grad,
    Handle,
    Mark,
    Op,
    Rebind,
    Result,
    RoundTrip,
    Source,
    Tap,
    Tape,
    leaves,
    map_leaves,
)
from .._capture.values import CHECK_FAILS
from .._sizes.domain import DataDependentError, NarrowedError
from . import ops
from .aliasing import Storage
from .ir import Digests, UnsupportedError, Value, next_order, reachable
from .precision import follows_autocast
from .registry import COUNTING
from .tracer import Tracer, is_assertion, tensors_in

_aten = torch.ops.aten


class _UnknownError(Exception):
    """For a tensor whose shape depends on data. That has been reported."""


class Interpreter:
    """It may walk several tapes of one model in turn, if a run reads what an earlier one kept."""

    def __init__(self, sizes: Environment) -> None:
        self.tracer = Tracer(sizes)
        self._sizes = sizes
        self.counts: list[Value] = []
        """The ops that give computed sizes their values."""
        self.checks: list[Value] = []
        """The ops that stop a call which would not take the path of the tape."""
        self.problems: list[tuple[Location, str]] = []
        """Those that are errors whether or not the loss depends on them."""
        self.backward: list[Value] = []
        """The ops that take cotangents and hand on gradients."""
        self.inherited: dict[Handle, Value] = {}
        """The tensors of earlier tapes that this one has used."""
        self._tensors: dict[Handle, Tensor] = {}
        self._earlier: dict[Handle, Tensor] = {}
        self._examples: dict[tuple[Any, ...], Tensor] = {}
        self._marked: dict[Mark, Value] = {}
        self._intercepted: dict[Tap, Value] = {}
        self._trainable: set[Handle] = set()
        self._with_gradient: set[Value] = set()
        self._values_alone = Digests(with_gradients=False)
        self._first_computed: set[int] = set()
        self._forward: list[Value] = []
        self._takes_grads = False
        self._counted = 0
        self._before: dict[Handle, Value] = {}
        """What the storages of the latest op's operands held, where those have a gradient."""

    def run(self, tape: Tape, storage_of: Callable[[Source], Storage]) -> None:
        self._earlier |= self._tensors
        self.problems, self.backward, self.inherited, self._tensors = [], [], {}, {}
        self._forward, self._first_computed, self.counts, self._counted = [], set(), [], 0
        self.checks = []
        self._takes_grads = any(isinstance(event, Grad) for event in tape)
        gone = len(self._sizes.domain.replacements)
        for event in tape:
            if len(self._sizes.domain.replacements) > gone:
                raise NarrowedError  # Values still have those symbols.
            location = self.tracer.location = getattr(event, "location", self.tracer.location)
            try:
                if isinstance(event, Source):
                    self._define(event.result, storage_of(event))
                    if event in tape.with_gradient:
                        self._with_gradient.add(self._value(event.result.handle))
                    if event.real is not None and event.real.requires_grad:
                        self._trainable.add(event.result.handle)
                else:
                    self._follow(event)
            except _UnknownError:
                continue
            except UnsupportedError as error:
                self.problems.append((location, f"a tensor {error}"))

    def value(self, handle: Handle) -> Value | None:
        """None if a problem has been reported instead."""
        try:
            return self._value(handle)
        except _UnknownError:
            return None
        except UnsupportedError as error:
            self.problems.append((self.tracer.location, f"a tensor {error}"))
            return None

    def storage(self, handle: Handle) -> Storage:
        return self.tracer.alias(self._tensor(handle)).storage

    def _value(self, handle: Handle) -> Value:
        return self.tracer.value(self._tensor(handle))

    def _tensor(self, handle: Handle) -> Tensor:
        if handle not in self._tensors:
            if handle not in self._earlier:
                raise _UnknownError
            tensor = self._tensors[handle] = self._earlier[handle]
            self.inherited[handle] = self.tracer.value(tensor)
            self.storage(handle).root.read_only = "a tensor that an earlier call has kept"
        return self._tensors[handle]

    def _define(self, result: Result, storage: Storage) -> None:
        self._tensors[result.handle] = self.tracer.define(self._example(result), storage)

    def _example(self, result: Result) -> Tensor:
        """It is only looked at, so those that are alike share one."""
        _, shape, strides, dtype, _ = result
        key = *map(plain, (*shape, *strides)), dtype
        if key not in self._examples:
            self._examples[key] = torch.empty_strided(shape, strides, dtype=dtype, device="meta")
        return self._examples[key]

    def _follow(self, event: Event) -> None:
        match event:
            case Op() if event.op.overloadpacket is _aten._assert_async:
                condition = event.args[0]
                self._follow(Check(condition, True, event.location, CHECK_FAILS, is_choice=False))
            case Op():
                self._run_op(event)
            case Rebind():
                self._tensors[event.target] = self.tracer.detached(self._tensor(event.source))
            case Check():
                self.checks.append(ops.check(self._value(event.tensor), event.outcome, event.cause))
                self.checks[-1].locate(event.location)
            case Count():
                behind = reachable([self._value(event.tensor)])
                self.checks += [value for value in behind if value.name == "nonzero"]
            case Mark():
                self._marked[event] = self._value(event.tensor)
            case Tap():
                self._intercept(event)
            case Cotangents():
                if not event.gradients.keys() <= self._intercepted.keys():
                    raise _UnknownError
                intercepted = [self._intercepted[tap] for tap in event.gradients]
                self._take_cotangents(intercepted, list(event.gradients.values()))
            case Backpropagate() if event.target in self._marked:
                self._hand_on(self._value(event.gradient), self._marked[event.target])
            case Grad():
                self._differentiate(event)
            case RoundTrip():
                packed, unpacked = map(self._value, (event.packed, event.unpacked))
                if self._values_alone(packed) != self._values_alone(unpacked):
                    self.problems.append((event.location, "saved_tensors_hooks that change values"))

    # Ops

    def _run_op(self, event: Op) -> None:
        op, name, results = event.op, str(event.op), leaves(Result, event.results)
        operands = leaves(Handle, (event.args, event.kwargs))
        # To register a parametrization sets a weight to itself.
        if is_assertion(op) or (op is _aten.set_.source_Tensor and len(set(operands)) == 1):
            return
        follows_unknown = self._unknown_in((event.args, event.kwargs)) or any(
            each not in self._tensors and each not in self._earlier for each in operands
        )
        unknown = self._unknown_in([each.shape for each in results] or event.results)
        if len(unknown) == 1 and name in COUNTING and not follows_unknown:
            self._sizes.counts[unknown.pop()] = self._sizes.domain.count(self._counted)
            self._counted += 1
        if unknown:
            if not follows_unknown:
                self.problems.append(
                    (event.location, f"{name}, whose result's size or value is data")
                )
            return
        example = map_leaves(Result, self._example, event.results)
        if follows_unknown:
            self._bind(results, self.tracer.give_up("", (), example), ())
        elif op in (_aten.detach.default, _aten.detach_.default):
            self._tensors[results[0].handle] = self.tracer.detached(self._tensor(operands[0]))
        elif op._schema.is_mutable or any(each.handle not in operands for each in results):
            start = next_order()
            self._bind(results, self._lower(event, example), operands)
            self._follow_up(event, results, operands, start)

    def _unknown_in(self, tree: Any) -> set[Symbol]:
        return {x for each in leaves(SYMBOLIC, tree) for x in self._sizes.unknown_in(plain(each))}

    def _bind(self, results: Sequence[Result], tensors: Any, operands: Sequence[Handle]) -> None:
        """An op that returns its operand changes nothing about that operand's gradient."""
        for result, tensor in zip(results, tensors_in(tensors), strict=False):
            if result.handle not in operands:
                self._tensors[result.handle] = tensor

    def _lower(self, event: Op, example: Any) -> Any:
        op, tracer = event.op, self.tracer
        dtype = next((x.dtype for x in tensors_in(example)), torch.bool)
        converts = (
            event.autocast and dtype.is_floating_point and follows_autocast(op, event.device_type)
        )

        def operand(handle: Handle) -> Tensor:
            tensor = self._tensor(handle)
            is_tracked = event.grad_enabled and (
                handle in event.edges or handle not in self._trainable
            )
            if not is_tracked and torch.Tag.inplace_view not in op.tags:
                tensor = tracer.detached(tensor)
            # The tape has the types that autocast gave the results, but not its conversions.
            is_eligible = tensor.is_floating_point() and tensor.dtype not in (torch.float64, dtype)
            return tracer.converted(tensor, dtype) if converts and is_eligible else tensor

        self._before = {handle: self.storage(handle).read() for handle in event.edges}
        args, kwargs = map_leaves(Handle, operand, (event.args, event.kwargs))
        tracer.exact = event.autocast is False
        try:
            return tracer.run(op, args, kwargs, example)
        except (DataDependentError, GuardOnDataDependentSymNode):
            problem = f"{op} on a size that is data"
        except (UnsupportedError, RuntimeError) as error:  # PyTorch's, if it cannot run on meta.
            problem = f"{op} {error if isinstance(error, UnsupportedError) else ''}".strip()
        if op._schema.is_mutable or not tensors_in(example):
            self.problems.append((event.location, problem))
        return tracer.give_up(problem, (args, kwargs), example)

    def _follow_up(
        self, event: Op, results: Sequence[Result], operands: Sequence[Handle], start: int
    ) -> None:
        storages = [self.storage(result.handle) for result in results]
        if str(event.op) in COUNTING:
            made = reachable([storage.root.value for storage in storages], start)
            self.counts += [value for value in made if value.name == "nonzero"]
        if event.draw is not None:
            made = reachable([storage.value for storage in storages], start)
            for number, value in enumerate(x for x in made if x.name in ("random", "dropout")):
                value.draw = event.draw, number
        for result, storage in zip(results, storages, strict=True):
            is_view = not event.op._schema.is_mutable and storage in map(self.storage, operands)
            if result.edge and event.grad_enabled and not is_view:
                self._keep_zero_gradients(event, result, storage, start)
            if not event.is_recomputed:
                self._forward.append(storage.value)
            elif result.edge:
                self._require_as_first_computed(storage.value)

    def _keep_zero_gradients(self, event: Op, result: Result, storage: Storage, start: int) -> None:
        """Eager gives `x` a gradient from `x ** 0` or `x.sign()`, and so decays it."""
        reached, pending = set(), [storage.value]
        while pending:
            value = pending.pop()
            if value.differentiable and value not in reached:
                reached.add(value)
                pending += value.operands if value.order >= start or value.view else ()
        lost = {h: x for h, x in self._before.items() if x.differentiable and x not in reached}
        is_taken_apart = any(x.dtype.is_complex for x in lost.values())
        if lost and not (storage.value.problem or is_taken_apart):
            tracked = lost if event.op._schema.is_mutable else event.tracked_by(result)
            if others := [x for h, x in lost.items() if h in tracked and self._leads_somewhere(x)]:
                storage.value = ops.with_zero_gradient(storage.value, others)
                storage.value.locate(event.location)

    def _leads_somewhere(self, value: Value) -> bool:
        """A few formulas, such as that of a norm of order 0, give no gradient at all."""
        return any(x in self._with_gradient or x.name == "intercept" for x in reachable([value]))

    def _require_as_first_computed(self, value: Value) -> None:
        self._first_computed.update(map(self._values_alone, self._forward))
        self._forward = []
        if self._values_alone(value) not in self._first_computed:
            problem = "a checkpointed function that computes something else when it is run again"
            self.problems.append((self.tracer.location, problem))

    # Derivatives

    def _intercept(self, tap: Tap) -> None:
        lacking = [x for mark in tap.lacking if (x := self._marked.get(mark)) and x.differentiable]
        if not (tap.is_read or lacking or (self._takes_grads and tap.kind == "whole")):
            return
        tensor = self._tensor(tap.tensor)
        alias = self.tracer.alias(tensor)
        value = self._intercepted[tap] = ops.intercept(self.tracer.value(tensor), lacking)
        value.locate(tap.location)
        if tap.kind == "dirty":
            alias.write(value)
        elif tap.kind == "whole" and alias.is_whole:
            alias.storage.value = value
        else:
            storage = Storage(value, origin=alias)
            if tap.kind == "view":
                storage.read_only, storage.is_rigid = "a view that has a gradient hook", True
            self._tensors[tap.tensor] = self.tracer.define(tensor, storage)

    def _take_cotangents(self, intercepted: Sequence[Value], results: Sequence[Result]) -> None:
        op, cotangents = ops.cotangents(intercepted)
        self.backward.append(op)
        for result, cotangent in zip(results, cotangents, strict=True):
            cotangent.locate(self.tracer.location)
            self._define(result, Storage(ops.cast(cotangent, result.dtype)))

    def _hand_on(self, gradient: Value, target: Value) -> None:
        self.backward.append(ops.backpropagate(gradient, target))
        self.backward[-1].locate(self.tracer.location)

    def _differentiate(self, grad: Grad) -> None:
        """Copies the work between the inputs and the outputs, so that nothing else gets a share."""
        inputs, outputs = (list(map(self._value, each)) for each in (grad.inputs, grad.outputs))
        copies = {x: ops.intercept(ops.detach(x)) for x in inputs}
        for value in reachable(outputs, min((x.order for x in inputs), default=next_order())):
            is_between = value.differentiable and any(x in copies for x in value.operands)
            if is_between and value not in copies:
                operands = [copies.get(x) or ops.detach(x) for x in value.operands]
                copies[value] = replace(value, operands=operands, view=None, order=next_order())
        for value in copies.values():
            for each in (value, *value.operands):
                each.locate(grad.location)
        for output, seed in zip(outputs, grad.seeds, strict=True):
            if output in copies:
                self._hand_on(self._value(seed), copies[output])
        if inputs:
            self._take_cotangents([copies[x] for x in inputs], grad.results)
