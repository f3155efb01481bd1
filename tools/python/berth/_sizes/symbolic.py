"""A size that varies, as lowerings compute with it."""

import operator
from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any

import sympy
from sympy import Expr

from .domain import Domain
from .polynomials import Quotient, text_of
from .ranges import Sizes


class Symbolic:
    """`==` says that two are equal in every call, and `!=` only that they may differ.

    Whatever needs more narrows the domain: an order holds for all sizes once it has been asked for,
    and so does a value. So a lowering that forgets about these is still right.
    """

    __slots__ = ("domain", "expr")

    def __init__(self, expr: Expr, domain: Domain) -> None:
        self.expr, self.domain = expr, domain

    def _combine(self, function: Callable[[Any, Any], Expr], x: Any, y: Any) -> Any:
        if not all(isinstance(each, int | float | Symbolic) for each in (x, y)):
            return NotImplemented
        return size_from(function(expr_of(x), expr_of(y)), self.domain)

    def __add__(self, other: "Size") -> "Size":
        return self._combine(operator.add, self, other)  # type: ignore[no-any-return]

    def __mul__(self, other: "Size") -> "Size":
        return self._combine(operator.mul, self, other)  # type: ignore[no-any-return]

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> "Size":
        return self * -1

    def __sub__(self, other: "Size") -> "Size":
        return self + -other

    def __rsub__(self, other: "Size") -> "Size":
        return -self + other

    def __floordiv__(self, other: "Size") -> "Size":
        return self._combine(Quotient, self, other)  # type: ignore[no-any-return]

    def __rfloordiv__(self, other: "Size") -> "Size":
        return self._combine(Quotient, other, self)  # type: ignore[no-any-return]

    def __mod__(self, other: "Size") -> "Size":
        return self - self // other * other

    def __rmod__(self, other: "Size") -> "Size":
        return other - other // self * self

    def __truediv__(self, other: float) -> float:
        return float(self) / other

    def __rtruediv__(self, other: float) -> float:
        return other / float(self)

    def __lt__(self, other: "Size") -> bool:
        return self.domain.decide(self.expr < expr_of(other))

    def __le__(self, other: "Size") -> bool:
        return self.domain.decide(self.expr <= expr_of(other))

    def __gt__(self, other: "Size") -> bool:
        return not self <= other

    def __ge__(self, other: "Size") -> bool:
        return not self < other

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Symbolic) and self.expr == other.expr

    def __hash__(self) -> int:
        return hash(self.expr)

    def __index__(self) -> int:
        return int(self.domain.fix(self.expr))

    def __float__(self) -> float:
        return float(self.domain.fix(self.expr))

    def __repr__(self) -> str:
        """As the IR has it, but for the names, which `ir.print_module` puts in."""
        return text_of(self.domain.polynomial(self.expr), "§{}§".format)


Size = int | Symbolic


def size_from(expr: Expr, domain: Domain) -> Any:
    """A plain number if it does not vary."""
    simple = domain.simplify(expr)
    if simple.free_symbols:
        return Symbolic(simple, domain)
    return int(simple) if simple.is_Integer else float(simple)


def expr_of(number: Size | float) -> Expr:
    return number.expr if isinstance(number, Symbolic) else sympy.sympify(number)


def prod(sizes: Iterable[Size]) -> Size:
    return reduce(operator.mul, sizes, 1)


def at(size: Size, sizes: Sizes) -> int:
    return int(size.domain.at(size.expr, sizes)) if isinstance(size, Symbolic) else size


def is_computed(size: Size) -> bool:
    return isinstance(size, Symbolic) and size.domain.is_computed(size.expr)


def highest(size: Size) -> int:
    return int(size.domain.extremes(size.expr)[1]) if isinstance(size, Symbolic) else size


def is_surely_at_most(x: Size, y: Size) -> bool:
    gap = y - x
    return (gap.domain.extremes(gap.expr)[0] if isinstance(gap, Symbolic) else gap) >= 0


def least(x: Size, y: Size) -> Size:
    """Unlike `min`, it narrows nothing for two that only meet."""
    return y if is_surely_at_most(y, x) else min(x, y)


def most(x: Size, y: Size) -> Size:
    return y if is_surely_at_most(x, y) else max(x, y)


def equate(x: Size, y: Size) -> bool:
    """Whether they can be equal in the example. Then they must be in every call."""
    gap = 0 if x == y else x - y
    if not isinstance(gap, Symbolic):
        return gap == 0
    if not is_computed(gap) and at(gap, gap.domain.examples()) != 0:
        return False
    gap.domain.require(sympy.Eq(gap.expr, 0))
    return True
