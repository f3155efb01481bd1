"""Lends a step the state of a `GradScaler`, whose rule the step applies."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.amp import GradScaler

from .._errors import BerthError

_SCALE, _TRACKER = "optimizer.loss_scale", "optimizer.growth_tracker"
_SETTINGS = "growth_factor", "backoff_factor", "growth_interval"


def checked_scaler(scaler: Any) -> GradScaler | None:
    """None for one that is turned off."""
    if scaler is not None and not isinstance(scaler, GradScaler):
        raise BerthError(f"scaler must be a torch.amp.GradScaler, not a {type(scaler).__name__}")
    return scaler if scaler and scaler.is_enabled() else None


class LossScale:
    def __init__(self, scaler: GradScaler | None, device: torch.device, *, adapts: bool) -> None:
        """Without `adapts`, the caller updates the scaler."""
        self._scaler: Any = scaler
        self._device, self._adapts = device, adapts and scaler is not None

    def for_backward(self) -> dict[str, Tensor]:
        if self._scaler is None:
            return {}
        if self._scaler._scale is None:
            self._scaler._lazy_init_scale_growth_tracker(self._device)
        return {_SCALE: self._scaler._scale}

    def tensors(self) -> dict[str, Tensor]:
        """For an update."""
        scale = self.for_backward()
        return scale | ({_TRACKER: self._scaler._growth_tracker.double()} if self._adapts else {})

    def numbers(self) -> dict[str, float]:
        keys = _SETTINGS if self._adapts else ()
        return {f"optimizer.{key}": float(getattr(self._scaler, f"_{key}")) for key in keys}

    def take_over(self, tensors: Mapping[str, Tensor], numbers: Mapping[str, float]) -> None:
        """After an update, or a checkpoint, has filled what was lent."""
        if self._adapts:
            self._scaler._growth_tracker.copy_(tensors[_TRACKER])
            for key in _SETTINGS:
                kind = int if key == "growth_interval" else float
                setattr(self._scaler, f"_{key}", kind(numbers[f"optimizer.{key}"]))
