"""The sizes of the inputs that one entry serves.

At first each axis may be anything from 1 up to the example's. As the model is traced, what it needs
narrows that: an axis equals another, is a multiple of something, is at least so much, or is fixed.
The example always stays inside.
"""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, replace
from itertools import combinations, product
from typing import Any, NamedTuple, NoReturn, Self

import numpy as np
import sympy
from sympy import Expr, Symbol

from .._capture.frames import Location
from .._inputs import TensorSpec
from .polynomials import is_linear_in, is_polynomial, kind_of, normal_form, text_of, value_of

Sizes = Mapping[Symbol, int]
"""Of one call."""

_MOST_POINTS = 1 << 22
_UNBOUNDED = 1 << 40


class NarrowedError(Exception):
    """What has been traced has symbols that are gone, and so it is traced again."""


class DataDependentError(Exception):
    """A decision would need a size that the step computes."""


class Axis(NamedTuple):
    input: str
    number: int


@dataclass(frozen=True)
class Range:
    name: str
    lowest: int
    highest: int
    axis: Axis | None = None
    """Has the size `stride * symbol + offset`. A size that the step computes has none."""
    stride: int = 1
    offset: int = 0


class Domain:
    def __init__(self, specs: Sequence[TensorSpec], *, dynamic: bool) -> None:
        self.ranges: dict[Symbol, Range] = {}
        self.symbols: dict[Axis, Symbol] = {}
        """Those that the axes began with."""
        self.replacements: dict[Symbol, Expr] = {}
        self.squeezed: list[dict[Axis, int]] = []
        """The largest inputs that are left out since some tensor would have another rank."""
        self.locate: Callable[[], Location] = Location
        self._causes: dict[Symbol, Location] = {}
        self._extremes: dict[Expr, tuple[float, float]] = {}
        self._simplified: dict[Expr, Expr] = {}
        for spec in specs if dynamic else ():
            for number, size in enumerate(spec.shape):
                if size > 1:
                    axis = Axis(spec.name, number)
                    name = re.sub(r"[^\w.]|^(?=[\d.])", "_", spec.name, flags=re.ASCII)
                    self.symbols[axis] = self._add(Range(f"{name}.dim{number}", 1, size, axis))

    def copy(self) -> Self:
        other = copy(self)
        vars(other).update({k: copy(v) for k, v in vars(self).items()})
        return other

    def examples(self) -> Sizes:
        return {symbol: each.highest for symbol, each in self.ranges.items()}

    def count(self, number: int) -> Symbol:
        """The symbol of a size that the step computes. `bound` says how large it can be."""
        symbol = Symbol(f"count{number}", integer=True, nonnegative=True)
        if symbol not in self.replacements:
            self.ranges.setdefault(symbol, Range(symbol.name, 0, _UNBOUNDED))
        return symbol

    def bound(self, count: Symbol, highest: int) -> None:
        self._change(count, highest=min(highest, self.ranges[count].highest))

    def is_computed(self, expr: Expr) -> bool:
        return any(self.ranges[symbol].axis is None for symbol in expr.free_symbols)

    # What is known

    def simplify(self, expr: Expr) -> Expr:
        if expr not in self._simplified:
            known = expr.xreplace(self.replacements).replace(_is_choice, self._choose_if_sure)
            self._simplified[expr] = normal_form(known)
        return self._simplified[expr]

    def extremes(self, expr: Expr) -> tuple[float, float]:
        """Found by trying all values, or the two ends of a symbol in which it is linear."""
        if expr not in self._extremes:
            simple = self.simplify(expr)
            tried = {x: self._worth_trying(simple, x) for x in simple.free_symbols}
            self._extremes[expr] = -math.inf, math.inf
            if is_polynomial(simple) and math.prod(map(len, tried.values())) <= _MOST_POINTS:
                values = value_of(simple, dict(zip(tried, np.ix_(*tried.values()), strict=True)))
                self._extremes[expr] = np.min(values), np.max(values)
        return self._extremes[expr]

    def is_sure(self, condition: Expr) -> bool:
        if isinstance(condition, sympy.And | sympy.Or):
            combine = all if isinstance(condition, sympy.And) else any
            return combine(map(self.is_sure, condition.args))
        if not (condition.is_Relational and is_about_integers(condition)):
            return condition.xreplace(self.replacements) is sympy.true
        lowest, highest = self.extremes(_excess(condition))
        if isinstance(condition, sympy.Ne):
            return lowest > 0 or highest < 0
        return lowest >= 0 and (highest == 0 or not isinstance(condition, sympy.Eq))

    def is_typical(self, condition: Expr) -> bool:
        """Whether it is for the example as it is for sizes just below."""
        below = {x: max(each.highest - 1, each.lowest) for x, each in self.ranges.items()}
        return bool(self.at(condition, below) == self.at(condition, self.examples()))

    def is_sure_above_1(self, condition: Expr) -> bool:
        trial = self.copy()
        for symbol in self._symbols_in(condition):
            trial._change(symbol, lowest=max(self.ranges[symbol].lowest, 2))
        return trial.is_sure(condition)

    def at(self, expr: Expr, sizes: Sizes) -> Any:
        """A number, or a truth."""
        if is_polynomial(simple := self.simplify(expr)):
            return value_of(simple, sizes)
        return simple.xreplace({x: sympy.Integer(sizes[x]) for x in simple.free_symbols})

    def text_of(self, expr: Expr) -> str:
        """For a reader."""
        if expr.is_Relational:
            left, right = (self.text_of(self.simplify(side)) for side in expr.args)
            return f"{left} {expr.rel_op} {right}"
        names = {x: Symbol(self.ranges[x].name, integer=True) for x in expr.free_symbols}
        named = expr.xreplace(names)
        return text_of(named, str, "//") if is_polynomial(named) else str(named)

    def _worth_trying(self, expr: Expr, symbol: Symbol) -> Any:
        lowest, highest = self.ranges[symbol].lowest, self.ranges[symbol].highest
        if is_linear_in(expr, symbol):
            return np.array([lowest, highest], float)
        return np.arange(lowest, min(highest, lowest + _MOST_POINTS) + 1, dtype=float)

    def _choose_if_sure(self, choice: Expr) -> Expr:
        relation = sympy.Le if kind_of(choice) == "Min" else sympy.Ge
        sure = (x for x in choice.args if all(self.is_sure(relation(x, y)) for y in choice.args))
        return next(sure, choice)

    # Narrowing

    @contextmanager
    def staying(self) -> Iterator[None]:
        """For work that is void if a symbol goes meanwhile, even if it has failed."""
        before = len(self.replacements)
        try:
            yield
        finally:
            if len(self.replacements) != before:
                raise NarrowedError

    def decide(self, condition: Expr) -> bool:
        """As for the example, and from now on for all sizes."""
        for outcome, claim in ((True, condition), (False, ~condition)):
            if self.is_sure(claim):
                return outcome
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
            excess = self.simplify(_excess(condition)) if condition.is_Relational else condition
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
                self.fix(symbols[-1])

    def keep_above_1(self, size: Expr) -> None:
        if not self.is_sure(size >= 2):
            least = {**self.examples(), **{x: self.ranges[x].lowest for x in size.free_symbols}}
            self.squeezed.append({axis: self.at(x, least) for axis, x in self.symbols.items()})
            self.require(size >= 2)

    def fix(self, expr: Expr) -> Any:
        """Returns its value."""
        for symbol in self._symbols_in(expr):
            self._replace(symbol, sympy.Integer(self.ranges[symbol].highest))
        return self.at(expr, {})

    def polynomial(self, expr: Expr) -> Expr:
        """Narrows until `expr` is one, or a number."""
        while (simple := self.simplify(expr)).free_symbols and not is_polynomial(simple):
            obstacle = next(x for x in sympy.postorder_traversal(simple) if _is_obstacle(x))
            if _is_choice(obstacle):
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
        roots = values[value_of(excess, {**self.examples(), symbol: values}) == 0]
        stride = int(roots[-1] - roots[-2]) if len(roots) > 1 else 0
        trial = self.copy()
        for domain in (trial, self):
            domain._keep_every(stride, symbol, int(roots[0]))
            if trial.extremes(excess) != (0, 0):
                return False
        return True

    def _keep_every(self, stride: int, symbol: Symbol, lowest: int) -> None:
        old = self.ranges[symbol]
        if stride == 0:
            self.fix(symbol)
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
        self._extremes, self._simplified = {}, {}
        if new.lowest == new.highest and new.axis:
            self.fix(symbol)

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
        self._extremes, self._simplified = {}, {}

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


def is_about_integers(condition: Expr) -> bool:
    return all(x.lhs.is_integer and x.rhs.is_integer for x in condition.atoms(sympy.Rel))


def _excess(relation: Expr) -> Expr:
    """An equation makes it 0, and an inequality of integers keeps it from being negative."""
    difference = relation.lhs - relation.rhs
    difference = -difference if relation.rel_op in ("<", "<=") else difference
    return difference - 1 if relation.rel_op in ("<", ">") else difference


def _is_choice(expr: Expr) -> bool:
    return kind_of(expr) in ("Min", "Max")


def _is_obstacle(expr: Expr) -> bool:
    return bool(expr.free_symbols) and not is_polynomial(expr)
