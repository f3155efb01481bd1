"""One eager call of a model on fake tensors: its tape, and what it did to Python's state."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from torch._export.utils import _compiling_state_context
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from .._errors import BerthError
from .._inputs import Signature
from .._sizes.domain import DataDependentError, NarrowedError
from .contents import objects_in, tensors_in
from .derivatives import Derivatives
from .frames import Location, Locator
from .holders import GENERATORS, Change
from .methods import Methods
from .numbers import Number, Numbers
from .operands import Operands
from .reads import Reads
from .recorder import Recorder
from .sizes import BUILTINS, SYMBOLIC, Environment, hash_of, plain
from .stage import Stage, Staged
from .tape import Handle, Tape
from .values import Values

Select = Callable[[Any], list[Tensor]]
"""Picks the results from what a model returns."""

_ONE_AT_A_TIME = threading.RLock()  # PyTorch has one stack of such modes for all threads.


@dataclass(eq=False)
class Run:
    tape: Tape
    reads: Reads
    changes: list[Change] = field(default_factory=list)
    """To Python's state, but for `assignments`."""
    assignments: list[tuple[Change, Handle]] = field(default_factory=list)
    """Of a new tensor in the place of a buffer."""
    kept: dict[int, tuple[Tensor, Handle]] = field(default_factory=dict)
    """The tensors of this run that `changes` hold, by identity."""
    fills_caches: bool = False

    def kept_in(self, change: Change) -> list[Tensor]:
        return [x for x in tensors_in(change.new, self.reads.reached) if id(x) in self.kept]


class Runner:
    def __init__(
        self,
        model: nn.Module,
        signature: Signature,
        numbers: Numbers,
        sizes: Environment,
        select: Select,
        kind: str,
        device: torch.device,
        may_be_elsewhere: Callable[[Tensor], bool],
    ) -> None:
        self._model = model
        self._signature = signature
        self._numbers = numbers
        self._sizes = sizes
        self._select = select
        self._kind = kind
        self._device = device
        names = {id(module): name for name, module in model.named_modules()}
        self._recorder = Recorder(
            Locator(names, self._call.__code__), device, sizes, may_be_elsewhere
        )
        numbers.locate = self._recorder.locator.here
        self._buffers = set(map(id, model.buffers()))

    @contextmanager
    def run(self, *, grad_enabled: bool = True) -> Iterator[Run]:
        """Within the block, the model is as the call left it, but for its buffers. Then it is as
        it was before."""
        recorder = self._recorder
        with _ONE_AT_A_TIME:
            recorder.refusal = None
            reads = Reads(self._model.named_modules(), self._device.type, recorder.refuse)
            reads.has_stand_ins = bool(self._numbers.stand_ins())
            reads.builtins |= BUILTINS if self._sizes.domain.ranges else {}
            recorder.unwatched = reads.paused
            try:
                with (
                    torch.inference_mode(False),
                    torch.set_grad_enabled(grad_enabled),
                    torch.compiler.set_stance("force_eager"),
                    _compiling_state_context(),
                    recorder.recording() as tape,
                ):
                    run = Run(tape, reads)
                    self._call(run)
                for change, _ in run.assignments:
                    change.slot.holder.put(change.slot.key, change.old)
                run.fills_caches = bool(_spoiled_caches(reads))
                yield run
            finally:
                reads.restore()
                reads.holders[0].restore()
                for cache in _spoiled_caches(reads):
                    cache.cache_clear()

    def _call(self, run: Run) -> None:
        recorder, tape, signature = self._recorder, run.tape, self._signature
        inputs = dict(recorder.make_input(x, x.name in signature.wrt) for x in signature.tensors)
        args, kwargs = signature.arguments(list(inputs.values()), self._numbers.stand_ins())
        derivatives = Derivatives(recorder)
        operands = Operands(self._numbers, recorder, self._device)
        values = Values(recorder, self._sizes, signature.examples, self._device)
        methods = Methods(recorder, derivatives, operands, values)
        with ExitStack() as stack:
            stack.enter_context(mock.patch.object(recorder, "dispatch", values.dispatch))
            stack.enter_context(mock.patch.object(self._sizes, "oracle", values))
            stack.enter_context(self._explaining("cannot trace the model"))
            for context in (methods.keeping_flags(), derivatives.intercepting(), methods):
                stack.enter_context(context)
            stack.enter_context(mock.patch.object(torch.SymInt, "__hash__", hash_of))
            with run.reads.watching():
                if isinstance(self._model, Staged):
                    output = self._model.script.rehearse(Stage(run.reads, recorder), kwargs)
                else:
                    output = self._model(*args, **kwargs)
            if self._kind in ("split", "predict"):
                _fix_numbers_in(output, run.reads)
            results = self._select(output)
            tape.results = list(map(recorder.handle_of, results))
            if self._kind == "split":
                self._sort_changes(run)
                results = results + [tensor for tensor, _ in run.kept.values()]
            else:
                results = results[:1] if self._kind == "train" else []
            try:
                with self._explaining("eager's backward fails"), run.reads.watching():
                    derivatives.backward(results)
            except BerthError as error:
                tape.failure, recorder.refusal = error, None
            values.finish()
            self._sort_changes(run)

        fakes = inputs | dict(recorder.twins.values())
        with recorder.aside():
            for source, fake in fakes.items():
                if id(source.real) in derivatives.given_directly or _has_gradient(fake):
                    tape.with_gradient.add(source)
                if fake._version:
                    tape.changed.add(source)
        recorder.draws.require_advanced(_line_that_seeds(run.reads))

    @contextmanager
    def _explaining(self, failure: str) -> Iterator[None]:
        try:
            yield
            if self._recorder.refusal:
                raise self._recorder.refusal
        except BerthError as error:
            raise BerthError(str(self._recorder.refusal or error)) from None
        except NarrowedError:
            raise
        except (GuardOnDataDependentSymNode, DataDependentError) as error:
            raise self._recorder.locator.raised_at(error).error(
                "control flow or a shape depends on a tensor's values, which a plan made ahead of "
                "time cannot know",
                edit="compute both sides and use torch.where",
            ) from error
        except Exception as error:
            cause = f"{failure}: {type(error).__name__}: {error}"
            location = self._recorder.locator.raised_at(error)
            raise self._recorder.refusal or location.error(cause) from error

    def _sort_changes(self, run: Run) -> None:
        recorder, reads = self._recorder, run.reads
        run.changes, run.assignments, run.kept = [], [], {}
        with recorder.aside():
            for change in reads.changes():
                if isinstance(change.slot.holder.target, GENERATORS):
                    reads.refuse_draw(reads.location_of(change.slot))
                _fix_numbers_in(change.new, reads)
                self._fix_sizes_in(change, reads)
                if self._is_assignment(change):
                    recorder.twin_of(change.old)
                    run.assignments.append((change, recorder.handle_of(change.new)))
                else:
                    run.changes.append(change)
            replaced = {id(change.old) for change, _ in run.assignments}
            for change in run.changes:
                for tensor in tensors_in(change.new, reads.reached):
                    if isinstance(tensor, FakeTensor) or id(tensor) in replaced:
                        run.kept[id(tensor)] = tensor, recorder.handle_of(tensor)
                    if tensor.retains_grad:
                        recorder.refuse(
                            f"forward keeps '{change.slot}' for its .grad, which a step does not "
                            "fill",
                            reads.location_of(change.slot),
                            edit="keep the gradient from a hook instead",
                        )

    def _is_assignment(self, change: Change) -> bool:
        _, old, new = change
        if not (isinstance(old, Tensor) and isinstance(new, Tensor)) or isinstance(old, FakeTensor):
            return False
        is_state = id(old) in self._recorder.twins or id(old) in self._buffers
        return is_state and (old.shape, old.dtype) == (new.shape, new.dtype)

    def _fix_sizes_in(self, change: Change, reads: Reads) -> None:
        kept = [each for each, _ in objects_in(change.new, reads.reached)]
        if any(self._sizes.unknown_in(x.node._expr) for x in kept if isinstance(x, SYMBOLIC)):
            self._recorder.refuse(
                f"forward keeps a number in '{change.slot}' that depends on a tensor's values",
                reads.location_of(change.slot),
                edit="keep the tensor instead",
            )
        self._sizes.domain.locate = partial(reads.location_of, change.slot)
        self._sizes.give_up_on(kept)
        self._sizes.domain.locate = self._recorder.locator.here
        if any(isinstance(x, SYMBOLIC) and not self._sizes.unknown_in(plain(x)) for x in kept):
            raise NarrowedError  # One that was fixed before is still no plain number.


def _fix_numbers_in(kept: Any, reads: Reads) -> None:
    """After a call, Python would find the example's value there."""
    for each, _ in objects_in(kept, reads.reached):
        if type(each) is Number:
            each._fix()


def _has_gradient(fake: Tensor) -> bool:
    return fake.is_leaf and fake.grad is not None


def _line_that_seeds(reads: Reads) -> Location:
    lines = map(reads.location_of, ("manual_seed", "seed", "set_rng_state", "set_seed"))
    return max(lines, key=lambda location: bool(location.file))


def _spoiled_caches(reads: Reads) -> list[Any]:
    older = reads.reached.keys() - set(map(id, reads.caches))
    return [
        cache
        for cache in reads.caches
        if any(isinstance(tensor, FakeTensor) for tensor in tensors_in(cache, older))
    ]
