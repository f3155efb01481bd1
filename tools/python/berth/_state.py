"""A model's parameters and buffers: found again for each step, so that none is ever stale."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from ._errors import COMPILE_AGAIN, BerthError
from ._inputs import TensorSpec, is_aligned
from ._settings import Settings
from ._shapes import Signatures

_Place = tuple[Mapping[str, Any], str]
"""A module's table of parameters, buffers or attributes, and a key of it."""

_MODE = "train/eval mode"


@dataclass(eq=False)
class StateTensor:
    spec: TensorSpec
    is_parameter: bool
    requires_grad: bool
    places: list[_Place]
    aliases: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.spec.name

    def get(self) -> Tensor:
        """The tensor that the model holds now, which must be as it was in all but its values."""
        first, *others = (table.get(key) for table, key in self.places)
        tensor = self.spec.check(first, "parameter" if self.is_parameter else "buffer")
        if any(other is not tensor for other in others):
            raise BerthError(f"'{self.name}' was untied from {self.aliases} {COMPILE_AGAIN}")
        if tensor.requires_grad != self.requires_grad:
            raise BerthError(f"requires_grad of '{self.name}' changed {COMPILE_AGAIN}")
        return tensor


class ModelState:
    def __init__(self, model: nn.Module) -> None:
        if not isinstance(model, nn.Module):
            raise BerthError(f"the model must be a torch.nn.Module, not a {type(model).__name__}")
        if isinstance(model, nn.parallel.DistributedDataParallel):
            raise BerthError(
                "a step averages gradients over ranks by itself; pass the model's .module, not its "
                "DistributedDataParallel wrapper"
            )
        self.model = model
        self.tensors: list[StateTensor] = []
        self._by_name: dict[str, StateTensor] = {}
        self._by_identity: dict[int, StateTensor] = {}
        self._modules = dict(model.named_modules(remove_duplicate=False))
        self.settings = Settings(self._modules)
        self._outlines = {name: _outline(module) for name, module in self._modules.items()}
        for path, module in self._modules.items():
            for table in (module._parameters, module._buffers):
                for key, tensor in table.items():
                    if tensor is not None:
                        name = f"{path}.{key}" if path else key
                        self._add(name, tensor, (table, key), table is module._parameters)

    def named(self, name: str) -> StateTensor:
        return self._by_name[name]

    def adopt(self, name: str, tensor: Tensor) -> StateTensor:
        """Makes a buffer of a tensor that the model uses but has not registered."""
        for path, module in self._modules.items():
            for key, attribute in vars(module).items():
                if attribute is tensor:
                    name = f"{path}.{key}" if path else key
                    return self._add(name, tensor, (vars(module), key), False)
        # Each trace numbers such tensors afresh.
        while name in self._by_name and self._by_name[name].get() is not tensor:
            name += "_"
        return self._add(name, tensor, ({name: tensor}, name), False)

    def device_with(self, signatures: Signatures) -> torch.device:
        """The one device of the parameters and the inputs."""
        parameters = (entry.spec for entry in self.tensors if entry.is_parameter)
        specs = list(chain(parameters, *(signature.tensors for _, signature in signatures)))
        for spec in specs:
            if spec.device != specs[0].device:
                raise BerthError(
                    f"'{specs[0].name}' is on {specs[0].device}, but '{spec.name}' is on "
                    f"{spec.device}; a step runs on one device"
                )
        return specs[0].device if specs else torch.device("cpu")

    def current(self, *, any_mode: bool = False, allow_hooks: bool = False) -> dict[str, Tensor]:
        """The tensors to bind. Refuses any change to the model that the step would not follow."""
        for name, module in self._modules.items():
            before, now = self._outlines[name], _outline(module)
            if any_mode:
                now[_MODE] = before[_MODE]
            if now != before:
                what = next(key for key in now if now[key] != before[key])
                where = f"module '{name}'" if name else "the model"
                raise BerthError(f"the {what} of {where} changed {COMPILE_AGAIN}")
        tensors = {entry.name: entry.get() for entry in self.tensors}
        for name, tensor in tensors.items():
            if not tensor.is_contiguous():
                raise BerthError(
                    f"'{name}' is not contiguous, and a step works on the model's own storage; "
                    "set its .data to .data.contiguous()"
                )
            if has_gradient_hook(tensor) and not allow_hooks:
                raise BerthError(f"'{name}' has a gradient hook, which a step cannot call")
            if not is_aligned(tensor):
                tensor.data = tensor.data.clone()
        return tensors

    def _add(self, name: str, tensor: Tensor, place: _Place, is_parameter: bool) -> StateTensor:
        if name in self._by_name:
            return self._by_name[name]
        if entry := self._by_identity.get(id(tensor)):
            entry.aliases.append(name)
            entry.places.append(place)
        elif nn.parameter.is_lazy(tensor):
            raise BerthError(f"'{name}' has no shape yet; run the model once first")
        elif tensor.requires_grad and not is_parameter:
            raise BerthError(f"'{name}' requires a gradient, but is not a parameter of the model")
        else:
            spec = TensorSpec.of(name, tensor)
            entry = StateTensor(spec, is_parameter, tensor.requires_grad, [place])
            self._by_identity[id(tensor)] = entry
            self.tensors.append(entry)
        self._by_name[name] = entry
        return entry


def has_gradient_hook(tensor: Tensor) -> bool:
    return bool(tensor._backward_hooks or getattr(tensor, "_post_accumulate_grad_hooks", None))


def _outline(module: nn.Module) -> dict[str, Any]:
    """What decides which ops a module runs, as far as that can be seen from outside."""
    return {
        _MODE: module.training,
        "submodules": list(module._modules.items()),
        "set of parameters": [key for key, x in module._parameters.items() if x is not None],
        "hooks": [*module._forward_pre_hooks, *module._forward_hooks, *module._backward_hooks],
    }
