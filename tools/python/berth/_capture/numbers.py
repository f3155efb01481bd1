"""Stand-ins for the arguments that are numbers. They show what forward does with each.

Python's arithmetic on one gives another, which knows its formula. A comparison becomes a condition
on later calls. As an operand of tensors, a formula becomes an input of the step. Any other use
fixes the argument at its example.
"""

import dis
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache, partialmethod
from itertools import pairwise
from types import CodeType, FrameType
from typing import Any, NamedTuple, NoReturn

from .frames import Location
from .tape import leaves

Values = Mapping[str, Any]
"""Of the arguments, by their names."""

_LONGEST_FORMULA = 200


class Formula(NamedTuple):
    text: str
    names: frozenset[str]
    compute: Callable[[Values], Any]


class Condition(NamedTuple):
    formula: Formula
    outcome: bool
    location: Location


@dataclass
class Numbers:
    """What one trace has found out about them."""

    examples: Values
    fixed: dict[str, Location]
    """Those that cannot change, with the line that needs each. They get no stand-in."""
    as_inputs: bool = False
    """Otherwise an operand is its value, so that the trace shows if forward notices a stand-in."""
    conditions: dict[str, Condition] = field(default_factory=dict)
    operands: dict[str, Formula] = field(default_factory=dict)
    locate: Callable[[], Location] = Location

    def stand_ins(self) -> dict[str, "Number"]:
        free = [name for name in self.examples if name not in self.fixed]
        return {x: Number(self, Formula(x, frozenset([x]), operator.itemgetter(x))) for x in free}

    def again(self) -> "Numbers":
        return Numbers(self.examples, dict(self.fixed), self.as_inputs)

    def findings(self) -> object:
        return set(self.fixed), {text: each.outcome for text, each in self.conditions.items()}

    def require(self, values: Values) -> None:
        """That forward would take the same path for these as for the examples."""
        for name, location in self.fixed.items():
            if repr(values[name]) != repr(self.examples[name]):
                self.refuse(values, [name], "its value decides what the model computes", location)
        for formula, outcome, location in self.conditions.values():
            if bool(formula.compute(values)) != outcome:
                cause = f"the model takes another path unless {formula.text} is {outcome}"
                self.refuse(values, sorted(formula.names), cause, location)

    def refuse(self, values: Values, names: list[str], cause: str, location: Location) -> NoReturn:
        name = next(x for x in names if repr(values[x]) != repr(self.examples[x]))
        raise location.error(
            f"input '{name}' is {values[name]!r}, but the step was compiled for "
            f"{self.examples[name]!r}, and {cause}; add such an example to shapes="
        )


class Number:
    """It is no `int` or `float`, whose value an extension could take unnoticed."""

    __array_ufunc__ = None

    def __init__(self, numbers: Numbers, formula: Formula) -> None:
        self._numbers, self._formula = numbers, formula
        self._value = formula.compute(numbers.examples)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._value)

    @classmethod
    def __torch_function__(cls, *_: Any, **__: Any) -> Any:
        """With this, PyTorch takes it for any argument, and hands the call to the capture."""
        return NotImplemented

    def _fix(self) -> Any:
        for name in self._formula.names:
            self._numbers.fixed.setdefault(name, self._numbers.locate())
        return self._value

    def _combine(self, function: Callable[..., Any], form: str, *others: Any) -> Any:
        if not all(isinstance(each, int | float) for each in others):
            return NotImplemented
        parts = [x._formula if type(x) is Number else _constant(x) for x in (self, *others)]
        text = form.format(*(part.text for part in parts))
        names = frozenset().union(*(part.names for part in parts))
        formula = Formula(text, names, lambda given: function(*(x.compute(given) for x in parts)))
        result = Number(self._numbers, formula)
        return result if len(text) < _LONGEST_FORMULA else result._fix()

    def _decide(self, function: Callable[..., Any], form: str, *others: Any) -> Any:
        result = self._combine(function, form, *others)
        if type(result) is not Number:
            return result
        condition = Condition(result._formula, bool(result._value), self._numbers.locate())
        self._numbers.conditions.setdefault(result._formula.text, condition)
        return result._value

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self._value, name)
        self._fix()
        return attribute

    def _look(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return function(self._fix(), *arguments)

    def _escape(self, *_: Any) -> NoReturn:
        """A cache or a copy might outlive the trace, so that starts again without this stand-in."""
        self._fix()
        raise TypeError("a stand-in cannot be kept")

    __hash__ = __reduce_ex__ = _escape


@lru_cache(maxsize=4096)
def _given_to_type(code: CodeType) -> list[str]:
    """The variables with which the arguments of `type` begin."""
    steps = dis.get_instructions(code) if "type" in code.co_names else ()
    pairs = pairwise(each for each in steps if each.opname != "EXTENDED_ARG")
    return [y.argval for x, y in pairs if (x.opname, x.argval) == ("LOAD_GLOBAL", "type")]


def fix_if_typed(frame: FrameType) -> None:
    """`type` sees through a stand-in, unnoticed. This is for a function's start and end."""
    for name in _given_to_type(frame.f_code):
        for number in leaves(Number, frame.f_locals.get(name)):
            number._fix()


def _constant(value: Any) -> Formula:
    return Formula(repr(value), frozenset(), lambda _: value)


def _reflected(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda x, y: function(y, x)


def _define(name: str, method: Callable[..., Any], *arguments: Any) -> None:
    setattr(Number, f"__{name}__", partialmethod(method, *arguments))


_ARITHMETIC = {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%"}
for _name, _sign in (_ARITHMETIC | {"pow": "**"}).items():
    _function = getattr(operator, _name)
    _define(_name, Number._combine, _function, f"({{0}} {_sign} {{1}})")
    _define(f"r{_name}", Number._combine, _reflected(_function), f"({{1}} {_sign} {{0}})")
for _name, _form in {"neg": "(-{})", "pos": "(+{})", "abs": "abs({})"}.items():
    _define(_name, Number._combine, getattr(operator, _name), _form)
for _name, _sign in {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}.items():
    _define(_name, Number._decide, getattr(operator, _name), f"{{}} {_sign} {{}}")
_define("bool", Number._decide, bool, "bool({})")
for _function in (int, float, str, repr, format, round, operator.index):
    _define(_function.__name__, Number._look, _function)
