"""SymPy's expressions, in the form that the IR has for sizes: sums, products and quotients."""

import operator
from collections.abc import Callable, Mapping
from functools import lru_cache, reduce
from typing import Any

import sympy
from sympy import Expr, Symbol

_SIGNS = {"Add": " + ", "Mul": " * "}
_OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "Pow": operator.pow,
    "Quotient": operator.floordiv,
}
_LARGEST_DENOMINATOR = 1 << 10


class Quotient(sympy.Function):  # type: ignore[misc]
    """Rounded down."""

    is_integer = True

    @classmethod
    def eval(cls, dividend: Expr, divisor: Expr) -> Expr | None:
        return dividend // divisor if dividend.is_Integer and divisor.is_Integer else None


def kind_of(expr: Expr) -> str:
    """PyTorch has functions of its own, which move between releases."""
    return type(expr).__name__


@lru_cache(maxsize=1 << 14)
def normal_form(expr: Expr) -> Expr:
    """An integer becomes a polynomial, as far as it can. All else keeps its order of operations."""
    kind = kind_of(expr)
    if kind in ("FloorToInt", "CeilToInt", "TruncToInt"):
        dividend, divisor = sympy.fraction(sympy.together(_as_fraction(expr.args[0])))
        rounds_one_way = kind != "TruncToInt" or dividend.is_nonnegative
        if divisor.is_Integer and rounds_one_way and is_polynomial(normal_form(dividend)):
            return _divide(normal_form(dividend + (divisor - 1) * (kind == "CeilToInt")), divisor)
    if not (expr.args and expr.is_integer):
        return expr
    parts = [normal_form(each) for each in expr.args]
    if kind in ("FloorDiv", "CleanDiv", "Quotient"):
        return _divide(*parts)
    if kind in ("Mod", "PythonMod"):
        return sympy.expand(parts[0] - parts[1] * _divide(*parts))
    if kind == "PowByNatural" and parts[1].is_Integer:
        return sympy.expand(parts[0] ** parts[1])
    return sympy.expand(expr.func(*parts))


def _as_fraction(expr: Expr) -> Expr:
    """Floats stay as they are unless their arithmetic is exact."""
    kind = kind_of(expr)
    if expr.is_Float and sympy.Rational(expr).q <= _LARGEST_DENOMINATOR:
        return sympy.Rational(expr)
    if kind in ("IntTrueDiv", "FloatTrueDiv"):
        return _as_fraction(expr.args[0]) / _as_fraction(expr.args[1])
    if kind in _SIGNS and not any("TrueDiv" in kind_of(x) for x in expr.atoms(sympy.Function)):
        return expr.func(*map(_as_fraction, expr.args))
    return expr.args[0] if kind == "ToFloat" else expr


def _divide(dividend: Expr, divisor: Expr) -> Expr:
    if not (divisor.is_Integer and divisor > 0 and is_polynomial(dividend)):
        top, bottom = sympy.fraction(sympy.together(sympy.cancel(dividend / divisor)))
        is_simpler = bottom.is_Integer and bottom > 0 and is_polynomial(top)
        return _divide(sympy.expand(top), bottom) if is_simpler else Quotient(dividend, divisor)
    terms = dividend.as_coefficients_dict()
    whole = sympy.Add(*(factor // divisor * term for term, factor in terms.items()))
    rest = sympy.expand(dividend - whole * divisor)
    return whole + Quotient(rest, divisor)


def is_polynomial(expr: Expr) -> bool:
    if kind_of(expr) in ("Pow", "Quotient"):
        operand, number = expr.args
        return bool(number.is_Integer and number > 0) and is_polynomial(operand)
    if kind_of(expr) in _SIGNS:
        return all(map(is_polynomial, expr.args))
    return bool(expr.is_Integer or (expr.is_Symbol and expr.is_integer))


def has_value(expr: Expr) -> bool:
    """Whether it is a polynomial, but for divisors that vary."""
    if kind_of(expr) in ("Add", "Mul", "Quotient"):
        return all(map(has_value, expr.args))
    return is_polynomial(expr)


def value_of(polynomial: Expr, values: Mapping[Symbol, Any]) -> Any:
    """Of anything that `has_value`. The values may be arrays."""
    if not polynomial.args:
        return values[polynomial] if polynomial.is_Symbol else int(polynomial)
    parts = (value_of(each, values) for each in polynomial.args)
    return reduce(_OPERATIONS[kind_of(polynomial)], parts)


def is_linear_in(polynomial: Expr, symbol: Symbol) -> bool:
    return not any(each.has(symbol) for each in polynomial.atoms(sympy.Pow, Quotient))


def text_of(polynomial: Expr, spell: Callable[[Symbol], str], over: str = "floordiv") -> str:
    def text(expr: Expr) -> str:
        kind = kind_of(expr)
        if kind == "Pow":
            return " * ".join([text(expr.args[0])] * int(expr.args[1]))
        if kind == "Quotient":
            dividend, divisor = expr.args
            inner = f"({text(dividend)})" if dividend.is_Add else text(dividend)
            return f"({inner} {over} {divisor})"
        if kind in _SIGNS:
            parts = expr.as_ordered_terms() if expr.is_Add else expr.args
            return _SIGNS[kind].join(map(text, parts))
        return spell(expr) if expr.is_Symbol else str(expr)

    return text(polynomial).replace("+ -", "- ").replace("- 1 * ", "- ")
