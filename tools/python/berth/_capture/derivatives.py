"""Runs eager's backward, and tapes what the model's own Python does in it.

That is the backward of each `torch.autograd.Function`, each gradient hook, and any autograd that
those call in turn, as reentrant checkpointing does. PyTorch's own formulas stay off the tape.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction

from .frames import TORCH, defined_at, is_tracing
from .recorder import Recorder, saved_tensors_hooks
from .tape import Backpropagate, Cotangents, Grad, Mark, Rebind, RoundTrip, Tap, leaves

_run_engine = torch.autograd.graph._engine_run_backward


class Derivatives:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._tape = recorder.tape
        self._leaves: dict[Tap, Tensor] = {}
        self._outer_hooks = saved_tensors_hooks()
        self._parameter_hooks: list[tuple[dict[int, Any], dict[int, Any]]] = []
        self.given_directly: set[int] = set()
        """The identities of real parameters that a Function has returned a gradient for."""
        self.intercepting_calls: Callable[[], AbstractContextManager[Any]]

    @contextmanager
    def intercepting(self) -> Iterator[None]:
        """A Function's `apply` may have been looked up long ago, but its context is made now."""

        def on_context(ctx: Any) -> None:
            if is_tracing():
                self._intercept_forward(ctx)

        def on_engine(*args: Any, **kwargs: Any) -> Any:
            return (self._nested if is_tracing() else _run_engine)(*args, **kwargs)

        try:
            with (
                mock.patch.object(BackwardCFunction, "__init__", on_context),
                mock.patch.object(torch.autograd, "_engine_run_backward", on_engine),
                torch.autograd.set_multithreading_enabled(False),
            ):
                yield
        finally:
            for hooks, before in self._parameter_hooks:
                hooks.update(before)

    def backward(self, results: Sequence[Tensor]) -> None:
        self._tape.backward_start = len(self._tape.events)
        taps = (event for event in self._tape if isinstance(event, Tap))
        self._recorder.has_python_in_backward = any(tap not in self._leaves for tap in taps)
        with self._recorder.aside():
            roots = tuple(x for x in map(self._recorder.twin_of, results) if x.requires_grad)
            seeds = tuple(torch.empty_like(x) for x in roots)
        if not roots:
            return
        # Watching slows all Python down, and PyTorch's own formulas read nothing of the model's.
        is_watched = self._recorder.has_python_in_backward or self._recorder.has_saved_tensors_hooks
        with nullcontext() if is_watched else self._recorder.unwatched():
            self._run(roots, seeds, False, False, (), allow_unreachable=True, accumulate_grad=True)

    def note_leaf(self, tensor: Tensor) -> None:
        """For one that now requires a gradient, which a nested backward may leave in `.grad`."""
        tap = Tap(self._recorder.handle_of(tensor), self._recorder.locator.here(), "whole")
        self._tape.events.append(tap)
        self._leaves[tap] = tensor
        self._recorder.renew(tensor)

    def register_hook(self, tensor: Tensor, hook: Callable[[Tensor], Tensor | None]) -> Any:
        """A hook sees all of the tensor's gradient, also from uses that came before it."""
        recorder = self._recorder
        if recorder.is_state(tensor):
            recorder.refuse("forward puts a gradient hook on a parameter, which a step cannot call")
        location, handle = recorder.locator.here(), recorder.handle_of(tensor)
        mark, tap = Mark(handle), Tap(handle, location, "view" if tensor._is_view() else "whole")
        # Backward meets them in the opposite order.
        self._tape.backdated[recorder.position_of(tensor)][:0] = [mark, tap]

        def taped(gradient: Tensor | None) -> Tensor | None:
            if gradient is None:
                return None
            with self._in_python():
                [own] = self._take({tap: gradient})
                result = hook(own)
                result = own if result is None else result
                self._tape.events.append(Backpropagate(recorder.handle_of(result), mark, location))
                return recorder.twin_of(result)

        return tensor.register_hook(taped)

    def check_saved_tensors_hooks(self, operands: Any) -> None:
        """A model's own may move what backward keeps, but may not change it."""
        hooks = saved_tensors_hooks()
        if not hooks or hooks == self._outer_hooks or not torch.is_grad_enabled():
            return
        pack, unpack = hooks
        if (location := defined_at(pack)).file.startswith(TORCH):
            return
        handle_of = self._recorder.handle_of
        for tensor in leaves(Tensor, operands):
            with torch.no_grad(), self.intercepting_calls():
                unpacked = unpack(pack(tensor))
            self._tape.events.append(RoundTrip(handle_of(tensor), handle_of(unpacked), location))

    @contextmanager
    def _in_python(self, *, in_engine: bool = False) -> Iterator[None]:
        before, self._recorder.is_in_engine = self._recorder.is_in_engine, in_engine
        try:
            yield
        finally:
            self._recorder.is_in_engine = before

    def _take(self, gradients: dict[Tap, Tensor]) -> list[Tensor]:
        """Each gets a tensor of its own, since the engine may hand one to several nodes."""
        with self._recorder.aside():
            own = [torch.empty(x.shape, dtype=x.dtype, device=x.device) for x in gradients.values()]
            results = dict(zip(gradients, map(self._recorder.define, own), strict=True))
        for tap in gradients:
            tap.is_read = True
        if gradients:
            self._tape.events.append(Cotangents(results, next(iter(gradients)).location))
        return own

    # torch.autograd.Function

    def _intercept_forward(self, ctx: Any) -> None:
        function, is_tracked = ctx._forward_cls, torch.is_grad_enabled()
        forward = function.forward
        patch = mock.patch.object(function, "forward", staticmethod(lambda *args: taped(*args)))

        def taped(*args: Any) -> Any:
            patch.stop()
            inputs = args[1:] if args and args[0] is ctx else args
            return self._forward(ctx, partial(forward, *args), inputs, is_tracked=is_tracked)

        patch.start()

    def _forward(
        self, ctx: Any, forward: Callable[[], Any], inputs: Sequence[Any], *, is_tracked: bool
    ) -> Any:
        recorder = self._recorder
        floats = {
            number: x
            for number, x in enumerate(inputs)
            if isinstance(x, Tensor) and x.is_floating_point()
        }
        marks = {number: Mark(recorder.handle_of(x)) for number, x in floats.items()}
        self._tape.events += marks.values()
        returned = forward()

        def is_among(tensor: Tensor, others: Sequence[Any] | None) -> bool:
            return any(tensor is each for each in others or ())

        outputs, taps = list(returned) if isinstance(returned, tuple) else [returned], {}
        location = recorder.locator.here(in_forward=True)
        lacking = [marks[number] for number in marks if not ctx.needs_input_grad[number]]
        for number, output in enumerate(outputs):
            if not isinstance(output, Tensor) or is_among(output, ctx.non_differentiable):
                continue
            is_dirty = is_among(output, ctx.dirty_tensors)
            if is_dirty and recorder.is_state(output):
                recorder.refuse("an autograd.Function marks a buffer or parameter as dirty")
            if not is_dirty and (recorder.is_state(output) or is_among(output, inputs)):
                output = outputs[number] = output.view_as(output)
            handle = recorder.handle_of(output)
            if is_tracked and output.is_floating_point():
                taps[number] = Tap(handle, location, "dirty" if is_dirty else "result", lacking)
                self._tape.events.append(taps[number])
                recorder.renew(output)
                if is_dirty and output._base is not None:
                    recorder.renew(output._base)
            elif output.requires_grad and not is_dirty:
                self._tape.events.append(Rebind(handle, handle, location))

        # The node points at real parameters. It will hand them nothing, and their hooks must rest.
        parameters = {n: x for n, x in floats.items() if x.requires_grad and recorder.is_state(x)}
        for hooks in filter(None, (x._backward_hooks for x in parameters.values())):
            self._parameter_hooks.append((hooks, dict(hooks)))
            hooks.clear()
        ctx.apply = partial(self._backward, ctx, taps, marks, parameters)
        ctx.apply_boxed = lambda gradients: ctx.apply(*gradients)
        return tuple(outputs) if isinstance(returned, tuple) else outputs[0]

    def _backward(
        self,
        ctx: Any,
        taps: dict[int, Tap],
        marks: dict[int, Mark],
        parameters: dict[int, Tensor],
        *given: Tensor | None,
    ) -> Any:
        with self._in_python():
            reached = {n: x for n, x in enumerate(given) if x is not None and n in taps}
            own = dict(
                zip(reached, self._take({taps[n]: x for n, x in reached.items()}), strict=True)
            )
            for number, x in enumerate(given):
                if x is not None and number not in own:
                    own[number] = torch.zeros(x.shape, dtype=x.dtype, device=x.device)
            returned = type(ctx).apply(ctx, *map(own.get, range(len(given))))

            results = list(returned) if isinstance(returned, tuple) else [returned]
            location = defined_at(ctx._forward_cls.backward)
            for number, result in enumerate(results):
                if isinstance(result, Tensor) and number in marks and ctx.needs_input_grad[number]:
                    gradient = self._recorder.handle_of(result)
                    self._tape.events.append(Backpropagate(gradient, marks[number], location))
                    results[number] = self._recorder.twin_of(result)
                    if number in parameters:
                        self.given_directly.add(id(parameters[number]))
                        results[number] = None
            return tuple(results)

    # Autograd within a backward

    def _nested(
        self,
        outputs: Sequence[Tensor],
        seeds: Sequence[Tensor | None],
        retain_graph: bool,
        create_graph: bool,
        inputs: Sequence[Tensor],
        *flags: bool,
        **options: bool,
    ) -> Any:
        recorder = self._recorder
        if create_graph:
            recorder.refuse(
                "the model takes a gradient with create_graph=True, but there are no second "
                "derivatives"
            )
        if not self._tape.backward_start:
            recorder.refuse("forward itself runs autograd, which a step can do only in a backward")
        if options["accumulate_grad"] and inputs:
            recorder.refuse(
                "a step cannot run backward(inputs=...)", edit="use torch.autograd.grad"
            )
        location, handle_of = recorder.locator.here(), recorder.handle_of
        outputs, inputs = (tuple(map(recorder.twin_of, each)) for each in (outputs, inputs))
        seeds = tuple(x if x is None else recorder.twin_of(x) for x in seeds)
        pairs = [
            (handle_of(y), handle_of(g))
            for y, g in zip(outputs, seeds, strict=True)
            if g is not None
        ]
        run = partial(self._run, outputs, seeds, retain_graph, False, inputs, *flags, **options)
        if options["accumulate_grad"]:
            for output, seed in pairs:
                mark = Mark(output)
                self._tape.events += [mark, Backpropagate(seed, mark, location)]
            return self._accumulating(run)

        before = len(self._tape.events)
        found = run()
        if any(isinstance(event, Cotangents) for event in self._tape.events[before:]):
            recorder.refuse("torch.autograd.grad in a backward cannot pass a hook or a Function")
        with recorder.aside():
            own = tuple(x if x is None else torch.empty_like(x) for x in found)
            reached = [(x, g) for x, g in zip(inputs, own, strict=True) if g is not None]
            results = [recorder.define(g) for _, g in reached]
        wanted = [handle_of(x) for x, _ in reached]
        ends, starts = [y for y, _ in pairs], [g for _, g in pairs]
        self._tape.events.append(Grad(ends, starts, wanted, results, location))
        return own

    def _accumulating(self, run: Callable[[], Any]) -> Any:
        """Tapes what arrives in the `.grad` of leaves, the latest leaf first."""
        with self._recorder.aside():
            earlier = {tap: leaf.grad for tap, leaf in self._leaves.items() if leaf.is_leaf}
            for tap in earlier:
                self._leaves[tap].grad = None
        result = run()
        for tap, total in reversed(earlier.items()):
            leaf = self._leaves[tap]
            if leaf.grad is not None:
                [gradient] = self._take({tap: leaf.grad})
                total = gradient if total is None else total.add_(gradient)
            leaf.grad = total
        return result

    def _run(self, outputs: Sequence[Tensor], *arguments: Any, **options: bool) -> Any:
        with self._recorder.aside():
            self._refuse_node_hooks(outputs)
        with self._in_python(in_engine=True), self.intercepting_calls():
            return _run_engine(outputs, *arguments, **options)

    def _refuse_node_hooks(self, outputs: Sequence[Tensor]) -> None:
        """Autograd lists a node's hooks only to the handle of another."""
        seen, pending = set(), [x.grad_fn for x in outputs]
        while pending:
            node: Any = pending.pop()
            if node is None or node in seen or hasattr(node, "variable"):
                continue
            seen.add(node)
            pending += [source for source, _ in node.next_functions]
            for register in (node.register_prehook, node.register_hook):
                handle = register(id)
                hooks = handle.hooks_dict_ref()
                handle.remove()
                for hook in hooks.values():
                    location = defined_at(hook)
                    self._recorder.refuse(
                        "a step cannot call a backward hook of a module or of a grad_fn, and "
                        f"{node.name()} has one",
                        self._recorder.locator.here()
                        if location.file.startswith(TORCH)
                        else location,
                        edit="put it on a tensor, with register_hook",
                    )
