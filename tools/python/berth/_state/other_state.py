"""The state of training that a program has no tensor for, under the names that a file gives it.

That is an optimizer's state for parameters that this step does not reach, the parameters that only
it holds, and what others have added to its groups. Without an optimizer, it is such `.grad`.
"""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from .._errors import BerthError
from .extras import require_alike
from .updates import hyperparameters, set_hyperparameters


class OtherState:
    def __init__(
        self, optimizer: Optimizer | None, named: Mapping[str, Tensor], has: Callable[[str], bool]
    ) -> None:
        """`named` holds the model's tensors, and `has` says which names are the program's."""
        self._optimizer = optimizer
        self._has = has
        self._parameters = {name: x for name, x in named.items() if x.requires_grad}
        self._groups: dict[str, dict[str, Any]] = {}
        self._outside: dict[str, Tensor] = {}
        if optimizer:
            names = {id(tensor): name for name, tensor in reversed(list(named.items()))}
            self._groups = {f"optimizer.{n}": x for n, x in enumerate(optimizer.param_groups)}
            self._parameters = {
                names.get(id(parameter), f"{prefix}.params.{number}"): parameter
                for prefix, group in self._groups.items()
                for number, parameter in enumerate(group["params"])
            }
            self._outside = {n: x for n, x in self._parameters.items() if id(x) not in names}

    def collect(self) -> dict[str, Any]:
        found: dict[str, Any] = dict(self._outside)
        for name in self._parameters:
            found |= {f"{name}.{key}": value for key, value in self._slots_of(name).items()}
        for prefix, group in self._groups.items():
            settings = self._added_to(group) | hyperparameters(group)
            found |= {f"{prefix}.{key}": value for key, value in settings.items()}
        return {name: value for name, value in found.items() if not self._has(name)}

    def check(self, path: object, stored: Mapping[str, Any]) -> None:
        for name, value in stored.items():
            owner = name.rpartition(".")[0]
            if name in self._outside:
                require_alike(path, name, value, self._outside[name])
            elif owner not in self._parameters and owner not in self._groups:
                raise BerthError(
                    f"'{path}' is a checkpoint of another model or optimizer: it has '{name}', "
                    "which this one lacks"
                )

    def forget(self) -> None:
        for name, parameter in self._parameters.items():
            for key in self._slots_of(name):
                if self._optimizer is None:
                    parameter.grad = None
                else:
                    del self._optimizer.state[parameter][key]
            if self._optimizer and not self._optimizer.state.get(parameter, True):
                del self._optimizer.state[parameter]

    def restore(self, stored: Mapping[str, Any]) -> None:
        for name, value in stored.items():
            owner, _, key = name.rpartition(".")
            if name in self._outside:
                self._outside[name].copy_(value)
            elif owner in self._parameters:
                self._restore_slot(self._parameters[owner], key, value)
            elif key not in hyperparameters(group := self._groups[owner]):
                group[key] = value.clone() if isinstance(value, Tensor) else value
        for prefix, group in self._groups.items():
            set_hyperparameters(group, stored, f"{prefix}.")

    def _slots_of(self, name: str) -> dict[str, Any]:
        parameter = self._parameters[name]
        if self._optimizer is not None:
            slots = dict(self._optimizer.state.get(parameter, {}))
        else:
            slots = {} if parameter.grad is None else {"grad": parameter.grad}
        if self._has(f"{name}.exp_avg") or self._has(f"{name}.state1"):
            # Its group has the count, and the tables of bitsandbytes never change.
            slots = {key: x for key, x in slots.items() if key not in ("step", "qmap1", "qmap2")}
        return {key: value for key, value in slots.items() if not self._has(f"{name}.{key}")}

    def _added_to(self, group: Mapping[str, Any]) -> dict[str, Any]:
        """How the rule is computed, as with `fused`, is no state."""
        assert self._optimizer is not None
        given = {"params", "param_names", *self._optimizer.defaults}
        return {key: value for key, value in group.items() if key not in given}

    def _restore_slot(self, parameter: Tensor, key: str, value: Any) -> None:
        if isinstance(value, Tensor):
            stays = key == "step" and not any(
                x.get("fused") or x.get("capturable") for x in self._groups.values()
            )
            value = value.to(
                torch.device("cpu") if stays or parameter.is_meta else parameter.device, copy=True
            )
        if self._optimizer is None:
            parameter.grad = value
        else:
            self._optimizer.state[parameter][key] = value
