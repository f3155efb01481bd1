"""The definition of "matches PyTorch".

A flat relative tolerance cannot work: eager's own f32 gradients of a deep network are off by more
than any useful one, and a gradient that is zero in exact arithmetic holds only noise. So the
truth is eager in f64, and a tensor's error norm may be the largest of three allowances.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

_OF_OWN_NORM = 1e-4
_OF_EAGER_ERROR = 4
_OF_TOTAL_NORM = 1e-6
_MAX_OF_OWN_NORM = 1 / 4


@dataclass(frozen=True)
class Difference:
    name: str
    error: float
    allowed: float
    ceiling: float = math.inf
    """On what is allowed, however large eager's own error is."""

    @property
    def share(self) -> float:
        """Of the allowed error; above 1, the tensor does not match."""
        return self.error / self.allowed if self.allowed else math.inf if self.error else 0

    def given_eager_error(self, error: float) -> "Difference":
        """The same, by a better measure of eager's error than one run gives."""
        return replace(self, allowed=max(self.allowed, min(_OF_EAGER_ERROR * error, self.ceiling)))

    def __str__(self) -> str:
        text = f"{self.name}: the error is {self.error:.3g}, and {self.allowed:.3g} is allowed"
        if self.share > 1 and self.allowed == self.ceiling:
            return f"{text}; eager itself is too far from its result in float64 to judge by"
        return text


def mismatches(
    actual: Mapping[str, Tensor], eager: Mapping[str, Tensor], exact: Mapping[str, Tensor]
) -> list[Difference]:
    """The tensors of `actual` that do not match, the worst first."""
    return [each for each in differences(actual, eager, exact) if each.error > each.allowed]


def differences(
    actual: Mapping[str, Tensor],
    eager: Mapping[str, Tensor],
    exact: Mapping[str, Tensor],
    noise: float = math.inf,
) -> list[Difference]:
    """The error of each tensor of `actual`, the worst first.

    `eager` is PyTorch's result in the same precision, and `exact` its result in f64. A tensor
    that is missing or extra does not match, nor one with other infinities and NaNs than eager's.

    Eager's error excuses no more than a part of the tensor, or `noise` times the norm of them all.
    Where it is larger, a tensor that is that near to eager's own matches too.
    """
    # A mask of the lowest float may overflow in f64 alone. Eager's own numbers must do then.
    exact = {
        name: torch.where(x.isfinite(), x, eager[name]) if name in eager else x
        for name, x in exact.items()
    }
    total = math.hypot(*map(_finite_norm, exact.values()))
    found = [Difference(name, math.inf, 0) for name in sorted(actual.keys() ^ exact.keys())]
    for name in sorted(actual.keys() & exact.keys()):
        ours, theirs, truth = (each[name].detach().double() for each in (actual, eager, exact))
        size, excused = _finite_norm(truth), _OF_EAGER_ERROR * _finite_norm(theirs - truth)
        ceiling = max(_MAX_OF_OWN_NORM * size, noise * total if total else noise)
        allowed = max(_OF_OWN_NORM * size, min(excused, ceiling), _OF_TOTAL_NORM * total)
        standards = (truth, theirs) if excused > ceiling else (truth,)
        comparable = torch.equal(_non_finite(ours), _non_finite(theirs))
        error = min(_finite_norm(ours - each) for each in standards) if comparable else math.inf
        found.append(Difference(name, error, allowed, ceiling))
    return sorted(found, key=lambda each: -each.share)


def _finite_norm(tensor: Tensor) -> float:
    return float(torch.linalg.vector_norm(tensor.detach().double().nan_to_num(0, 0, 0)))


def _non_finite(tensor: Tensor) -> Tensor:
    """0 for a finite element, and a code of its own for NaN and for each infinity."""
    return torch.where(tensor.isfinite(), 0, tensor).nan_to_num(1, 2, 3)


class AllInF64(torch.overrides.TorchFunctionMode):
    """Gives f64 to a model that asks for f32, and supplies what PyTorch has no kernel for."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch._grouped_mm and args[0].dtype == torch.float64:
            func = _grouped_product
        if func is not Tensor.view:
            args = tuple(map(_in_place_of_f32, args))
            kwargs = {key: _in_place_of_f32(x) for key, x in (kwargs or {}).items()}
        return (Tensor.double if func is Tensor.float else func)(*args, **kwargs or {})


def _in_place_of_f32(argument: Any) -> Any:
    return torch.float64 if argument is torch.float32 else argument


def _grouped_product(x: Tensor, stack: Tensor, offs: Tensor | None = None, **_: None) -> Tensor:
    if offs is None:
        return x @ stack
    runs = x.tensor_split(offs[:-1].tolist())
    return torch.cat([run @ matrix for run, matrix in zip(runs, stack, strict=True)])
