"""Tells a region in which the model has turned autocast off from one where it is merely not on."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch

from .frames import CHECKPOINT, is_tracing
from .holders import autocast_dtype


class Autocasts:
    def __init__(self) -> None:
        self._regions: list[bool] = []
        """For each that is open, whether the model has asked for it."""

    @contextmanager
    def following(self) -> Iterator[None]:
        enter: Any = torch.autocast.__enter__
        leave = torch.autocast.__exit__

        def on_enter(region: torch.autocast) -> Any:
            if is_tracing():
                # These only restore, for backward, whatever was in force in forward.
                caller = sys._getframe(1).f_code
                restores = caller.co_filename == CHECKPOINT or caller.co_name == "decorate_bwd"
                self._regions.append(not restores)
            return enter(region)

        def on_exit(region: torch.autocast, *error: Any) -> Any:
            if is_tracing():
                self._regions.pop()
            return leave(region, *error)

        with mock.patch.multiple(torch.autocast, __enter__=on_enter, __exit__=on_exit):
            yield

    def is_on(self, device_type: str) -> bool | None:
        """None outside any region of the model's."""
        return True if autocast_dtype(device_type) else False if any(self._regions) else None
