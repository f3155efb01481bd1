"""PyTorch's own samples for each supported function, forward and gradient, many to a build.

`--samples=N` takes N for each function, and `--samples=all` also looks for unlisted functions.
"""

import itertools

import pytest

import supported
from berth._lowering.registry import DECOMPOSITIONS
from cases import failures, refusal
from opinfo import ENTRIES, cases_of, failures_in_builds, importable_cases

NAMES = supported.names()
PARTS = 4

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def count(request):
    """Of samples for each function; None for all."""
    option = request.config.getoption("samples")
    return None if option == "all" else int(option)


@pytest.mark.parametrize("part", range(PARTS))
def test_samples_match_eager(part, count):
    def chosen(name):
        cases = list(itertools.islice(importable_cases(name), count))
        assert cases, f"no sample of {name} imports"
        return cases

    # Another release of PyTorch may lack a few of the entries.
    names = [name for name in NAMES[part::PARTS] if name in ENTRIES]
    assert len(names) > 0.9 * len(NAMES) / PARTS
    found = failures_in_builds(itertools.chain.from_iterable(map(chosen, names)))
    assert not found, "\n".join(found)


def test_every_function_that_imports_is_listed(count):
    if count is not None:
        pytest.skip("needs --samples=all")

    def imports(name):
        try:
            cases = [case for _, case in itertools.islice(cases_of(name), 3)]
        except Exception:  # It needs a GPU, sparse tensors or another type.
            return False
        return cases and not any(map(refusal, cases))

    unlisted = [name for name in ENTRIES if name not in NAMES and not supported.is_left_out(name)]
    assert not list(filter(imports, unlisted))


def test_a_wrong_gradient_is_noticed(monkeypatch):
    def cosh_without_gradient(x):
        return (x.exp() + (-x).exp().detach()) / 2

    monkeypatch.setitem(DECOMPOSITIONS, "aten.cosh.default", cosh_without_gradient)
    (failure,) = failures(dict(itertools.islice(cases_of("cosh"), 1)))
    assert "operand0.grad" in failure


def test_the_page_of_operators_is_current():
    assert supported.PAGE.read_text() == supported.page(), "run test/python/supported.py"
