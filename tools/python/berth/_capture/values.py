"""Answers Python's questions about the values of tensors, and tapes a check of each answer.

A test whose other side only raises takes the side that goes on. Any other answer is the example's,
if integer inputs decide it. What `item` returns stays a symbol until something needs a number, so
that of `if labels.max().item() > 9` only the outcome binds.
"""

import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from typing import Any, NoReturn

import sympy
import torch
from sympy import Expr, Symbol
from torch import Tensor
from torch._ops import OpOverload
from torch.fx.experimental.sym_node import SymNode

from .._errors import COMPILE_AGAIN
from .._inputs import Examples
from .frames import Location
from .raising import outcome_that_goes_on
from .recorder import Recorder
from .replay import Outcome, Replay, events_behind, obstacle_in
from .sizes import SYMBOLIC, Asker, Environment, plain
from .tape import Check, Count, Handle, Result, Source, leaves, map_leaves

_aten = torch.ops.aten
_ITEMS = _aten.item.default, _aten._local_scalar_dense.default
_ARITHMETIC = _aten.add.Tensor, _aten.sub.Tensor, _aten.mul.Tensor, _aten.div.Tensor
_SIZED_BY_VALUES = {
    f"aten.{name}"
    for name in (
        *("repeat_interleave.Tensor", "bincount.default"),
        *("_unique2.default", "unique_dim.default", "unique_consecutive.default"),
    )
}
_OF_TWO = {
    "Add": _aten.add.Tensor,
    "Mul": _aten.mul.Tensor,
    "Max": _aten.maximum.default,
    "Min": _aten.minimum.default,
    "FloorDiv": _aten.floor_divide.default,
    "Mod": _aten.remainder.Tensor,
    "PythonMod": _aten.remainder.Tensor,
    "And": _aten.logical_and.default,
    "Or": _aten.logical_or.default,
    "Equality": _aten.eq.Tensor,
    "Unequality": _aten.ne.Tensor,
    "StrictLessThan": _aten.lt.Tensor,
    "LessThan": _aten.le.Tensor,
    "StrictGreaterThan": _aten.gt.Tensor,
    "GreaterThan": _aten.ge.Tensor,
}
CHECK_FAILS = "a check of the model's fails for these inputs"


class Values:
    """For one run."""

    def __init__(
        self, recorder: Recorder, sizes: Environment, examples: Examples, device: torch.device
    ) -> None:
        self._recorder, self._sizes, self._examples = recorder, sizes, examples
        self._device = device
        self._excluded_keys = torch._C._dispatch_tls_local_exclude_set()
        self._items: dict[Symbol, Tensor] = {}
        """Each tensor as it was when Python took its number."""
        self._unused: dict[Symbol, Location] = {}
        self._answers: dict[Any, Any] = {}

    def dispatch(self, op: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Runs and tapes an op that the model calls."""
        if op in _ITEMS:
            return self._item(args[0])
        if self._items:
            if op in _ARITHMETIC and self._is_operand(*args[:2]):
                number = self._run(_aten.to.dtype, self._tensor_for(plain(args[1])), args[0].dtype)
                args = args[0], number, *args[2:]
            args, kwargs = map_leaves(SYMBOLIC, self._settled, (args, kwargs))
        if kwargs.get("output_size") is None:
            if op is _aten.repeat_interleave.self_Tensor:
                return self._repeat_interleave(*args, **kwargs)
            if str(op) in _SIZED_BY_VALUES and not any(map(self._obstacle, leaves(Tensor, args))):
                real = map_leaves(Tensor, self.read, args)
                return map_leaves(Tensor, self._literal, self._in_eager(op, *real, **kwargs))
        return self._recorder.perform(op, args, kwargs)

    def read(self, tensor: Tensor) -> Tensor:
        """The example's values, which each call must then have."""
        for size in tensor.shape:
            int(size)  # Fixes it.
        values, cause = self._example_of(tensor)
        if cause:
            same = self._run(_aten.eq.Tensor, tensor, self._literal(values))
            self._tape(self._run(_aten.all.default, same), True, cause, is_choice=True)
        return values

    def check(self, condition: Tensor, message: str = "") -> None:
        self._tape(condition, True, f"{CHECK_FAILS}: {message}" if message else CHECK_FAILS)

    def finish(self) -> None:
        """A number that went elsewhere than into a tensor or a test would be lost on a step."""
        for symbol, location in self._unused.items():
            if obstacle := self._obstacle(self._items[symbol]):
                self._refuse(obstacle, location)

    # What the sizes ask

    def has_items(self, expr: Expr) -> bool:
        return not self._items.keys().isdisjoint(expr.free_symbols)

    def require(self, condition: Expr) -> None:
        """For `torch._check`."""
        self.check(self._tensor_for(condition))

    def fix_counts(self, expr: Expr) -> None:
        """At the example's, if it can decide them."""
        counts = sorted(self._sizes.unknown_in(expr), key=str)
        if not obstacle_in(events_behind(self._recorder.tape.events, counts)):
            for count in counts:
                self._fix(count)

    def decide(self, expr: Expr) -> Any:
        if expr not in self._answers:
            is_test = not isinstance(expr, Expr) and self._sizes.asker() is Asker.MODEL
            if is_test or (not isinstance(expr, Expr) and self.has_items(expr)):
                self._answers[expr] = sympy.sympify(self._branch(self._tensor_for(expr)))
            else:
                unknown = sorted(self._sizes.unknown_in(expr), key=str)
                rest = expr.xreplace({symbol: self._fix(symbol) for symbol in unknown})
                return self._sizes.evaluate_expr(rest) if rest.free_symbols else rest
        return self._answers[expr]

    def _branch(self, condition: Tensor) -> bool:
        outcome = outcome_that_goes_on(sys._getframe(1))
        if outcome is not None:
            self._tape(condition, outcome, CHECK_FAILS)
            return outcome
        values, cause = self._example_of(condition)
        outcome = bool(self._in_eager(bool, values))
        if cause:
            self._tape(condition, outcome, cause, is_choice=True)
        return outcome

    def _fix(self, symbol: Symbol) -> Expr:
        if symbol not in self._answers:
            self._unused.pop(symbol, None)
            if symbol in self._items:
                number = self._in_eager(Tensor.item, self.read(self._items[symbol]))
            else:
                number = self._fix_count(symbol)
            self._answers[symbol] = sympy.sympify(number + 0)  # A flag's symbol is an integer.
        return self._answers[symbol]

    def _fix_count(self, symbol: Symbol) -> int:
        """The op that would have computed it then checks it."""
        events = events_behind(self._recorder.tape.events, [symbol])
        outcome, cause = self._replay(events, [])
        count = outcome.sizes[symbol]
        result = next(
            x for x in leaves(Result, events[-1].results) if symbol in map(plain, x.shape)
        )
        axis = list(map(plain, result.shape)).index(symbol)
        location = self._recorder.locator.here()
        if cause:
            self._recorder.tape.events.append(Count(result.handle, axis, count, location, cause))
        self._sizes.assume(sympy.Eq(symbol, count))
        return count

    # Numbers that Python has taken from tensors

    def _item(self, tensor: Tensor) -> Any:
        with self._recorder.aside():
            number = _aten._local_scalar_dense.default(self._recorder.twin_of(tensor))
        for symbol in plain(number).free_symbols if isinstance(number, SYMBOLIC) else ():
            if symbol not in self._items:
                self._items[symbol] = self._run(_aten.clone.default, tensor)
                self._unused[symbol] = self._recorder.locator.here()
        return number

    def _is_operand(self, tensor: Any, number: Any) -> bool:
        """Whether the step can compute with the number, whatever it is."""
        if not isinstance(number, torch.SymInt | torch.SymFloat) or not isinstance(tensor, Tensor):
            return False
        return tensor.dtype in (torch.float32, torch.float64) and self.has_items(plain(number))

    def _settled(self, number: Any) -> Any:
        if not self.has_items(expr := plain(number)):
            return number
        if isinstance(number, torch.SymBool):
            return bool(number)
        rest = expr.xreplace({x: self._fix(x) for x in self._items if x in expr.free_symbols})
        if rest.free_symbols:
            return type(number)(SymNode(rest, self._sizes, number.node.pytype, None))
        return number.node.pytype(rest)

    def _tensor_for(self, expr: Any) -> Tensor:
        """Computes as Python would, in i64 or f64."""
        dtype = torch.int64 if getattr(expr, "is_integer", True) else torch.float64
        if expr in self._items:
            self._unused.pop(expr, None)
            return self._run(
                _aten.to.dtype, self._run(_aten.view.default, self._items[expr], []), dtype
            )
        if op := _OF_TWO.get(type(expr).__name__):
            return reduce(lambda x, y: self._run(op, x, y), map(self._tensor_for, expr.args))
        if isinstance(expr, sympy.Not):
            return self._run(_aten.logical_not.default, self._tensor_for(expr.args[0]))
        if type(expr).__name__ == "ToFloat":
            return self._run(_aten.to.dtype, self._tensor_for(expr.args[0]), dtype)
        kind = int if dtype == torch.int64 else float
        if isinstance(expr, Symbol):
            number: Any = torch.SymInt(SymNode(expr, self._sizes, int, None))
        else:
            fixed = expr.xreplace({x: self._fix(x) for x in self._sizes.unknown_in(expr)})
            number = kind(self._sizes.evaluate_expr(fixed) if fixed.free_symbols else fixed)
        return self._run(_aten.scalar_tensor.default, number, dtype=dtype, device=self._device)

    def _repeat_interleave(
        self, x: Tensor, repeats: Tensor, dim: int | None = None, output_size: None = None
    ) -> Any:
        """Only the repeats need be the example's."""
        perform = self._recorder.perform
        repeats = self.read(repeats)
        if repeats.numel() == 1:
            count = self._in_eager(int, repeats)
            return perform(_aten.repeat_interleave.self_int, (x, count, dim), {})
        indices = self._literal(self._in_eager(torch.repeat_interleave, repeats))
        x = perform(_aten.flatten.using_ints, (x,), {}) if dim is None else x
        if x.shape[dim or 0] != repeats.numel():
            raise RuntimeError(f"{repeats.numel()} repeats for {x.shape[dim or 0]} elements")
        return perform(_aten.index_select.default, (x, dim or 0, indices), {})

    # The example

    def _obstacle(self, tensor: Tensor) -> str | None:
        wanted = [self._recorder.handle_of(tensor)]
        return obstacle_in(events_behind(self._recorder.tape.events, wanted), wanted)

    def _example_of(self, tensor: Tensor) -> tuple[Tensor, str]:
        handle = self._recorder.handle_of(tensor)
        outcome, cause = self._replay(events_behind(self._recorder.tape.events, [handle]), [handle])
        return outcome.tensors[handle], cause

    def _replay(self, events: Sequence[Any], wanted: Sequence[Handle]) -> tuple[Outcome, str]:
        """Also says what it means if a call gives something else, unless none can."""
        if obstacle := obstacle_in(events, wanted):
            self._refuse(obstacle)
        sources = [each for each in events if isinstance(each, Source)]
        names = [each.input_name for each in sources if each.input_name]
        if self._device.type == "meta" or not all(map(self._examples.has, names)):
            self._recorder.refuse(
                "the example's values would decide what is computed here, but it has none; give "
                "one that is not on the meta device"
            )
        location = self._recorder.locator.here()
        state = [x.real for x in sources if x.real is not None and not x.is_literal]
        self._recorder.tape.deciding += [(tensor, location) for tensor in state]
        outcome = self._in_eager(
            Replay(events).run, lambda x: self._examples[x.input_name] if x.input_name else x.real
        )
        if not names:
            changed = f"a buffer that decides what is computed here changed {COMPILE_AGAIN}"
            return outcome, changed if state else ""
        return outcome, (
            f"the values of {' and '.join(map(repr, names))} decide what is computed here, and "
            "decide otherwise than in the example; add such an example to shapes="
        )

    def _refuse(self, obstacle: str, location: Location | None = None) -> NoReturn:
        self._recorder.refuse(
            f"control flow or a number depends on a tensor's values, which come from {obstacle}, "
            "so a plan made ahead of time cannot know them",
            location,
            edit="compute with the tensor, and choose with torch.where",
        )

    def _in_eager(self, function: Any, *args: Any, **kwargs: Any) -> Any:
        """A question may come from deep in a fake kernel. A new thread has none of that state."""
        with self._recorder.unwatched(), ThreadPoolExecutor(1) as thread:
            return thread.submit(function, *args, **kwargs).result()

    # The tape

    def _run(self, op: OpOverload, *args: Any, **kwargs: Any) -> Tensor:
        # The question may come from C++ that has turned modes off, as `torch.tensor` does.
        keys = torch._C._dispatch_tls_local_include_set(), self._excluded_keys
        with self._recorder.unwatched(), torch.no_grad(), torch._C._ForceDispatchKeyGuard(*keys):
            result: Tensor = self._recorder.perform(op, args, kwargs)
        return result

    def _literal(self, values: Tensor) -> Tensor:
        return self._run(_aten.lift_fresh.default, self._in_eager(_dense_copy, values))

    def _tape(self, tensor: Tensor, outcome: bool, cause: str, *, is_choice: bool = False) -> None:
        recorder = self._recorder
        location = recorder.locator.here()
        if location.library and not is_choice:  # One helper may make all of its checks.
            location = recorder.locator.here(in_forward=True)
        check = Check(recorder.handle_of(tensor), outcome, location, cause, is_choice)
        recorder.tape.events.append(check)


def _dense_copy(values: Tensor) -> Tensor:
    return values.clone(memory_format=torch.contiguous_format)
