"""Symbols with ranges, and what follows from those for formulas of them."""

import math
from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import sympy
from sympy import Expr, Symbol

from .polynomials import (
    has_value,
    is_linear_in,
    is_polynomial,
    kind_of,
    normal_form,
    text_of,
    value_of,
)

Sizes = Mapping[Symbol, int]
"""Of one call."""

_MOST_POINTS = 1 << 22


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


class Ranges:
    def __init__(self) -> None:
        self.ranges: dict[Symbol, Range] = {}
        self.replacements: dict[Symbol, Expr] = {}
        """For the symbols that are gone."""
        self._forget()

    def copy(self) -> Self:
        other = copy(self)
        vars(other).update({k: copy(v) for k, v in vars(self).items()})
        return other

    def examples(self) -> Sizes:
        return {symbol: each.highest for symbol, each in self.ranges.items()}

    def is_computed(self, expr: Expr) -> bool:
        return any(self.ranges[symbol].axis is None for symbol in expr.free_symbols)

    def simplify(self, expr: Expr) -> Expr:
        if expr not in self._simplified:
            known = normal_form(expr.xreplace(self.replacements))
            self._simplified[expr] = normal_form(known.replace(is_obstacle, self._settle_if_sure))
        return self._simplified[expr]

    def extremes(self, expr: Expr) -> tuple[float, float]:
        """Found by trying all values, or the two ends of a symbol in which it is linear."""
        if expr not in self._extremes:
            self._extremes[expr] = self._try_all(self.simplify(expr))
        return self._extremes[expr]

    def is_sure(self, condition: Expr) -> bool:
        if isinstance(condition, sympy.And | sympy.Or):
            combine = all if isinstance(condition, sympy.And) else any
            return combine(map(self.is_sure, condition.args))
        if not (condition.is_Relational and is_about_integers(condition)):
            return condition.xreplace(self.replacements) is sympy.true
        lowest, highest = self.extremes(excess_of(condition))
        if isinstance(condition, sympy.Ne):
            return lowest > 0 or highest < 0
        return lowest >= 0 and (highest == 0 or not isinstance(condition, sympy.Eq))

    def truth_of(self, condition: Expr) -> bool | None:
        """None if it depends on the sizes."""
        if condition not in self._truths:
            sure = (x for x in (True, False) if self.is_sure(condition if x else ~condition))
            self._truths[condition] = next(sure, None)
        return self._truths[condition]

    def is_typical(self, condition: Expr) -> bool:
        """Whether it is for the example as it is for sizes just below."""
        below = {x: max(each.highest - 1, each.lowest) for x, each in self.ranges.items()}
        return bool(self.at(condition, below) == self.at(condition, self.examples()))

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

    def _try_all(self, expr: Expr) -> tuple[float, float]:
        tried = {x: self._worth_trying(expr, x) for x in expr.free_symbols}
        if not has_value(expr) or math.prod(map(len, tried.values())) > _MOST_POINTS:
            return -math.inf, math.inf
        with np.errstate(all="ignore"):
            values = value_of(expr, dict(zip(tried, np.ix_(*tried.values()), strict=True)))
        return (np.min(values), np.max(values)) if np.isfinite(values).all() else (-np.inf, np.inf)

    def _worth_trying(self, expr: Expr, symbol: Symbol) -> Any:
        lowest, highest = self.ranges[symbol].lowest, self.ranges[symbol].highest
        if is_linear_in(expr, symbol):
            return np.array([lowest, highest], float)
        return np.arange(lowest, min(highest, lowest + _MOST_POINTS) + 1, dtype=float)

    def _settle_if_sure(self, obstacle: Expr) -> Expr:
        if is_choice(obstacle):
            return self._choose_if_sure(obstacle)
        lowest, highest = self._try_all(obstacle)
        return sympy.Integer(lowest) if lowest == highest else obstacle

    def _choose_if_sure(self, choice: Expr) -> Expr:
        relation = sympy.Le if kind_of(choice) == "Min" else sympy.Ge
        sure = (x for x in choice.args if all(self.is_sure(relation(x, y)) for y in choice.args))
        return next(sure, choice)

    def _forget(self) -> None:
        self._extremes: dict[Expr, tuple[float, float]] = {}
        self._simplified: dict[Expr, Expr] = {}
        self._truths: dict[Expr, bool | None] = {}


def is_about_integers(condition: Expr) -> bool:
    return all(x.lhs.is_integer and x.rhs.is_integer for x in condition.atoms(sympy.Rel))


def excess_of(relation: Expr) -> Expr:
    """An equation makes it 0, and an inequality of integers keeps it from being negative."""
    difference = relation.lhs - relation.rhs
    difference = -difference if relation.rel_op in ("<", "<=") else difference
    return difference - 1 if relation.rel_op in ("<", ">") else difference


def is_choice(expr: Expr) -> bool:
    return kind_of(expr) in ("Min", "Max")


def is_obstacle(expr: Expr) -> bool:
    return bool(expr.free_symbols) and not is_polynomial(expr)
