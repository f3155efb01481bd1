"""The optimizer state of 16-bit parameters, which is f32 and includes a master copy of each."""

from itertools import chain
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer


def keep_state_wide(optimizer: Optimizer) -> None:
    """From now on, `load_state_dict` does not round that state to the parameters' type."""
    hooks = optimizer._optimizer_load_state_dict_pre_hooks.values()
    if not any(isinstance(hook, _Loading) for hook in hooks):
        loading = _Loading()
        optimizer.register_load_state_dict_pre_hook(loading)
        optimizer.register_load_state_dict_post_hook(loading.restore, prepend=True)


class _Loading:
    def __init__(self) -> None:
        self._given: dict[str, Any] = {}

    def __call__(self, _optimizer: Optimizer, state_dict: dict[str, Any]) -> None:
        self._given = state_dict

    def restore(self, optimizer: Optimizer) -> None:
        given, self._given = self._given, {}
        keys, parameters = (
            chain.from_iterable(group["params"] for group in groups)
            for groups in (given["param_groups"], optimizer.param_groups)
        )
        for key, parameter in zip(keys, parameters, strict=True):
            for slot, saved in given["state"].get(key, {}).items():
                is_wide = isinstance(saved, Tensor) and saved.dtype == torch.float32
                if is_wide and slot != "step" and parameter.element_size() == 2:
                    optimizer.state[parameter][slot] = saved.to(parameter.device, copy=True)
