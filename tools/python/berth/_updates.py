"""What a step does with its gradients: add them to `.grad`, or apply a `torch.optim` optimizer.

Either way the step works on PyTorch's own tensors, in PyTorch's own format, so that eager steps
and `state_dict()` can be mixed with it.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.optim import SGD, Adam, AdamW, Optimizer
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks

from ._capture.frames import TORCH, defined_at
from ._errors import COMPILE_AGAIN, BerthError
from ._inputs import TensorSpec, readable
from ._masters import keep_state_wide
from ._state import ModelState

_GLOBAL_HOOKS = _global_optimizer_pre_hooks, _global_optimizer_post_hooks
_USE_GRAD = (
    "compile without an optimizer, so that a step adds to .grad, and call optimizer.step() yourself"
)


@dataclass
class Update:
    """The part of one call that is not the model or its inputs."""

    tensors: dict[str, Tensor] = field(default_factory=dict)
    """To bind. The step writes all of them."""
    numbers: dict[str, float] = field(default_factory=dict)
    on_success: list[Callable[[], object]] = field(default_factory=list)
    """New state is handed over only then, so that a failed step leaves no trace."""
    even_if_skipped: list[Callable[[], object]] = field(default_factory=list)


class Updates(Protocol):
    kind: str
    """The driver's `--optimizer`."""
    groups: dict[str, int]
    """The group of each parameter that trains."""

    @property
    def optimizer(self) -> Optimizer | None: ...

    def prepare(self, state: Mapping[str, Tensor], has: Callable[[str], bool]) -> Update:
        """`has` says which tensors the program has: none for what the loss does not reach."""

    def restore(self, state: Mapping[str, Tensor], update: Update) -> None:
        """Takes over what `prepare` gave, once a checkpoint has filled it in place of a step."""


def updates_for(state: ModelState, optimizer: Optimizer | None) -> Updates:
    trainable = {entry.name: entry.get() for entry in state.tensors if entry.requires_grad}
    if optimizer is None:
        return _AccumulateGradients(trainable)
    return _ApplyOptimizer(trainable, optimizer)


def checked_clip_norm(value: float) -> float:
    if not _as_number(value) > 0:
        raise BerthError(f"clip_norm is {value!r}, but must be a positive number")
    return float(value)


def checked_weight(value: float) -> float:
    if not 0 <= _as_number(value) < math.inf:
        raise BerthError(f"the weight is {value!r}, but must be a finite number, 0 or more")
    return float(value)


def _as_number(value: Any) -> float:
    """NaN for what is not one."""
    try:
        return math.nan if isinstance(value, str | bool) else float(value)
    except (TypeError, ValueError, RuntimeError):
        return math.nan


class _AccumulateGradients:
    optimizer = None

    def __init__(self, trainable: Mapping[str, Tensor]) -> None:
        self.kind = "none"
        self.groups = dict.fromkeys(trainable, 0)

    def prepare(self, state: Mapping[str, Tensor], has: Callable[[str], bool]) -> Update:
        update = Update()
        for name in self.groups:
            if has(f"{name}.grad"):
                parameter = state[name]
                gradient = _bindable(f"{name}.grad", parameter.grad, parameter)
                update.tensors[f"{name}.grad"] = gradient
                update.on_success.append(partial(setattr, parameter, "grad", gradient))
        return update

    def restore(self, state: Mapping[str, Tensor], update: Update) -> None:
        for name in self.groups:
            if f"{name}.grad" in update.tensors:
                state[name].grad = update.tensors[f"{name}.grad"]


class _ApplyOptimizer:
    def __init__(self, trainable: Mapping[str, Tensor], optimizer: Optimizer) -> None:
        self.optimizer = optimizer
        self._trainable = list(trainable)
        self.kind = kind_of(optimizer)
        self.groups = self._groups_of(trainable)
        if not self.groups:
            raise BerthError("the optimizer holds none of the model's trainable parameters")
        if any(trainable[name].dtype == torch.bfloat16 for name in self.groups):
            keep_state_wide(optimizer)

    def prepare(self, state: Mapping[str, Tensor], has: Callable[[str], bool]) -> Update:
        kind = kind_of(self.optimizer)
        if kind != self.kind and (kind, self.kind) != ("sgd", "momentum"):
            raise BerthError(f"the optimizer changed from {self.kind} to {kind} {COMPILE_AGAIN}")
        if self._groups_of({name: state[name] for name in self._trainable}) != self.groups:
            raise BerthError(f"the parameters that the optimizer holds changed {COMPILE_AGAIN}")
        self._refuse_strangers(state)

        update = Update()
        # A learning-rate scheduler warns unless it has seen the optimizer take a step.
        update.even_if_skipped.append(partial(setattr, self.optimizer, "_opt_called", True))
        for index, group in enumerate(self.optimizer.param_groups):
            members = {name: state[name] for name, own in self.groups.items() if own == index}
            steps = {
                name: self._lend_state(update, name, parameter, group)
                for name, parameter in members.items()
                if any(has(f"{name}.{slot}") for slot in _SLOTS[self.kind])
            }
            for name, parameter in members.items():
                if has(f"{name}.master"):
                    self._lend_master(update, name, parameter)
            for key, number in hyperparameters(group).items():
                if has(f"optimizer.{index}.{key}"):
                    update.numbers[f"optimizer.{index}.{key}"] = float(number)
            if has(name := f"optimizer.{index}.step"):
                device = next(iter(state.values())).device
                update.tensors[name] = torch.full(
                    (), _common_step(steps), dtype=torch.float64, device=device
                )
        return update

    def restore(self, state: Mapping[str, Tensor], update: Update) -> None:
        groups = self.optimizer.param_groups
        for index, group in enumerate(groups):
            set_hyperparameters(group, update.numbers, f"optimizer.{index}.")
        for name, index in self.groups.items():
            wanted = [
                *_SLOTS[self.kind],
                *(["master"] if state[name].dtype == torch.bfloat16 else []),
            ]
            slots = {s: update.tensors.get(f"{name}.{s}") for s in wanted}
            if not slots or any(tensor is None for tensor in slots.values()):
                continue
            parameter, group = state[name], groups[index]
            steps = update.tensors[f"optimizer.{index}.step"].item()
            if self.kind == "momentum" and not group["momentum"]:
                del slots["momentum_buffer"]
            # PyTorch's optimizers have no state before their first step. SGD counts none.
            master = slots.get("master")
            if not slots or not (steps or (master is not None and master.any())):
                self.optimizer.state.pop(parameter, None)
                continue
            if self.kind in ("adam", "adamw"):
                slots = {"step": _step_count(steps, parameter, group), **slots}
            self.optimizer.state[parameter].update(slots)

    def _refuse_strangers(self, state: Mapping[str, Tensor]) -> None:
        """Eager would update a parameter that the model does not use, if it has a gradient."""
        held = [x for group in self.optimizer.param_groups for x in group["params"]]
        if len(held) == len(self.groups):
            return
        own = set(map(id, state.values()))
        for parameter in held:
            if id(parameter) not in own and parameter.grad is not None:
                raise BerthError(
                    f"the optimizer holds a parameter of shape {list(parameter.shape)} that has a "
                    f"gradient, but is not the model's, and a step would not update it; {_USE_GRAD}"
                )

    def _groups_of(self, trainable: Mapping[str, Tensor]) -> dict[str, int]:
        groups = enumerate(self.optimizer.param_groups)
        held = {id(parameter): index for index, group in groups for parameter in group["params"]}
        return {name: held[id(tensor)] for name, tensor in trainable.items() if id(tensor) in held}

    def _lend_master(self, update: Update, name: str, parameter: Tensor) -> None:
        old = self.optimizer.state.get(parameter, {}).get("master")
        master = update.tensors[f"{name}.master"] = _slot(f"{name}.master", old, parameter)
        update.on_success.append(lambda: self.optimizer.state[parameter].update(master=master))

    def _lend_state(
        self, update: Update, name: str, parameter: Tensor, group: Mapping[str, Any]
    ) -> float:
        """Adds a parameter's optimizer state to `update`, and returns its count of steps."""
        old = self.optimizer.state.get(parameter, {})
        if self.kind == "momentum" and not group["momentum"]:
            update.tensors[f"{name}.momentum_buffer"] = _slot(name, None, parameter)
            return 0
        new = {s: _slot(f"{name}.{s}", old.get(s), parameter) for s in _SLOTS[self.kind]}
        update.tensors |= {f"{name}.{slot}": tensor for slot, tensor in new.items()}
        if self.kind == "momentum":  # Only the first step is special.
            steps = float(old.get("momentum_buffer") is not None)
        else:
            steps = float(old.get("step", 0))
            new = {"step": _step_count(steps + 1, parameter, group), **new}
        update.on_success.append(lambda: self.optimizer.state[parameter].update(new))
        return steps


_SLOTS = {
    "sgd": (),
    "momentum": ("momentum_buffer",),
    "adam": ("exp_avg", "exp_avg_sq"),
    "adamw": ("exp_avg", "exp_avg_sq"),
}


def kind_of(optimizer: Optimizer | None) -> str:
    """The driver's `--optimizer`. Refuses one that does more than that rule."""
    if optimizer is None:
        return "none"
    name = type(optimizer).__name__
    if type(optimizer) not in (SGD, Adam, AdamW):
        raise BerthError(f"Berth has torch.optim's SGD, Adam and AdamW, not {name}; {_USE_GRAD}")
    groups = optimizer.param_groups
    for option in ("amsgrad", "maximize", "differentiable"):
        if any(group.get(option) for group in groups):
            raise BerthError(f"Berth's {name} has no {option}=True; {_USE_GRAD}")
    hooks = optimizer._optimizer_step_pre_hooks, optimizer._optimizer_step_post_hooks
    for hook in chain(*(each.values() for each in (*hooks, *_GLOBAL_HOOKS))):
        raise defined_at(hook).error(f"a step cannot call the optimizer's hooks; {_USE_GRAD}")
    if (wrapper := _wrapper_of(optimizer.step)) is not None:
        raise defined_at(wrapper).error(
            f"optimizer.step is wrapped or replaced, and a step would not call that; {_USE_GRAD}"
        )
    if isinstance(optimizer, SGD):
        return "momentum" if any(group["momentum"] for group in groups) else "sgd"
    decoupled = {bool(group["decoupled_weight_decay"]) for group in groups}
    if len(decoupled) > 1:
        raise BerthError(f"the groups differ in decoupled_weight_decay; {_USE_GRAD}")
    return "adamw" if decoupled.pop() else "adam"


def _wrapper_of(step: Any) -> Any:
    """The outermost part of an optimizer's method that is not PyTorch's own, or None."""
    while step is not None and defined_at(step).file.startswith(TORCH):
        step = getattr(step, "__wrapped__", None)
    return step


def hyperparameters(group: Mapping[str, Any]) -> dict[str, Any]:
    keys = ("lr", "weight_decay", "eps", "momentum", "dampening", "nesterov")
    betas = zip(("beta1", "beta2"), group.get("betas", ()), strict=False)
    return {key: group[key] for key in keys if key in group} | dict(betas)


def set_hyperparameters(group: dict[str, Any], numbers: Mapping[str, float], prefix: str) -> None:
    values: dict[str, Any] = {}
    for key, old in hyperparameters(group).items():
        number = numbers.get(prefix + key, float(old))
        if isinstance(old, Tensor):
            values[key] = old.fill_(number)
        elif number == old:
            values[key] = old
        else:
            values[key] = bool(number) if isinstance(old, bool) else number
    if "betas" in group:
        values["betas"] = values.pop("beta1"), values.pop("beta2")
    group.update(values)


def _step_count(steps: float, parameter: Tensor, group: Mapping[str, Any]) -> Tensor:
    device = parameter.device if group["fused"] or group["capturable"] else "cpu"
    return torch.full((), steps, dtype=torch.float32, device=device)


def _common_step(steps: Mapping[str, float]) -> float:
    if len(set(steps.values())) > 1:
        behind, ahead = min(steps, key=steps.__getitem__), max(steps, key=steps.__getitem__)
        raise BerthError(
            f"the optimizer has taken more steps for '{ahead}' than for '{behind}', and a group "
            "shares one count; put them in groups of their own"
        )
    return next(iter(steps.values()), 0)


def _slot(name: str, tensor: Tensor | None, parameter: Tensor) -> Tensor:
    """The state of a bf16 parameter is f32, though eager steps may have left it in bf16."""
    if parameter.dtype != torch.bfloat16:
        return _bindable(name, tensor, parameter)
    if tensor is None:
        return torch.zeros_like(parameter, dtype=torch.float32)
    spec = replace(TensorSpec.of(name, parameter), dtype=torch.float32)
    was_rounded = isinstance(tensor, Tensor) and tensor.dtype == torch.bfloat16
    return readable(spec.check(tensor.float() if was_rounded else tensor, "tensor"))


def _bindable(name: str, tensor: Tensor | None, parameter: Tensor) -> Tensor:
    """`tensor` in the parameter's layout, or zeros if there is none yet."""
    if tensor is None:
        return torch.zeros_like(parameter)
    return readable(TensorSpec.of(name, parameter).check(tensor, "tensor"))
