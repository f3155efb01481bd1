"""The definition of "matches PyTorch", on which every other test rests."""

import math

import torch

from berth._matching import mismatches


def failing(actual, eager, exact):
    tensors = (
        {name: torch.tensor(x, dtype=torch.float64) for name, x in each.items()}
        for each in (actual, eager, exact)
    )
    return [mismatch.name for mismatch in mismatches(*tensors)]


def test_a_fraction_of_the_tensors_own_norm_is_allowed():
    exact = {"near": 1.0, "far": 1.0, "worst": 1.0}
    assert failing({"near": 1.00009, "far": 1.00011, "worst": 2}, exact, exact) == ["worst", "far"]


def test_a_truth_that_is_not_finite_excuses_nothing():
    eager, exact = {"near": 1.0, "far": 1.0}, {"near": math.nan, "far": math.nan}
    assert failing({"near": 1.0, "far": 1.1}, eager, exact) == ["far"]


def test_a_multiple_of_eagers_error_is_allowed():
    eager, exact = {"near": 1.01, "far": 1.01}, {"near": 1.0, "far": 1.0}
    assert failing({"near": 1.039, "far": 1.041}, eager, exact) == ["far"]


def test_noise_in_a_zero_is_allowed_beside_a_large_tensor():
    exact = {"large": 100.0, "near": 0.0, "far": 0.0}
    assert failing({"large": 100.0, "near": 0.9e-4, "far": 1.1e-4}, exact, exact) == ["far"]


def test_nans_infinities_names_and_shapes_must_agree():
    exact = {"same": math.nan, "nan": 1.0, "sign": math.inf, "missing": 0.0, "shape": [1.0, 1.0]}
    actual = {"same": math.nan, "nan": math.nan, "sign": -math.inf, "extra": 0.0, "shape": [1.0]}
    assert set(failing(actual, exact, exact)) == {"nan", "sign", "missing", "extra", "shape"}
