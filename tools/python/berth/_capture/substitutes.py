"""Stands in for common code that looks at values, and so cannot be traced."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any
from unittest import mock

import torch
import torch.nn.functional as F
from torch import Tensor
from torch._functorch.autograd_function import custom_function_call
from torch._subclasses.fake_tensor import FakeTensor

from .tape import leaves

_LOG_ZERO = -1e30  # With an infinity, the gradient of an impossible path would be NaN.


def _reduced(losses: Tensor, reduction: str) -> Tensor:
    if reduction not in ("none", "mean", "sum"):
        raise ValueError(f"{reduction} is not a valid value for reduction")
    return losses if reduction == "none" else losses.mean() if reduction == "mean" else losses.sum()


def gaussian_nll_loss(
    input: Tensor,
    target: Tensor,
    var: Tensor | float,
    full: bool = False,
    eps: float = 1e-6,
    reduction: str = "mean",
) -> Tensor:
    """A negative variance, which eager refuses, gives NaN."""
    var = var if isinstance(var, Tensor) else torch.full_like(input, var)
    var = var.unsqueeze(-1) if var.shape == input.shape[:-1] != input.shape else var
    # The bound is hidden from the gradient.
    var = torch.where(var < 0, math.nan, var.detach().clamp(min=eps) + (var - var.detach()))
    losses = (var.log() + (input - target).square() / var) / 2
    return _reduced(losses + math.log(2 * math.pi) / 2 if full else losses, reduction)


def _labels(targets: Tensor, lengths: Tensor, frames: int, blank: int) -> Tensor:
    """A row for each sample, padded with blanks. `targets` is padded too, or concatenated."""
    is_counted = targets.ndim == 1 and isinstance(targets.shape[0], torch.SymInt)
    longest = frames if is_counted else min(targets.shape[-1], frames)
    positions = torch.arange(longest, device=targets.device)
    used = positions < lengths.unsqueeze(1)
    if targets.ndim == 1:
        places = (lengths.cumsum(0) - lengths)[:, None] + positions
        targets = F.pad(targets, (1, 0))[torch.where(used, places + 1, 0)]  # There may be none.
    return torch.where(used, targets[:, : len(positions)].long(), blank)


def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor | Sequence[int],
    target_lengths: Tensor | Sequence[int],
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """The forward recursion of Graves et al. (2006), unrolled over time."""
    batch_shape, device = log_probs.shape[1:-1], log_probs.device
    if not batch_shape:
        log_probs, targets = log_probs.unsqueeze(1), targets.view(1, -1)
    ends, lengths = (
        torch.as_tensor(x, device=device).long().view(-1) for x in (input_lengths, target_lengths)
    )
    frames = len(log_probs)
    labels = _labels(targets, lengths, frames, blank)
    states = F.pad(F.pad(labels.unsqueeze(2), (1, 0), value=blank).flatten(1), (0, 1), value=blank)
    may_skip = states != F.pad(states, (2, 0), value=blank)[:, :-2]
    emissions = log_probs.gather(2, states.expand(frames, -1, -1)).clamp(min=_LOG_ZERO)
    running = torch.arange(frames, device=device).view(-1, 1, 1) < ends.unsqueeze(1)

    positions = torch.arange(states.shape[1], device=device)
    alpha = torch.where(positions == 0, emissions.new_zeros(states.shape), _LOG_ZERO)
    for emission, runs in zip(emissions, running, strict=True):
        earlier = F.pad(alpha, (2, 0), value=_LOG_ZERO)
        paths = [alpha, earlier[:, 1:-1], torch.where(may_skip, earlier[:, :-2], _LOG_ZERO)]
        alpha = torch.where(runs, torch.stack(paths).logsumexp(0) + emission, alpha)
    short_of_end = 2 * lengths.unsqueeze(1) - positions
    final = (short_of_end == 0) | (short_of_end == 1)
    losses = -torch.where(final, alpha, _LOG_ZERO).logsumexp(1)

    # Eager's gradient has this term as well. A log-softmax before the loss cancels it.
    mass = torch.where(running, log_probs.exp(), 0).sum((0, 2))
    losses = losses + (mass - mass.detach())
    losses = torch.where(losses > -_LOG_ZERO / 2, 0 if zero_infinity else math.inf, losses)
    losses = losses / lengths.clamp(min=1) if reduction == "mean" else losses
    return _reduced(losses.view(batch_shape), reduction)


def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    """PyTorch's fake kernel bounds the count by the input's size before it is broadcast."""
    if mask.dtype != torch.bool:
        raise RuntimeError(f"masked_select expects a mask of booleans, not of {mask.dtype}")
    x, mask = torch.broadcast_tensors(input, mask)
    result: Tensor = x.flatten()[mask.flatten()]
    return result


def uniform_(x: Tensor, *ends: Any, **options: Any) -> Tensor:
    """PyTorch would take ends that are tensors for numbers."""
    if len(ends) != 2 or not any(isinstance(end, Tensor) for end in ends):
        return x.uniform_(*ends, **options)
    low, high = (torch.as_tensor(end).detach().to(x.device) for end in ends)
    return x.uniform_(**options).mul_(high - low).add_(low)


def _stacked(data: Any, device: Any) -> Tensor:
    """What `torch.tensor` makes of lists that hold tensors of one element."""
    if isinstance(data, list | tuple):
        return torch.stack([_stacked(each, device) for each in data])
    if isinstance(data, Tensor):
        return data.detach().reshape(()).to(device)
    return _tensor(torch.tensor, data, device=device)


def _truth(x: Tensor) -> bool:
    return bool((x != 0).item()) if x.numel() == 1 else torch.is_nonzero(x)


def _equal(x: Tensor, other: Tensor) -> Any:
    return x.shape == other.shape and (x == other).all().item()


def _allclose(*args: Any, **kwargs: Any) -> Any:
    return torch.isclose(*args, **kwargs).all().item()


def _transformed_function(*args: Any, **kwargs: Any) -> Any:
    """A `Function` under `vmap`. PyTorch would look for a rule for the recorder's mode."""
    keys = custom_function_call.non_fallthrough_keys.remove(torch._C.DispatchKey.PreDispatch)
    with mock.patch.object(custom_function_call, "non_fallthrough_keys", keys):
        return custom_function_call(*args, **kwargs)


def _tensor(make: Callable[..., Tensor], /, data: Any, *args: Any, **kwargs: Any) -> Tensor:
    """PyTorch would take a size that varies for the example's."""
    if isinstance(data, list | tuple) and leaves(FakeTensor, data):
        return _stacked(data, kwargs.get("device")).to(kwargs.get("dtype", [*args, None][0]))
    if not isinstance(data, torch.SymInt | torch.SymFloat):
        return make(data, *args, **kwargs)
    return make(0 if isinstance(data, torch.SymInt) else 0.0, *args, **kwargs) + data


_SUBSTITUTES: dict[Any, Callable[..., Any]] = {
    F.gaussian_nll_loss: gaussian_nll_loss,
    F.ctc_loss: ctc_loss,
    torch.masked_select: masked_select,
    Tensor.masked_select: masked_select,
    Tensor.uniform_: uniform_,
    Tensor.__bool__: _truth,
    custom_function_call: _transformed_function,
    torch.equal: _equal,
    Tensor.equal: _equal,
    torch.allclose: _allclose,
    Tensor.allclose: _allclose,
    torch.tensor: partial(_tensor, torch.tensor),
    torch.as_tensor: partial(_tensor, torch.as_tensor),
}


class Substitutes:
    """Also decides `if torch.rand(1) > p` for a `p` of 0, which is how layer dropout is off."""

    def __init__(self) -> None:
        self._draw: Tensor | None = None
        self._decided: tuple[Tensor, bool] | None = None

    def call(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        draw, decided = self._draw, self._decided
        if func is Tensor.__bool__ and decided and args[0] is decided[0]:
            return decided[1]
        result = _SUBSTITUTES.get(func, func)(*args, **kwargs)

        # Only while the three calls follow each other, so that nothing has changed the tensors.
        self._draw = result if func is torch.rand and result.numel() == 1 else None
        self._decided = None
        name = getattr(func, "__name__", "").strip("_")
        compares_draw = name in ("gt", "ge", "lt", "le") and len(args) == 2 and args[0] is draw
        if compares_draw and isinstance(args[1], int | float) and args[1] <= 0:
            self._decided = result, name.startswith("g")
        return result
