"""What a step does with its gradients: add them to `.grad`, or apply a `torch.optim` optimizer.

Either way the step works on PyTorch's own tensors, in PyTorch's own format, so that eager steps
and `state_dict()` can be mixed with it.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from operator import attrgetter
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.optim import SGD, Adam, AdamW, Optimizer
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks

from .._capture.frames import TORCH, defined_at
from .._errors import COMPILE_AGAIN, BerthError
from .._inputs import TensorSpec
from .._layouts import laid_out_like
from .._lowering.ir import HALVES
from .._runtime.instance import Instance
from . import eight_bit
from .masters import keep_state_wide
from .model import ModelState
from .steady import Placed, SteadyOptimizer, are_same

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
    counts: list[Tensor] = field(default_factory=list)
    """For each group, the `step` of all its parameters."""


class Updates(Protocol):
    kind: str
    """The driver's `--optimizer`."""
    groups: dict[str, int]
    """The group of each parameter that trains."""

    @property
    def optimizer(self) -> Optimizer | None: ...

    def prepare(self, state: Mapping[str, Tensor], instance: Instance) -> Update:
        """A program has no state for what the loss does not reach."""

    def prepare_step(self, state: Mapping[str, Tensor], instance: Instance) -> Update:
        """The same for a step, which can mostly use again what the one before it did."""

    def restore(self, state: Mapping[str, Tensor], instance: Instance, update: Update) -> None:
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
        self._owners: list[str] = []
        self._last: dict[str, Tensor] = {}
        self._placed = Placed(())

    def prepare_step(self, state: Mapping[str, Tensor], instance: Instance) -> Update:
        gradients = map(attrgetter("grad"), map(state.__getitem__, self._owners))
        if self._last and are_same(gradients, self._placed.tensors) and self._placed.have_stayed():
            return Update(dict(self._last))
        update = self.prepare(state, instance)
        self._owners = [instance.bindings[name].owner for name in update.tensors]
        self._last, self._placed = dict(update.tensors), Placed(update.tensors.values())
        return update

    def prepare(self, state: Mapping[str, Tensor], instance: Instance) -> Update:
        update = Update()
        for name in self.groups:
            for bound in instance.bindings.slots_of(name).values():
                parameter = state[name]
                gradient = update.tensors[bound] = _slot(instance, bound, parameter.grad, parameter)
                update.on_success.append(partial(setattr, parameter, "grad", gradient))
        return update

    def restore(self, state: Mapping[str, Tensor], instance: Instance, update: Update) -> None:
        for name in self.groups:
            for bound in instance.bindings.slots_of(name).values():
                state[name].grad = update.tensors[bound]


class _ApplyOptimizer:
    def __init__(self, trainable: Mapping[str, Tensor], optimizer: Optimizer) -> None:
        self.optimizer = optimizer
        self._trainable = list(trainable)
        self.kind = kind_of(optimizer)
        self.groups = self._groups_of(trainable)
        if not self.groups:
            raise BerthError("the optimizer holds none of the model's trainable parameters")
        if any(trainable[name].dtype in HALVES for name in self.groups):
            keep_state_wide(optimizer)
        self._steady: SteadyOptimizer | None = None
        self._trained: list[Tensor] = []
        self._strangers: list[Tensor] = []

    def prepare_step(self, state: Mapping[str, Tensor], instance: Instance) -> Update:
        trained = list(map(state.__getitem__, self._trainable))
        steady = self._steady
        # Without momentum a group has no state, and starts afresh once it is given some.
        groups = self.optimizer.param_groups
        is_paused = self.kind == "momentum" and not all(group["momentum"] for group in groups)
        if steady and not is_paused and are_same(trained, self._trained) and steady.holds():
            update = self._begin(instance)
            update.tensors, update.on_success = dict(steady.tensors), [steady.count_update]
            return update

        self._steady, self._trained = None, trained
        update = self.prepare(state, instance)
        tensors = dict(update.tensors)

        def settle() -> None:
            self._steady = SteadyOptimizer(self.optimizer, tensors, update.counts)

        # The counts of bitsandbytes are Python's numbers.
        update.on_success += [] if is_paused or self.kind == "adamw8bit" else [settle]
        return update

    def prepare(self, state: Mapping[str, Tensor], instance: Instance) -> Update:
        if self._groups_of({name: state[name] for name in self._trainable}) != self.groups:
            raise BerthError(f"the parameters that the optimizer holds changed {COMPILE_AGAIN}")
        own = set(map(id, state.values()))
        groups = self.optimizer.param_groups
        self._strangers = [x for group in groups for x in group["params"] if id(x) not in own]
        update = self._begin(instance)
        for index, group in enumerate(groups):
            members = {name: state[name] for name, own in self.groups.items() if own == index}
            steps = self._lend_states(update, members, instance, group)
            if name := instance.bindings.slots_of(index).get("step"):
                device = instance.device
                update.tensors[name] = torch.full((), steps, dtype=torch.float64, device=device)
        return update

    def _begin(self, instance: Instance) -> Update:
        """With the hyperparameters as they are now."""
        kind = kind_of(self.optimizer)
        if kind != self.kind and (kind, self.kind) != ("sgd", "momentum"):
            raise BerthError(f"the optimizer changed from {self.kind} to {kind} {COMPILE_AGAIN}")
        self._refuse_strangers()
        update = Update()
        # A learning-rate scheduler warns unless it has seen the optimizer take a step.
        update.even_if_skipped.append(partial(setattr, self.optimizer, "_opt_called", True))
        for index, group in enumerate(self.optimizer.param_groups):
            slots, numbers = instance.bindings.slots_of(index), hyperparameters(group)
            update.numbers |= {slots[key]: float(numbers[key]) for key in numbers if key in slots}
        return update

    def restore(self, state: Mapping[str, Tensor], instance: Instance, update: Update) -> None:
        groups = self.optimizer.param_groups
        for index, group in enumerate(groups):
            set_hyperparameters(group, update.numbers, f"optimizer.{index}.")
        for name, index in self.groups.items():
            slots = {
                slot: update.tensors[x] for slot, x in instance.bindings.slots_of(name).items()
            }
            if not slots:
                continue
            parameter, group = state[name], groups[index]
            steps = update.tensors[instance.bindings.slots_of(index)["step"]].item()
            if self.kind == "momentum" and not group["momentum"]:
                del slots["momentum_buffer"]
            # PyTorch's optimizers have no state before their first step. SGD counts none.
            master = slots.get("master")
            if not slots or not (
                steps or (master is not None and (master.is_meta or master.any()))
            ):
                self.optimizer.state.pop(parameter, None)
                continue
            if self.kind in ("adam", "adamw"):
                slots = {"step": _step_count(steps, instance.device, group), **slots}
            self.optimizer.state[parameter].update(
                slots | self._of_eight_bit(steps, slots, instance)
            )

    def _of_eight_bit(
        self, steps: float, slots: dict[str, Tensor], instance: Instance
    ) -> dict[str, Any]:
        if self.kind != "adamw8bit":
            return {}
        return {
            "step": int(steps),
            **eight_bit.level_tables(self.optimizer, slots, instance.device),
        }

    def _refuse_strangers(self) -> None:
        """Eager would update a parameter that the model does not use, if it has a gradient."""
        for parameter in self._strangers:
            if parameter.grad is not None:
                raise BerthError(
                    f"the optimizer holds a parameter of shape {list(parameter.shape)} that has a "
                    f"gradient, but is not the model's, and a step would not update it; {_USE_GRAD}"
                )

    def _groups_of(self, trainable: Mapping[str, Tensor]) -> dict[str, int]:
        groups = enumerate(self.optimizer.param_groups)
        held = {id(parameter): index for index, group in groups for parameter in group["params"]}
        return {name: held[id(tensor)] for name, tensor in trainable.items() if id(tensor) in held}

    def _lend_states(
        self,
        update: Update,
        members: Mapping[str, Tensor],
        instance: Instance,
        group: Mapping[str, Any],
    ) -> float:
        """Adds the optimizer state of a group to `update`, and returns its count of steps."""
        members = {name: x for name, x in members.items() if instance.bindings.slots_of(name)}
        old = {name: self.optimizer.state.get(x, {}) for name, x in members.items()}
        new: dict[str, dict[str, Tensor]] = {name: {} for name in members}
        steps, paused = 0.0, None
        if self.kind == "momentum" and not group["momentum"]:
            paused = "momentum_buffer"
        elif self.kind == "momentum":  # Only the first step is special.
            steps = _common_step({n: x.get("momentum_buffer") is not None for n, x in old.items()})
        elif self.kind != "sgd":
            steps = _common_step({name: slots.get("step", 0) for name, slots in old.items()})
        if self.kind in ("adam", "adamw") and members:
            # As views of one tensor, they all advance at once.
            counts = _step_count(steps + 1, instance.device, group).repeat(len(members))
            new = {name: {"step": x} for name, x in zip(members, counts, strict=True)}
            update.counts.append(counts)
        for name, parameter in members.items():
            for slot, bound in instance.bindings.slots_of(name).items():
                if slot == paused:
                    update.tensors[bound] = _slot(instance, bound, None, parameter)
                else:
                    tensor = _slot(instance, bound, old[name].get(slot), parameter)
                    update.tensors[bound] = new[name][slot] = tensor

        def hand_over() -> None:
            for name in filter(new.get, members):
                more = self._of_eight_bit(steps + 1, new[name], instance)
                self.optimizer.state[members[name]].update(new[name] | more)

        update.on_success.append(hand_over)
        return steps


def kind_of(optimizer: Optimizer | None) -> str:
    """The driver's `--optimizer`. Refuses one that does more than that rule."""
    if optimizer is None:
        return "none"
    name = type(optimizer).__name__
    is_eight_bit = eight_bit.is_eight_bit(optimizer)
    if type(optimizer) not in (SGD, Adam, AdamW) and not is_eight_bit:
        raise BerthError(
            "Berth has torch.optim's SGD, Adam and AdamW and bitsandbytes' AdamW8bit, "
            f"not {name}; {_USE_GRAD}"
        )
    if is_eight_bit and (setting := eight_bit.unusual_setting(optimizer)):
        raise BerthError(f"Berth's {name} takes no {setting}; {_USE_GRAD}")
    groups = optimizer.param_groups
    for option in ("amsgrad", "maximize", "differentiable"):
        if any(group.get(option) for group in groups):
            raise BerthError(f"Berth's {name} has no {option}=True; {_USE_GRAD}")
    hooks = optimizer._optimizer_step_pre_hooks, optimizer._optimizer_step_post_hooks
    for hook in chain(*(each.values() for each in (*hooks, *_GLOBAL_HOOKS))):
        raise defined_at(hook).error(f"a step cannot call the optimizer's hooks; {_USE_GRAD}")
    if (wrapper := _wrapper_of(optimizer.step)) is not None and not eight_bit.is_own_step(wrapper):
        raise defined_at(wrapper).error(
            f"optimizer.step is wrapped or replaced, and a step would not call that; {_USE_GRAD}"
        )
    if is_eight_bit:
        return "adamw8bit"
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


def _step_count(steps: float, device: torch.device, group: Mapping[str, Any]) -> Tensor:
    is_on_device = group["fused"] or group["capturable"]
    return torch.full((), steps, dtype=torch.float32, device=device if is_on_device else "cpu")


def _common_step(counts: Mapping[str, Any]) -> float:
    on_gpu = {name: x for name, x in counts.items() if isinstance(x, Tensor) and not x.is_cpu}
    read = torch.stack(list(on_gpu.values())).tolist() if on_gpu else []  # With one wait for all.
    steps = {
        name: float(x) for name, x in {**counts, **dict(zip(on_gpu, read, strict=True))}.items()
    }
    if len(set(steps.values())) > 1:
        behind, ahead = min(steps, key=steps.__getitem__), max(steps, key=steps.__getitem__)
        raise BerthError(
            f"the optimizer has taken more steps for '{ahead}' than for '{behind}', and a group "
            "shares one count; put them in groups of their own"
        )
    return next(iter(steps.values()), 0)


def _slot(instance: Instance, name: str, tensor: Tensor | None, parameter: Tensor) -> Tensor:
    """`tensor` as the program takes it, or zeros if there is none yet.

    The state of a 16-bit parameter is f32, though eager steps may have left it narrow.
    """
    if tensor is None:
        return instance.zeros(name, parameter)
    binding, device = instance.bindings[name], parameter.device
    if isinstance(tensor, Tensor):
        tensor = tensor.to(binding.dtype) if tensor.dtype == parameter.dtype in HALVES else tensor
        device = tensor.device if instance.spaces else device
    TensorSpec(name, binding.shape, binding.dtype, device).check(tensor, "tensor")
    return laid_out_like(tensor, parameter)
