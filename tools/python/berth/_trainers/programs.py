"""The programs that serve one trainer. Only the one that ran last holds an arena."""

import sys
import warnings
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from .. import _api, _driver
from .._capture.stage import Staged
from .._errors import BerthError
from .._lowering import Imported
from .._memory import Memory, size_text
from .._outputs import Outputs
from .._shapes import Signatures
from .._state.model import ModelState
from .._state.updates import updates_for
from .._step.compiled import Compiled
from .._step.signals import deferring_signals
from .bounds import Bounds
from .script import Script, StrayError

_MOST_PROGRAMS = 8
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
        state = ModelState(Staged(script, dict(script.modules)))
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
    def __init__(self, program: _Program) -> None:
        instance = _api.load(program.library, program.device)
        super().__init__(instance, program.imported, program.memory)
        self.program = program

    def admit(self, inputs: Mapping[str, Any]) -> Callable[[Callable[[], None]], Any]:
        """Raises if the program does not serve the inputs, or the model as it is now."""
        program, trains = self.program, self.program.script.trains
        with torch.inference_mode(False), torch.enable_grad():
            call = self._select(program.stem, (), dict(inputs))
            entry, state = program.stem + call.suffix, self._state.current(allow_hooks=not trains)
            effects = self._entries[entry].guard.check(call.sizes)

        def run_plan() -> Any:
            if not trains:
                return self._run(entry, effects, call, state, {}, {})
            update = program.updates.prepare_step(state, self._instance.bindings)
            _, *results = self._run(entry, effects, call, state, update.tensors, {})
            for action in update.on_success:
                action()
            return results

        def perform(on_run: Callable[[], None]) -> Any:
            def run() -> Any:
                on_run()
                with torch.inference_mode(False), torch.no_grad(), deferring_signals():
                    return run_plan()

            recording = self._entries[entry].returned.recording  # type: ignore[attr-defined]
            own = {name: x for name, x in inputs.items() if name != "scale"}
            return program.script.perform(recording, own, call.sizes, run)

        return perform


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
        self._plans_in_a_row = 0

    def memory_of(self, key: Hashable) -> Memory | None:
        return next((program.memory for program in self._programs.get(key, ())), None)

    def unload(self) -> None:
        self._loaded = None

    def forget(self) -> None:
        self._programs, self._bounds, self._loaded = {}, {}, None

    def run(self, job: Job, inputs: Mapping[str, Any]) -> Any:
        reason = ""
        for program in self._programs.get(job.key, ()):
            try:
                perform = self._load(program).admit(inputs)
            except BerthError as error:
                reason = reason or str(error).partition(";")[0]
                continue
            with suppress(StrayError):
                results, self._plans_in_a_row = self._perform(perform), 0
                return results
            reason = reason or "the trainer's code computes something else than before"
        try:
            return self._perform(self.plan(job, inputs, reason))
        except StrayError as error:
            raise _astray(error) from None

    def prepare(self, job: Job, inputs: Mapping[str, Any]) -> None:
        if job.key not in self._programs:
            self.plan(job, inputs, "")

    def plan(self, job: Job, inputs: Mapping[str, Any], reason: str) -> Any:
        self.unload()
        self._note_plan(reason)
        if job.key not in self._bounds:
            self._bounds[job.key] = job.bounds()
        *larger, exact = self._bounds[job.key].examples_for(inputs)
        for example, is_guess in larger:
            with suppress(BerthError if is_guess else _UnfitError):
                return self._plan_for(job, example, inputs, reason)
        return self._plan_for(job, exact.inputs, inputs, reason)

    def _plan_for(
        self, job: Job, example: Mapping[str, Any], inputs: Mapping[str, Any], reason: str
    ) -> Any:
        name, largest = max(
            ((name, x) for name, x in example.items() if isinstance(x, Tensor)),
            key=lambda named: named[1].numel(),
        )
        again = f" again, since {reason}" if reason else ""
        self._say(f"compiling {job.title} for {name} of up to {list(largest.shape)}{again}")
        with torch.inference_mode(False), torch.enable_grad():
            program = _Program(job.script(), example, self._options, job.reserve())
        loaded = self._load(program)
        with _unfit():
            perform = loaded.admit(inputs)
        self._programs[job.key] = [program, *self._programs.get(job.key, ())][:_MOST_PROGRAMS]
        memory = program.memory
        self._say(
            f"{job.title} takes {size_text(memory.total_bytes)}: "
            f"{size_text(memory.persistent_bytes)} for weights, gradients and the optimizer, and "
            f"{size_text(memory.step_bytes)} for the rest"
        )
        return perform

    @staticmethod
    def _perform(perform: Callable[[Callable[[], None]], Any]) -> Any:
        """A `StrayError` comes out only while the plan has not run."""
        has_run: list[bool] = []
        try:
            return perform(lambda: has_run.append(True))
        except StrayError as error:
            if has_run:
                raise _astray(error) from None
            raise

    def _load(self, program: _Program) -> _Loaded:
        if not (self._loaded and self._loaded.program is program):
            self.unload()
            self._loaded = _Loaded(program)
        return self._loaded

    def _note_plan(self, reason: str) -> None:
        self._plans_in_a_row += bool(reason)
        if self._plans_in_a_row == 3:
            warnings.warn(
                f"each step is compiled again, since {reason}; keep a number that changes in a "
                "tensor, and change that in place",
                stacklevel=2,
            )

    def _say(self, text: str) -> None:
        if not self._is_quiet:
            print(f"berth: {text}", file=sys.stderr, flush=True)


def _astray(error: StrayError) -> BerthError:
    return error.location.error(
        "the trainer's code looks at a tensor's value, and then computes another loss or looks at "
        "other tensors than when it was traced; no weight has been updated from this batch. Use "
        "torch.where, keep numbers that change in tensors, and compute all tensors before the "
        "first look"
    )
