"""Gradients at ties, zeros and the ends of domains, where random samples never land."""

import copy
import itertools

import pytest
import torch
from torch.testing._internal.opinfo.core import BinaryUfuncInfo, UnaryUfuncInfo

import supported
from cases import Case, failures
from opinfo import ENTRIES, failures_in_builds, importable_cases

POINTS = torch.tensor([-3, -2, -1, -0.5, 0, 0.5, 1, 2, 3, 6])
DIFFERENTIABLE = [n for n in supported.names() if n in ENTRIES and ENTRIES[n].supports_autograd]
TAKE_MORE_OPERANDS = {"fill", "nn.functional.prelu", "nn.functional.threshold"}
# The page of operators says how these break ties.
BREAK_TIES_OTHERWISE = {"kthvalue", "msort", "sort", "topk"} | {
    f"{name}_reduce.{kind}" for name in ("index", "scatter") for kind in ("amax", "amin")
}
MAX_DELICATE = ["clamp", "linalg.norm", "linalg.vector_norm", "prod", "std", "std_mean"]

pytestmark = pytest.mark.filterwarnings("ignore")


def on_a_grid(function, arity):
    """Leaves out the points at which the function is NaN."""
    operands = [axis.flatten() for axis in torch.meshgrid(*[POINTS] * arity, indexing="ij")]
    is_defined = ~function(*operands).isnan()
    return Case(lambda *xs: function(*xs), *(x[is_defined].requires_grad_() for x in operands))


def test_elementwise_functions_on_a_grid():
    cases = {
        name: on_a_grid(ENTRIES[name].op, arity)
        for name in DIFFERENTIABLE
        for kind, arity in ((UnaryUfuncInfo, 1), (BinaryUfuncInfo, 2))
        if isinstance(ENTRIES[name], kind) and name not in TAKE_MORE_OPERANDS
    }
    assert len(cases) > 80
    cases["clamp"] = on_a_grid(torch.clamp, 3)
    cases["logit with eps"] = on_a_grid(lambda x: (x / 4).logit(0.25), 1)
    for function in (torch.xlogy, torch.special.xlog1py):
        cases[f"{function} of numbers"] = on_a_grid(lambda x, f=function: f(x, 3) + f(2, x + 4), 1)
    for exponent in (-2, -1, -0.5, 0, 0.5, 1, 2, 3):
        cases[f"power {exponent}"] = on_a_grid(lambda x, p=exponent: x**p, 1)
    for order in (-2, -0.5, 0.5, 3):
        cases[f"norm {order}"] = on_a_grid(lambda *xs, p=order: torch.stack(xs).norm(p, 0), 2)
    assert not failures(cases)


def is_finite_in_eager(case):
    case = copy.deepcopy(case)
    terms = case()
    if not terms:
        return False
    sum(terms).backward()
    return all(x.isfinite().all() for x in [*terms, *case.gradients().values()])


def degenerate_cases(name):
    """Samples whose operands are, by turns, full of ties and all zero."""
    for number, (label, case) in enumerate(itertools.islice(importable_cases(name), 4)):
        for parameter in case.parameters():
            parameter.detach().random_(-1, 2).mul_(number % 2 == 0)
        try:
            is_usable = is_finite_in_eager(case)
        except (RuntimeError, ValueError):  # Eager refuses these values.
            continue
        if is_usable:
            yield label, case


def test_samples_with_ties_and_zeros(request):
    names = DIFFERENTIABLE if request.config.getoption("samples") == "all" else MAX_DELICATE
    cases = [c for n in names if n not in BREAK_TIES_OTHERWISE for c in degenerate_cases(n)]
    assert len(cases) >= len(names)
    found = failures_in_builds(cases)
    assert not found, "\n".join(found)
