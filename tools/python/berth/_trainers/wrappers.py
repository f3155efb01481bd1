"""The objects that Accelerate and Lightning put around an optimizer.

A step updates through the optimizer itself, and then tells each wrapper what its `step` would have.
"""

from typing import Any

from torch.optim import Optimizer

from .._errors import BerthError

_ACCELERATE, _LIGHTNING, _FABRIC = "AcceleratedOptimizer", "LightningOptimizer", "_FabricOptimizer"


def _is_a(wrapper: object, *names: str) -> bool:
    return any(base.__name__ in names for base in type(wrapper).__mro__)


class Wrappers:
    def __init__(self, optimizer: Any, accumulate: int | None = None) -> None:
        self._all: list[Any] = []
        while _is_a(optimizer, _ACCELERATE, _LIGHTNING, _FABRIC):
            self._all.append(optimizer)
            optimizer = optimizer.optimizer
        self.optimizer: Optimizer | None = optimizer
        self._accelerated = [each for each in self._all if _is_a(each, _ACCELERATE)]
        self.scaler = next(filter(None, map(_scaler_of, self._all)), None)
        for each in self._accelerated:
            if (calls := each.gradient_state.num_steps) > 1 and accumulate not in (None, calls):
                raise BerthError(
                    f"the Accelerator has gradient_accumulation_steps={calls}, so pass "
                    f"accumulate={calls}, not {accumulate}"
                )

    def end_group(self) -> bool:
        """Whether the loop wants an update now, as it does after the last batch of an epoch."""
        states = [each.gradient_state for each in self._accelerated]
        return any(state.num_steps > 1 and state.sync_gradients for state in states)

    def count_step(self, *, skipped: bool) -> None:
        for each in self._all:
            each._opt_called = True  # A scheduler warns unless its optimizer has taken a step.
            if _is_a(each, _ACCELERATE):
                each._is_overflow = skipped
            elif _is_a(each, _LIGHTNING):
                each._on_before_step()
                each._on_after_step()


def _scaler_of(wrapper: Any) -> Any:
    if _is_a(wrapper, _ACCELERATE):
        return wrapper.scaler
    strategy = wrapper._strategy
    plugin = getattr(strategy, "precision_plugin", None) or getattr(strategy, "precision", None)
    return getattr(plugin, "scaler", None)
