"""Makes a sharded model whole for those who read or replace its state."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from torch import nn
from torch.optim import Optimizer

from .._capture.holders import Unwatched
from .._runtime.instance import Instance


class Gatherer(Unwatched):
    """As a hook it keeps the program alive, which alone has the values."""

    def __init__(self, instance: Instance, lock: threading.Lock) -> None:
        self._instance, self._lock = instance, lock
        self._is_resting = False

    def serve(self, model: nn.Module, optimizer: Optimizer | None) -> None:
        owners: list[nn.Module | Optimizer] = [*model.modules(), *filter(None, [optimizer])]
        for owner in owners:
            owner.register_state_dict_pre_hook(self)
            owner.register_load_state_dict_pre_hook(self)

    @contextmanager
    def resting(self) -> Iterator[None]:
        """For Berth's own look at a `state_dict`."""
        self._is_resting = True
        try:
            yield
        finally:
            self._is_resting = False

    def __call__(self, *_arguments: object) -> None:
        if self._instance.spaces and not self._is_resting:
            with self._lock:
                self._instance.spaces.gather()
