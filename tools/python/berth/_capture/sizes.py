"""Answers the questions that a trace asks about sizes that vary.

PyTorch's own `ShapeEnv` would make a guard of every answer, most of them about strides and fast
paths, and would leave out the size 1. Here an answer binds only as far as it matters to who asks.
"""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from enum import Enum, auto
from itertools import takewhile
from typing import Any, NamedTuple, Protocol

import sympy
import torch
from sympy import Expr, Symbol
from torch import Tensor
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo.source import ConstantSource
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import (
    DimDynamic,
    GuardOnDataDependentSymNode,
    ShapeEnv,
)
from torch.utils._sympy.functions import IsNonOverlappingAndDenseIndicator
from torch.utils._sympy.value_ranges import ValueRanges

from .._inputs import TensorSpec
from .._sizes.domain import DataDependentError, Domain
from .._sizes.ranges import Axis, Sizes, is_about_integers
from .._sizes.symbolic import Size, highest, size_from
from .arithmetic import Arithmetic
from .frames import Location, callers, is_the_models

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)

_len, _isinstance = len, isinstance


class Asker(Enum):
    MODEL = auto()
    """Takes a branch, so each call must get the same answer, or else be traced to check it."""
    DEFINITION = auto()
    """Of an op by others. It branches too, but in C++ only to save work at 1 or at equal sizes."""
    OP = auto()
    """Infers a shape. What it needs beyond equations, its lowering asks again."""
    AUTOGRAD = auto()
    """Its formulas are not lowered."""


class Branch(NamedTuple):
    condition: Expr
    """It holds on the path that was taken."""
    location: Location


class Oracle(Protocol):
    """Answers for the symbols that stand for data."""

    def has_items(self, expr: Expr) -> bool: ...

    def decide(self, expr: Expr) -> Any: ...

    def require(self, condition: Expr) -> None: ...

    def fix_counts(self, expr: Expr) -> None: ...


class _FakeMode(FakeTensorMode):
    def dispatch(self, *args: Any, **kwargs: Any) -> Any:
        """Some ops infer sizes that vary only in their kernels in Python."""
        assert self.shape_env is not None
        with enable_python_dispatcher() if self.shape_env.var_to_range else nullcontext():
            return super().dispatch(*args, **kwargs)


class Environment(ShapeEnv):
    def __init__(self, domain: Domain, path_for: Sizes | None = None) -> None:
        """The model takes the branches that it would for `path_for`, by default the example."""
        super().__init__(duck_shape=False)
        self.domain = domain
        self.fake_mode = _FakeMode(shape_env=self, allow_non_fake_inputs=True)
        self._arithmetic = Arithmetic(self)
        self.asker: Callable[[], Asker] = lambda: Asker.OP
        self.oracle: Oracle | None = None
        """While the model runs."""
        self.counts: dict[Symbol, Symbol] = {}
        """The domain's names for PyTorch's symbols of computed sizes."""
        self._path_for = path_for
        self._branches: dict[Expr, Location] = {}
        self._translations: dict[Expr, tuple[Expr, bool]] = {}
        self._ours: dict[Symbol, Symbol] = {}
        self._sizes: dict[Symbol, torch.SymInt] = {}

    @contextmanager
    def faking(self) -> Iterator[None]:
        with self.fake_mode, self._arithmetic.remembered():
            yield

    def shape_of(self, spec: TensorSpec) -> list[Any]:
        symbols = (self.domain.symbols.get(Axis(spec.name, n)) for n in range(len(spec.shape)))
        return [
            self._size(x, size) if x else size for x, size in zip(symbols, spec.shape, strict=True)
        ]

    def in_domain(self, expr: Expr) -> Expr:
        return expr.xreplace(self._ours | self.counts)

    def unknown_in(self, expr: Expr) -> list[Symbol]:
        """The symbols that stand for data."""
        return [x for x in expr.free_symbols if x not in self._ours and x not in self.counts]

    def give_up_on(self, numbers: Iterable[Any]) -> None:
        """Fixes those that vary, and if any did, starts the trace again."""
        with self.domain.staying():
            for expr in (plain(each) for each in numbers if isinstance(each, SYMBOLIC)):
                for symbol in expr.free_symbols & self._ours.keys():
                    self.domain.fix(self._ours[symbol])

    def branches(self) -> list[Branch]:
        """Those that some sizes would not take."""
        found = (Branch(*each) for each in self._branches.items())
        return [each for each in found if not self.domain.is_sure(each.condition)]

    def evaluate_expr(  # type: ignore[override]
        self, expr: Expr, *args: Any, fallback_value: bool | None = None, **kwargs: Any
    ) -> Any:
        if expr is sympy.true or expr is sympy.false:
            return expr
        if expr not in self._translations:
            if not expr.free_symbols <= self._ours.keys():
                return self._evaluate_computed(expr, *args, fallback_value=fallback_value, **kwargs)
            self._translations[expr] = self.in_domain(expr), expr.has(sympy.Eq, sympy.Ne)
        domain, (expr, is_equation) = self.domain, self._translations[expr]
        if isinstance(expr, Expr):
            is_idle = self.asker() is Asker.AUTOGRAD
            return sympy.sympify(
                domain.at(expr, domain.examples()) if is_idle else domain.fix(expr)
            )
        if (truth := domain.truth_of(expr)) is not None:
            return truth
        if fallback_value is not None and is_equation:
            return fallback_value
        asker = self.asker()
        if asker is Asker.DEFINITION and fallback_value is None and self._is_branch(expr):
            asker = Asker.MODEL
        # Without an order, PyTorch would take the size of a slice for data.
        if fallback_value is not None and not (asker is Asker.OP and domain.is_typical(expr)):
            return fallback_value
        outcome = domain.at(expr, (asker is Asker.MODEL and self._path_for) or domain.examples())
        claim = expr if outcome else ~expr
        if asker is Asker.MODEL:
            if claim not in self._branches:
                self._branches[claim] = domain.locate()
        elif asker is not Asker.AUTOGRAD:
            self._require(claim, with_order=asker is Asker.DEFINITION)
        return outcome

    def guard_or_defer_runtime_assert(  # type: ignore[override]
        self, orig_expr: Expr, *args: Any, **kwargs: Any
    ) -> Any:
        """PyTorch takes a `torch._check` on trust, so the step must make it."""
        if (oracle := self.oracle) and (unknown := self.unknown_in(orig_expr)):
            is_the_models_own = self.asker() in (Asker.MODEL, Asker.DEFINITION)
            if is_the_models_own and self._maybe_evaluate_static(orig_expr) is None:
                oracle.require(orig_expr)
                if oracle.has_items(orig_expr):
                    return True
            if _adds_up(orig_expr, unknown):
                oracle.fix_counts(orig_expr)
                orig_expr = self.replace(orig_expr)
        return super().guard_or_defer_runtime_assert(orig_expr, *args, **kwargs)

    def assume(self, condition: Expr) -> None:
        super().guard_or_defer_runtime_assert(condition, "as in the example")

    def _is_branch(self, expr: Expr) -> bool:
        """Whether a definition's question has an answer that no range can stand for."""
        if not is_about_integers(expr):
            return True
        is_equation = isinstance(expr, sympy.Eq | sympy.Ne)
        if is_equation and self.domain.at(sympy.Ne(*expr.args), self.domain.examples()):
            # A shortcut is never taken, on any path: the ops after it would not know why it holds.
            return is_python_asking() or any(x.is_Integer and x > 1 for x in expr.args)
        return expr in self._branches or ~expr in self._branches

    def _require(self, claim: Expr, *, with_order: bool) -> None:
        domain = self.domain
        if isinstance(claim, sympy.And):
            for part in claim.args:
                self._require(part, with_order=with_order)
        elif isinstance(claim, sympy.Or):
            true = [x for x in claim.args if domain.at(x, domain.examples())]
            self._require(min(true, key=lambda x: x.has(sympy.Eq)), with_order=with_order)
        elif isinstance(claim, sympy.Eq):
            if not claim.has(IsNonOverlappingAndDenseIndicator):
                domain.require(claim)
        elif with_order and not isinstance(claim, sympy.Ne) and not domain.is_sure_above_1(claim):
            domain.require(claim)

    def _evaluate_computed(self, expr: Expr, *args: Any, **kwargs: Any) -> Any:
        """PyTorch reasons about these, and is told what the domain knows of the others."""
        theirs = {ours: symbol for symbol, ours in self._ours.items()}
        known = {
            theirs[symbol]: value.xreplace(theirs)
            for symbol, value in self.domain.replacements.items()
            if symbol in theirs and value.free_symbols <= theirs.keys()
        }
        before, expr, oracle = len(self.guards), expr.xreplace(known), self.oracle
        if oracle and oracle.has_items(expr) and kwargs["fallback_value"] is None:
            return oracle.decide(expr)
        try:
            outcome = super().evaluate_expr(expr, *args, **kwargs)
        except GuardOnDataDependentSymNode:
            if oracle is None:
                raise
            return oracle.decide(expr)
        for guard in self.guards[before:]:
            self.domain.require(self.in_domain(guard.expr))
        return outcome

    def _size(self, symbol: Symbol, example: int) -> Any:
        symbol = self.domain.simplify(symbol) if self.domain.simplify(symbol).is_Atom else symbol
        if symbol.is_Integer:
            return example
        if symbol not in self._sizes:
            theirs = self.create_symbol(example, ConstantSource(symbol.name), DimDynamic.DYNAMIC)
            self.var_to_range[theirs] = ValueRanges(1, example)
            self._ours[theirs] = symbol
            self._sizes[symbol] = self.create_symintnode(theirs, hint=example)  # type: ignore[assignment]
        return self._sizes[symbol]


def _adds_up(condition: Expr, counts: Sequence[Symbol]) -> bool:
    """Whether it gives a total of counts. The domain could not bound what that leaves for each."""
    if not isinstance(condition, sympy.Eq) or len(counts) < 2:
        return False
    terms = sympy.expand(condition.lhs - condition.rhs).as_coefficients_dict().items()
    signs = [factor > 0 for term, factor in terms if term.has(*counts)]
    return len(signs) > len(set(signs))


def is_python_asking() -> bool:
    """And not PyTorch's C++, or one of its checks."""
    frames = takewhile(lambda frame: not is_the_models(frame), callers(sys._getframe(1)))
    return any(frame.f_code is torch.SymBool.__bool__.__code__ for frame in frames)


def plain(size: Any) -> Any:
    """Compares by its formula, and so asks nothing."""
    return size.node.expr if isinstance(size, SYMBOLIC) else size


def symbolic_size(size: Any) -> Size:
    """One of PyTorch's, as lowerings have it."""
    if not isinstance(size, torch.SymInt):
        return int(size)
    sizes = size.node.shape_env
    assert isinstance(sizes, Environment)
    if sizes.unknown_in(plain(size)):
        raise DataDependentError
    found: Size = size_from(sizes.in_domain(plain(size)), sizes.domain)
    return found


def bound_of(size: Any) -> int:
    return highest(symbolic_size(size))


def _length(sized: Any, /) -> Any:
    """Python's would make an `int` of the size."""
    if _isinstance(sized, Tensor) and sized.ndim and type(sized).__len__ is Tensor.__len__:
        return sized.shape[0]
    return _len(sized)


def _is_instance(value: Any, kinds: Any, /) -> bool:
    if type(value) is torch.SymInt and is_the_models(sys._getframe(1)):
        return _isinstance(value, kinds) or _isinstance(0, kinds)
    return _isinstance(value, kinds)


def hash_of(size: torch.SymInt) -> int:
    """A key of the model's needs its value."""
    if not is_the_models(sys._getframe(1)):
        raise TypeError("unhashable type: a size that varies")
    return hash(int(size))


BUILTINS: dict[str, Callable[..., Any]] = {"len": _length, "isinstance": _is_instance}
"""With these, the model cannot tell a size that varies from an `int`."""
