"""The sizes of the inputs that one entry serves.

At first each axis may be anything from 1 up to the example's. As the model is traced, what it needs
narrows that: an axis equals another, is a multiple of something, is at least so much, or is fixed.
The example always stays inside.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import combinations, product
from typing import Any, NoReturn

import numpy as np
import sympy
from sympy import Expr, Symbol

from .._capture.frames import Location
from .._inputs import TensorSpec
from .polynomials import (
    has_value,
    is_polynomial,
    kind_of,
    normal_form,
    value_of,
)
from .ranges import Axis, Range, Ranges, Sizes, excess_of, is_about_integers, is_choice, is_obstacle

_UNBOUNDED = 1 << 40


class NarrowedError(Exception):
    """What has been traced might come out otherwise now, and so it is traced again."""


class DataDependentError(Exception):
    """A decision would need a size that the step computes."""


class Domain(Ranges):
    def __init__(self, specs: Sequence[TensorSpec], *, dynamic: bool) -> None:
        super().__init__()
        self.symbols: dict[Axis, Symbol] = {}
        """Those that the axes began with."""
        self.left_out: list[dict[Axis, int]] = []
        """The largest inputs in which a size of 1 gives another rank, or takes another branch."""
        self.locate: Callable[[], Location] = Location
        self._causes: dict[Symbol, Location] = {}
        named: dict[str, Symbol] = {}
        for spec in specs if dynamic else ():
            stem = re.sub(r"[^\w.]|^(?=[\d.])", "_", spec.name, flags=re.ASCII)
            for number, size in enumerate(spec.shape):
                name = spec.axis_names[number] if spec.axis_names else f"{stem}.dim{number}"
                if name and size > 1:
                    axis = Axis(spec.name, number)
                    if not (spec.axis_names and name in named):
                        named[name] = self._add(Range(name, 1, size, axis))
                    self.symbols[axis] = named[name]

    def count(self, number: int) -> Symbol:
        """The symbol of a size that the step computes. `bound` says how large it can be."""
        symbol = Symbol(f"count{number}", integer=True, nonnegative=True)
        if symbol not in self.replacements:
            self.ranges.setdefault(symbol, Range(symbol.name, 0, _UNBOUNDED))
        return symbol

    def bound(self, count: Symbol, highest: int) -> None:
        self._change(count, highest=min(highest, self.ranges[count].highest))

    def is_sure_above_1(self, condition: Expr) -> bool:
        trial = self.copy()
        for symbol in self._symbols_in(condition):
            trial._change(symbol, lowest=max(self.ranges[symbol].lowest, 2))
        return trial.is_sure(condition)

    # Narrowing

    @contextmanager
    def staying(self) -> Iterator[None]:
        """For work that is void if the domain narrows meanwhile, even if it has failed."""
        before = dict(self.ranges)
        try:
            yield
        finally:
            if self.ranges != before:
                raise NarrowedError

    def decide(self, condition: Expr) -> bool:
        """As for the example, and from now on for all sizes."""
        if (truth := self.truth_of(condition)) is not None:
            return truth
        outcome = bool(self.at(condition, self.examples()))
        self.require(condition if outcome else ~condition)
        return outcome

    def require(self, condition: Expr) -> None:
        """It holds for the example."""
        if isinstance(condition, sympy.And):
            for part in condition.args:
                self.require(part)
        elif isinstance(condition, sympy.Or) and not self.is_sure(condition):
            self.require(next(x for x in condition.args if self.at(x, self.examples())))
        if not is_about_integers(condition) and not self.is_sure(condition):
            self.fix(condition)
        while not self.is_sure(condition) and (symbols := self._symbols_in(condition)):
            excess = self.simplify(excess_of(condition)) if condition.is_Relational else condition
            if not is_polynomial(excess):
                (self.polynomial if condition.is_Relational else self.fix)(excess)
                continue
            if isinstance(condition, sympy.Ne) and self.at(excess, self.examples()) < 0:
                excess = -excess
            if isinstance(condition, sympy.Ne):
                excess -= 1
            if isinstance(condition, sympy.Eq) and self.is_computed(excess):
                self._solve_for_count(excess)
                continue
            narrow = self._equate if isinstance(condition, sympy.Eq) else self._raise_lowest
            is_tight = self.at(excess, self.examples()) == 0
            if not ((is_tight and self._merge(excess)) or narrow(excess)):
                self._fix_symbol(symbols[-1])

    def keep_above_1(self, size: Expr) -> None:
        if not self.is_sure(size >= 2):
            self._leave_out({x: self.ranges[x].lowest for x in size.free_symbols})
            self.require(size >= 2)

    def leave_out_single_samples(self, conditions: Sequence[Expr]) -> None:
        """Where only they would take another branch. Any data set may end in such a batch."""
        for symbol, each in self.ranges.items():
            if each.axis and each.axis.number == 0 and each.stride * each.lowest + each.offset == 1:
                one, two = ({**self.examples(), symbol: each.lowest + n} for n in range(2))
                if any(self.at(x, two) and not self.at(x, one) for x in conditions):
                    self._leave_out(one)

    def _leave_out(self, least: Sizes) -> None:
        sizes = {**self.examples(), **least}
        self.left_out.append({axis: self.at(x, sizes) for axis, x in self.symbols.items()})

    def fix(self, expr: Expr) -> Any:
        """At the example's value, which it returns."""
        simple = self.simplify(expr)
        value = self.at(simple, self.examples())
        if has_value(simple) and any(
            self._thin_out(simple - value, symbol) for symbol in reversed(self._symbols_in(simple))
        ):
            return value
        for symbol in self._symbols_in(expr):
            self._fix_symbol(symbol)
        return value

    def polynomial(self, expr: Expr) -> Expr:
        """Narrows until `expr` is one, or a number."""
        while (simple := self.simplify(expr)).free_symbols and not is_polynomial(simple):
            obstacle = next(x for x in sympy.postorder_traversal(simple) if is_obstacle(x))
            if is_choice(obstacle):
                self.decide(sympy.Le(*obstacle.args[:2]))
            if self.simplify(expr) != simple:
                continue
            if kind_of(obstacle) != "Quotient":
                self.fix(obstacle)
            elif not self._merge(sympy.expand(obstacle.args[0] - obstacle.args[1])):
                self.fix(obstacle.args[1] if obstacle.args[1].free_symbols else obstacle)
        return simple

    def _symbols_in(self, expr: Expr) -> list[Symbol]:
        """Features come last, and are the likeliest to be fixed."""
        found = self.simplify(expr).free_symbols
        order = {x: each.axis.number if each.axis else -1 for x, each in self.ranges.items()}
        return sorted((x for x in order if x in found), key=order.__getitem__)

    def _merge(self, excess: Expr) -> bool:
        """Axes that are compared, and are equal in the example, are taken to be one."""
        terms = excess.as_coefficients_dict().items()

        def are_compared(x: Symbol, y: Symbol) -> bool:
            signs = ({factor > 0 for term, factor in terms if term.has(each)} for each in (x, y))
            are_opposed = any(first != second for first, second in product(*signs))
            return are_opposed and not any(term.has(x) and term.has(y) for term, _ in terms)

        axes = {x: each.axis for x, each in self.ranges.items() if each.axis}
        pairs = [
            (kept, gone)
            for kept, gone in combinations(axes, 2)
            if self.ranges[kept].highest == self.ranges[gone].highest and are_compared(kept, gone)
        ]
        if not pairs:
            return False
        kept, gone = min(pairs, key=lambda pair: axes[pair[0]].number != axes[pair[1]].number)
        self._replace(gone, kept)
        return True

    def _solve_for_count(self, excess: Expr) -> None:
        """The op that would compute the latest of them then checks it instead."""
        count = next(x for x in reversed(self._symbols_in(excess)) if self.is_computed(x))
        solution = self.simplify(count - sympy.cancel(excess / excess.coeff(count)))
        if solution.has(count) or not is_polynomial(solution):
            raise DataDependentError
        self._substitute(count, solution)

    def _equate(self, excess: Expr) -> bool:
        symbols = self._symbols_in(excess)
        for symbol in reversed(symbols):
            factor = excess.coeff(symbol)
            if factor in (1, -1) and not (rest := excess - factor * symbol).has(symbol):
                solution = sympy.expand(-rest / factor)
                if all(x > 0 for x in solution.as_coefficients_dict().values()):
                    self._replace(symbol, solution)
                    return True
        return any(self._thin_out(excess, symbol) for symbol in reversed(symbols))

    def _thin_out(self, excess: Expr, symbol: Symbol) -> bool:
        """Keeps one value of the symbol, or every so many, if that makes `excess` 0."""
        old = self.ranges[symbol]
        if old.axis is None:
            return False
        values = np.arange(old.lowest, old.highest + 1, dtype=float)
        with np.errstate(all="ignore"):
            roots = values[value_of(excess, {**self.examples(), symbol: values}) == 0]
        stride = int(roots[-1] - roots[-2]) if len(roots) > 1 else 0
        # Only those that follow each other evenly, up to the example's.
        uneven = np.flatnonzero(np.diff(roots) != stride)
        lowest, trial = int(roots[uneven[-1] + 1 if len(uneven) else 0]), self.copy()
        for domain in (trial, self):
            domain._keep_every(stride, symbol, lowest)
            if trial.extremes(excess) != (0, 0):
                return False
        return True

    def _keep_every(self, stride: int, symbol: Symbol, lowest: int) -> None:
        old = self.ranges[symbol]
        if stride == 0:
            self._fix_symbol(symbol)
        elif stride == 1:
            self._change(symbol, lowest=lowest)
        else:
            highest = (old.highest - lowest) // stride + 1
            offset = old.highest - stride * highest
            name = f"{old.name}_by_{stride}"
            moved = old.stride * stride, old.offset + old.stride * offset
            fewer = self._add(Range(name, 1, highest, old.axis, *moved))
            self._replace(symbol, stride * fewer + offset)

    def _raise_lowest(self, excess: Expr) -> bool:
        """Of one symbol, by as little as keeps `excess` from being negative."""

        def suffices(symbol: Symbol, lowest: int) -> bool:
            trial = self.copy()
            trial._change(symbol, lowest=lowest)
            return trial.extremes(excess)[0] >= 0

        for symbol in reversed(self._symbols_in(excess)):
            low, high = self.ranges[symbol].lowest, self.ranges[symbol].highest
            if suffices(symbol, high):
                while high - low > 1:
                    middle = (low + high) // 2
                    low, high = (low, middle) if suffices(symbol, middle) else (middle, high)
                self._change(symbol, lowest=high)
                return True
        return False

    def _add(self, new: Range) -> Symbol:
        number = len(self.ranges) + len(self.replacements)
        symbol = Symbol(f"size{number}", integer=True, positive=True)
        self.ranges[symbol] = new
        return symbol

    def _change(self, symbol: Symbol, **ends: Any) -> None:
        new = self.ranges[symbol] = replace(self.ranges[symbol], **ends)
        self._causes[symbol] = self.locate()
        self._forget()
        if new.lowest == new.highest and new.axis:
            self._fix_symbol(symbol)

    def _fix_symbol(self, symbol: Symbol) -> None:
        self._replace(symbol, sympy.Integer(self.ranges[symbol].highest))

    def _replace(self, symbol: Symbol, expr: Expr) -> None:
        if self.is_computed(symbol + expr):
            raise DataDependentError
        old = self.ranges[symbol]
        self._substitute(symbol, expr)
        self.require(sympy.And(expr >= old.lowest, expr <= old.highest))

    def _substitute(self, symbol: Symbol, expr: Expr) -> None:
        del self.ranges[symbol]
        self.replacements = {
            x: normal_form(y.xreplace({symbol: expr})) for x, y in self.replacements.items()
        } | {symbol: expr}
        self._causes[symbol] = self.locate()
        self._forget()

    # Calls

    def sizes_for(self, shapes: Mapping[str, Sequence[int]]) -> Sizes:
        """The shapes are those of a call's inputs, and no larger than the example's."""
        sizes = {}
        for symbol, each in self.ranges.items():
            if each.axis:
                size = shapes[each.axis.input][each.axis.number]
                least = each.stride * each.lowest + each.offset
                if size < least or (size - least) % each.stride:
                    more = f", {least + each.stride} and so on" if each.stride > 1 else " or more"
                    self._refuse(each.axis, size, f"{least}{more}", [symbol])
                sizes[symbol] = (size - each.offset) // each.stride
        for axis, symbol in self.symbols.items():
            expr = self.replacements.get(symbol, symbol)
            if (size := shapes[axis.input][axis.number]) != (wanted := value_of(expr, sizes)):
                why = f", which is {self.text_of(expr)}" if expr.free_symbols else ""
                self._refuse(axis, size, f"{wanted}{why}", [])
        return sizes

    def _refuse(self, axis: Axis, size: int, wanted: str, causes: Iterable[Symbol]) -> NoReturn:
        found = (self._causes[x] for x in (*causes, self.symbols[axis]) if x in self._causes)
        raise next(found, Location()).error(
            f"input '{axis.input}' has the size {size} along axis {axis.number}, but as it was "
            f"traced the model needs {wanted}; if it takes this too, add an example to shapes="
        )
