"""Random Python models give eager's results over several steps, or refuse and change nothing.

`--models 0:2000` chooses other seeds.
"""

import itertools

import pytest

from berth._matching import mismatches
from random_models import Script, Trial, generate

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

FOUND_FAULTS = 172, 289, 887
"""A cache that eager fills after a step, or after a refusal; a hook after a Function on a view."""


def pytest_generate_tests(metafunc):
    if "number" in metafunc.fixturenames:
        bounds = metafunc.config.getoption("--models").split(":")
        metafunc.parametrize("number", sorted({*range(*map(int, bounds)), *FOUND_FAULTS}))


def in_eager(script, scale=1):
    """None if eager itself fails, as when a write spoils what backward needs."""
    try:
        return list(Trial(script, compiled=False).states(scale))
    except RuntimeError:
        return None


def assert_follows_eager(script):
    # What a change in the inputs' last bits does shows how far the steps magnify rounding.
    expected = zip(in_eager(script, 1 + 2**-21), in_eager(script), strict=True)
    trial = Trial(script, compiled=True)
    for step, (ours, (nearby, eager)) in enumerate(zip(trial.states(), expected, strict=True)):
        if found := mismatches(ours, nearby, eager):
            pytest.fail(f"step {step}: {found[0]}\n{trial.refusal=}\n{script}", pytrace=False)
        trial.take_weights(eager)
    if trial.refusal and not script.may_refuse:
        pytest.fail(f"refused: {trial.refusal}\n{script}", pytrace=False)
    return trial


def test_a_random_model_follows_eager(number, record_property):
    scripts = (generate(100 * number + attempt) for attempt in itertools.count())
    trial = assert_follows_eager(next(filter(in_eager, scripts)))
    record_property("refusal", trial.refusal or "")


def test_a_silent_difference_is_found():
    source = generate(0).source.partition("    def forward")[0]
    source += "    def forward(self, x):\n"
    source += "        return (x * self.shared).sum() * (1 + torch.compiler.is_exporting())"
    with pytest.raises(pytest.fail.Exception, match=r"^step 0"):
        assert_follows_eager(Script(source))
