"""The programs that serve one trainer. Only the one that ran last holds an arena."""

import sys
import warnings
import weakref
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .. import _api, _driver
from .._capture.stage import Staged
from .._errors import BerthError
from .._lowering import Imported
from .._memory import Memory, size_text
from .._outputs import Outputs
from .._runtime.scratch import Scratch
from .._shapes import Signatures
from .._state.model import ModelState
from .._state.updates import Update, updates_for
from .._step.compiled import Compiled, Selection
from .._step.signals import deferring_signals
from .bounds import Bounds
from .script import SCALE, Precedent, Script

_MOST_PROGRAMS = 8
_SUSPICIOUS_STEPS = 4
_RESERVE = "optimizer.state"


class _UnfitError(BerthError):
    """The model does not take an example, or not as a bound on the batch at hand."""


@contextmanager
def _unfit() -> Iterator[None]:
    try:
        yield
    except BerthError as error:
        raise _UnfitError(str(error)) from error.__cause__


class _Results(Outputs):
    def __init__(self, script: Script) -> None:
        self._script = script
        self.names = ["loss"] if script.trains else []

    def flatten(self, output: Any) -> list[Tensor]:
        self.recording = self._script.recording
        return super().flatten(output)


class _Program:
    def __init__(
        self, script: Script, example: Mapping[str, Any], options: _driver.Options, reserve: int
    ) -> None:
        self.script = script
        self.stem = "train" if script.trains else "predict"
        state = ModelState(Staged(script, dict(script.modules)), roams=bool(options.offload))
        signatures = Signatures(example, dynamic=True)
        self.device = _api.device_to_run_on(state, signatures, None)
        self.imported = Imported(state, signatures)
        with _unfit():
            self.imported.add(self.stem, self.stem, lambda: _Results(script))
        self.updates = updates_for(state, None)
        groups = self.updates.groups if script.trains else {}
        ir = self.imported.ir(groups, reserved={_RESERVE: reserve} if reserve else {})
        arch = options.arch or _api.arch_of(self.device)
        self.library, self.memory = _driver.build(
            ir, replace(options, target=self.device.type, arch=arch)
        )
        self.imported.accept(self.memory, groups)


class _Loaded(Compiled):
    def __init__(self, program: _Program, scratch: Scratch | None) -> None:
        instance = _api.load(program.library, program.device, scratch)
        if scratch:
            instance.settle(program.imported.state.current(allow_hooks=True))
        super().__init__(instance, program.imported, program.memory)
        self.program = program


class _Call:
    """A program's run on one batch. It has not begun, and can be taken back."""

    def __init__(self, loaded: _Loaded, inputs: Mapping[str, Any]) -> None:
        """Raises if the program does not serve the inputs, or the model as it is now."""
        program = self.program = loaded.program
        with torch.inference_mode(False), torch.enable_grad():
            self._selection = loaded._select(program.stem, (), dict(inputs))
            self._entry = program.stem + self._selection.suffix
            self._traced = program.imported.entries[self._entry]
            self._state = program.imported.state.current(allow_hooks=not program.script.trains)
            self._effects = self._traced.guard.check(self._selection.sizes)
        assert isinstance(self._traced.returned, _Results)
        self.recording, self.sizes = self._traced.returned.recording, self._selection.sizes
        self._loaded = weakref.proxy(loaded)
        self._before: tuple[dict[str, Tensor], Tensor, list[Tensor]] | None = None

    def run(self) -> Sequence[Tensor]:
        buffers = {name: self._state[name].clone() for name in self._traced.written}
        fresh = [x for x in self._state.values() if x.requires_grad and x.grad is None]
        before = buffers, self._generator().get_state(), fresh
        results = self._run(self._selection)
        self._before = before
        return results

    def take_back(self) -> None:
        """The same run, with the same random numbers, subtracts the gradients that it added."""
        if self._before is None:
            return
        if self.program.script.trains:
            self._restore()
            inputs = self._selection.inputs
            self._run(self._selection._replace(inputs=inputs | {SCALE: -inputs[SCALE]}))
            for parameter in self._before[2]:
                parameter.grad = None
        self._restore()

    def _restore(self) -> None:
        assert self._before is not None
        buffers, random_state, _ = self._before
        for name, values in buffers.items():
            self._state[name].copy_(values)
        self._generator().set_state(random_state)

    def _generator(self) -> torch.Generator:
        device = self.program.device
        is_cpu = device.type == "cpu"
        return torch.default_generator if is_cpu else torch.cuda.default_generators[device.index]

    def _run(self, selection: Selection) -> Sequence[Tensor]:
        loaded, trains, update = self._loaded, self.program.script.trains, Update()
        with torch.inference_mode(False), torch.no_grad(), deferring_signals():
            if trains:
                update = self.program.updates.prepare_step(self._state, loaded._instance)
            results: Sequence[Tensor] = loaded._run(
                self._entry, self._effects, selection, self._state, update.tensors, {}
            )
            for action in update.on_success:
                action()
        return results[1:] if trains else results


@dataclass
class Job:
    """One kind of call that a trainer makes."""

    key: Hashable
    title: str
    script: Callable[[], Script]
    bounds: Callable[[], Bounds]
    reserve: Callable[[], int]
    """The bytes that the optimizer takes meanwhile."""


class Programs:
    def __init__(self, options: _driver.Options, *, is_quiet: bool) -> None:
        self._options, self._is_quiet = options, is_quiet
        self._programs: dict[Hashable, list[_Program]] = {}
        self._bounds: dict[Hashable, Bounds] = {}
        self._loaded: _Loaded | None = None
        self._scratch: Scratch | None = None
        """The programs share it, as they do the weights."""
        self._plans = self._steps_that_planned = 0

    def memory_of(self, key: Hashable) -> Memory | None:
        return next((program.memory for program in self._programs.get(key, ())), None)

    def unload(self) -> None:
        self._loaded = None

    def forget(self) -> None:
        self._programs, self._bounds, self._loaded = {}, {}, None

    def run(self, job: Job, inputs: Mapping[str, Any]) -> Any:
        plans = self._plans
        call = self._call_for(job, inputs)

        def replan(precedent: Precedent) -> _Call:
            nonlocal call
            call.take_back()
            self._programs[job.key].remove(call.program)
            reason = "the trainer's code computes something else than before"
            call = self._plan(job, inputs, reason, precedent)
            return call

        own = {name: x for name, x in inputs.items() if name != SCALE}
        try:
            results = call.program.script.perform(call, replan, own)
        except BerthError:
            if self._loaded and self._loaded.program is call.program:
                call.take_back()
            raise
        self._steps_that_planned = self._steps_that_planned + 1 if self._plans > plans else 0
        if self._steps_that_planned == _SUSPICIOUS_STEPS:
            warnings.warn(
                "each step is compiled again; keep a number that changes in a tensor, change that "
                "in place, and use torch.where for a loss that depends on values",
                stacklevel=2,
            )
        return results

    def prepare(self, job: Job, inputs: Mapping[str, Any]) -> None:
        self._call_for(job, inputs)

    def _call_for(self, job: Job, inputs: Mapping[str, Any]) -> _Call:
        reasons = []
        for program in self._programs.get(job.key, ()):
            loaded = self._load(program)
            try:
                return _Call(loaded, inputs)
            except BerthError as error:
                reasons.append(str(error).partition(";")[0])
            del loaded
        return self._plan(job, inputs, next(iter(reasons), ""), Precedent())

    def _plan(
        self, job: Job, inputs: Mapping[str, Any], reason: str, precedent: Precedent
    ) -> _Call:
        self._plans += 1
        if job.key not in self._bounds:
            self._bounds[job.key] = job.bounds()
        *larger, exact = self._bounds[job.key].examples_for(inputs)
        plan_for = partial(self._plan_for, job, inputs, reason, precedent)
        for example, is_guess in larger:
            with suppress(BerthError if is_guess else _UnfitError):
                return plan_for(example)
        return plan_for(exact.inputs)

    def _plan_for(
        self,
        job: Job,
        inputs: Mapping[str, Any],
        reason: str,
        precedent: Precedent,
        example: Mapping[str, Any],
    ) -> _Call:
        self.unload()
        tensors = {name: x for name, x in example.items() if isinstance(x, Tensor)}
        name = max(tensors, key=lambda name: tensors[name].numel())
        again = f" again, since {reason}" if reason else ""
        self._say(f"compiling {job.title} for {name} of up to {list(tensors[name].shape)}{again}")
        script = replace(job.script(), precedent=precedent)
        with torch.inference_mode(False), torch.enable_grad():
            program = _Program(script, example, self._options, job.reserve())
        loaded = self._load(program)
        with _unfit():
            call = _Call(loaded, inputs)
        self._programs[job.key] = [program, *self._programs.get(job.key, ())][:_MOST_PROGRAMS]
        memory = program.memory
        self._say(
            f"{job.title} takes {size_text(memory.total_bytes)}: "
            f"{size_text(memory.persistent_bytes)} for weights, gradients and the optimizer, and "
            f"{size_text(memory.step_bytes)} for the rest"
            + (f"; {size_text(away)} more is offloaded" if (away := memory.offloaded_bytes) else "")
        )
        return call

    def _load(self, program: _Program) -> _Loaded:
        if not (self._loaded and self._loaded.program is program):
            self.unload()
            if self._options.offload and not self._scratch:
                self._scratch = Scratch(self._options.offload, program.device)
            self._loaded = _Loaded(program, self._scratch)
        return self._loaded

    def _say(self, text: str) -> None:
        if not self._is_quiet:
            print(f"berth: {text}", file=sys.stderr, flush=True)
