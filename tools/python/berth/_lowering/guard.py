"""Checks before each call that eager would still do what was compiled.

What forward read is watched. If some of it has changed, the model is traced again, and the change
is accepted if the trace is the same. So a change costs time, and only one that matters is refused.
The same goes for sizes at which the model takes another branch.
"""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from .._capture.effects import Effects
from .._capture.frames import Location
from .._capture.holders import PLAIN, Change, Slot, autocast_dtype
from .._capture.numbers import Values
from .._capture.operands import dtype_for
from .._capture.sizes import Branch
from .._capture.watch import UNKNOWN
from .._errors import COMPILE_AGAIN, BerthError
from .._inputs import Signature
from .._sizes.ranges import Sizes
from .caches import Ingredient
from .choices import Choices
from .trace import Case, Trace, Tracing, UnknownTensorError

_MAX_CASES = 8
_OF_A_MODULE = {
    "training": "train/eval mode",
    "_modules": "submodules",
    "_parameters": "set of parameters",
    "_buffers": "set of buffers",
    "__class__": "class",
}


class Guard:
    def __init__(
        self,
        tracing: Tracing,
        trace: Trace,
        mode: Callable[[], AbstractContextManager[Any]] = nullcontext,
    ) -> None:
        """`mode` puts the model in the mode of the entry, if that is not the one that it is in."""
        self._tracing = replace(tracing, may_adopt=False)
        self._numbers = tracing.numbers
        self._domain = tracing.domain
        self._paths: list[tuple[list[Branch], Branch | None]] = [(trace.cases[0].branches, None)]
        """Those that have been traced, each with its branch that leads to other work, if any."""
        self._mode = mode
        self._cases = trace.cases
        self._ingredients = list(map(Ingredient, trace.ingredients))
        self.choices = Choices(trace.lowered)
        self._locate = trace.lowered.run.reads.location_of
        self._digest, self._values_digest, self._prints = (
            trace.digest,
            trace.values_digest,
            trace.prints,
        )
        self._holds_without_grad = not trace.may_differ_without_grad
        self._changed_before: set[Any] = set()
        self._retraces = 0
        self._stands_for_autocast: torch.dtype | None = None

    def allow_autocast(self, dtype: torch.dtype) -> None:
        """For an entry whose products are in `dtype` though it was not traced under autocast."""
        self._stands_for_autocast = None if autocast_dtype(self._tracing.device.type) else dtype

    def operands(self, values: Values) -> dict[str, Tensor]:
        """Checks the arguments that are numbers, and returns the inputs that follow from them."""
        numbers, tensors = self._numbers, {}
        try:
            numbers.require(values)
            for name, formula in numbers.operands.items():
                value = formula.compute(values)
                if type(value) is not type(formula.compute(numbers.examples)):
                    cause = f"{name} is of another type"
                    numbers.refuse(values, sorted(formula.names), cause, Location())
                tensors[name] = torch.tensor(value, dtype=dtype_for(value), device="cpu")
        except BerthError:
            raise
        except (ArithmeticError, RuntimeError, TypeError, ValueError) as error:
            raise BerthError(f"the model cannot compute with {values}: {error}") from error
        return tensors

    def sizes(self, inputs: Mapping[str, Tensor]) -> Sizes:
        """Checks the shapes of a call, and returns the sizes that vary."""
        sizes = self._domain.sizes_for({name: tensor.shape for name, tensor in inputs.items()})
        known = (each for each in self._paths if not self._first_missed(each[0], sizes))
        _, astray = next(known, None) or self._follow_path(sizes)
        if astray:
            shapes = ", ".join(f"{name}: {list(x.shape)}" for name, x in inputs.items())
            condition = self._domain.text_of(astray.condition)
            raise astray.location.error(
                f"the model computes something else unless {condition}, but the inputs are "
                f"{shapes}; add such an example to shapes="
            )
        return sizes

    def strays(self, repeat: Signature) -> bool:
        """Whether the values of another example of the same shapes choose something else."""
        if not self.choices:
            return False
        inputs = repeat.examples.tensors() | self.operands(repeat.numbers)
        return self.choices.refusal(inputs) is not None

    def check(self, sizes: Sizes) -> Effects:
        """Returns what the call is to do to Python's state."""
        with self._as_traced():
            for ingredient in self._ingredients:
                ingredient.check()
            case = self._find_case(sizes)
            if case is None:
                with self._mode():
                    case = self._find_case(sizes) or self._trace_again(sizes)
            if not self._holds_without_grad and not torch.is_grad_enabled():
                self._check_without_grad(sizes)
        return case.effects

    def _as_traced(self) -> AbstractContextManager[Any]:
        device_type = self._tracing.device.type
        if self._stands_for_autocast and autocast_dtype(device_type) == self._stands_for_autocast:
            return torch.autocast(device_type, enabled=False)
        return nullcontext()

    def _first_missed(self, branches: Sequence[Branch], sizes: Sizes) -> Branch | None:
        return next((x for x in branches if not self._domain.at(x.condition, sizes)), None)

    def _follow_path(self, sizes: Sizes) -> tuple[list[Branch], Branch | None]:
        self.check(self._domain.examples())  # So that only the sizes are to blame.
        missed, tracing = self._first_missed(self._paths[0][0], sizes), self._again(sizes)
        try:
            with self._as_traced(), self._mode():
                trace = tracing()
        except BerthError:
            return [], missed
        if self._is_alike(tracing, trace):
            self._cases, missed = [*trace.cases, *self._cases][:_MAX_CASES], None
        self._paths.append((trace.cases[0].branches, missed))
        return self._paths[-1]

    def _find_case(self, sizes: Sizes) -> Case | None:
        for position, case in enumerate(self._cases):
            applies = not self._first_missed(case.branches, sizes)
            if applies and next(_changes_since(case), None) is None:
                self._cases.insert(0, self._cases.pop(position))
                return case
        return None

    def _again(self, sizes: Sizes) -> Tracing:
        numbers, domain = self._numbers.again(), self._domain.copy()
        return replace(self._tracing, numbers=numbers, domain=domain, path_for=sizes)

    def _decides_alike(self, tracing: Tracing) -> bool:
        numbers, ranges = tracing.numbers.findings(), tracing.domain.ranges
        return (numbers, ranges) == (self._numbers.findings(), self._domain.ranges)

    def _is_alike(self, tracing: Tracing, trace: Trace) -> bool:
        is_as_quiet = trace.prints <= self._prints
        return trace.digest == self._digest and is_as_quiet and self._decides_alike(tracing)

    def _trace_again(self, sizes: Sizes) -> Case:
        changes = min((list(_changes_since(case)) for case in self._cases), key=len)
        numbers = [x.slot for x in changes if isinstance(x, Change) and type(x.new) in (int, float)]
        suspects = [slot for slot in numbers if slot.identity in self._changed_before]
        self._changed_before.update(slot.identity for slot in numbers)
        tracing = self._again(sizes)
        try:
            trace = tracing(suspects=suspects)
        except UnknownTensorError:
            raise self._refusal(changes) from None
        except BerthError as error:
            raise self._refusal(changes) from error
        if not self._is_alike(tracing, trace):
            raise self._refusal(changes)
        self._cases = [*trace.cases, *self._cases][:_MAX_CASES]
        self._holds_without_grad = not trace.may_differ_without_grad
        self._retraces += 1
        if self._retraces == _MAX_CASES and changes:
            warnings.warn(
                f"{_describe(changes[0])}. Forward may depend on that, so the model is traced "
                "again whenever it does, which is slow",
                stacklevel=5,
            )
        return trace.cases[0]

    def _check_without_grad(self, sizes: Sizes) -> None:
        with self._mode():
            tracing = self._again(sizes)
            trace = tracing(grad_enabled=False)
        if trace.values_digest != self._values_digest or not self._decides_alike(tracing):
            raise self._locate("is_grad_enabled").error(
                "under no_grad the model does something else than was compiled; call it with "
                "gradients enabled"
            )
        self._holds_without_grad = True

    def _refusal(self, changes: Sequence[Change | str]) -> BerthError:
        if not changes:
            return BerthError(f"what the model reads at these sizes changed {COMPILE_AGAIN}")
        first = changes[0]
        more = f", and so did {len(changes) - 1} more" if len(changes) > 1 else ""
        message = f"{_describe(first)} {COMPILE_AGAIN}"
        location = self._locate(first.slot if isinstance(first, Change) else first.split(".")[-1])
        if isinstance(first, Change) and type(first.new) in (int, float) and not location.library:
            message += ", or keep the value in a buffer"
        return location.error(message.replace(";", f"{more};", 1) if more else message)


def _changes_since(case: Case) -> Iterator[Change | str]:
    """A name stands for a tensor whose values have changed."""
    yield from case.watch.changes()
    yield from (entry.name for entry, values in case.peeks if not torch.equal(entry.get(), values))


def _describe(change: Change | str) -> str:
    if isinstance(change, str):
        return f"the values of '{change}', which Python reads, changed"
    slot: Slot | None = change.slot
    while slot is not None:
        holder, key = slot
        what = "hooks" if str(key).endswith("_hooks") else _OF_A_MODULE.get(str(key))
        if what and isinstance(getattr(holder, "owner", None), torch.nn.Module):
            return (
                f"the {what} of {f'module {str(holder)!r}' if str(holder) else 'the model'} changed"
            )
        slot = holder.reached_by if slot is change.slot and not hasattr(holder, "owner") else None
    old, new = change.old, change.new
    is_shown = old is not UNKNOWN and isinstance(old, PLAIN) and isinstance(new, PLAIN)
    return f"'{change.slot}' changed" + (f" from {old!r} to {new!r}"[:200] if is_shown else "")
