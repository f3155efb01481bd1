"""A model's parameters and buffers: found again for each step, so that none is ever stale."""

from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from operator import attrgetter, call, is_
from typing import Any

import torch
from torch import Tensor, nn
from torch._C._dynamo.guards import TensorGuards

from .._capture.holders import Slot, Table
from .._errors import COMPILE_AGAIN, BerthError
from .._inputs import Signature, TensorSpec, is_aligned, readable
from .._layouts import order_of
from . import foreign_layers, origins
from .steady import Placed


@dataclass(eq=False)
class StateTensor:
    spec: TensorSpec
    is_parameter: bool
    requires_grad: bool
    position: int
    is_persistent: bool
    """Whether `state_dict` has it."""
    order: tuple[int, ...] | None = None
    """Of its axes in memory, if the program takes it so and that is not row-major."""
    roams: bool = False
    """Whether a plan says on which device it lies."""
    places: dict[Hashable, Slot] = field(default_factory=dict)
    aliases: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.spec.name

    def get(self) -> Tensor:
        """The tensor that the model holds now, which must be as it was in all but its values."""
        first, *others = self.places.values()
        tensor = first.holder.get(first.key)
        is_free = self.roams and isinstance(tensor, Tensor)
        spec = replace(self.spec, device=tensor.device) if is_free else self.spec
        spec.check(tensor, "parameter" if self.is_parameter else "buffer")
        for other in others:
            if other.holder.get(other.key) is not tensor:
                raise BerthError(f"'{self.name}' was untied from '{other}' {COMPILE_AGAIN}")
        if tensor.requires_grad != self.requires_grad:
            raise BerthError(f"requires_grad of '{self.name}' changed {COMPILE_AGAIN}")
        return tensor  # type: ignore[no-any-return]

    def put(self, tensor: Tensor) -> None:
        for holder, key in self.places.values():
            holder.put(key, tensor)


class ModelState:
    def __init__(self, model: nn.Module, *, roams: bool = False, in_place: bool = True) -> None:
        """With `roams`, a plan says where the tensors lie. With `in_place`, it runs on them."""
        if not isinstance(model, nn.Module):
            raise BerthError(f"the model must be a torch.nn.Module, not a {type(model).__name__}")
        if isinstance(model, nn.parallel.DistributedDataParallel):
            raise BerthError(
                "a step averages gradients over ranks by itself; pass the model's .module, not its "
                "DistributedDataParallel wrapper"
            )
        self.model = model
        self._in_place = in_place
        self.changing: set[str] = set()
        """The tensors that forward writes."""
        self.tensors: list[StateTensor] = []
        self._by_name: dict[str, StateTensor] = {}
        self._by_identity: dict[int, tuple[Tensor, StateTensor]] = {}
        self._modules = dict(model.named_modules(remove_duplicate=False))
        foreign_layers.admit(self._modules)
        self._last: _Seen | None = None
        for path, module in self._modules.items():
            for table in (module._parameters, module._buffers):
                for key, tensor in table.items():
                    if tensor is not None:
                        name = f"{path}.{key}" if path else key
                        is_parameter = table is module._parameters
                        persists = key not in module._non_persistent_buffers_set
                        self._add(name, tensor, _named(table, key, name), is_parameter, persists)
        for entry in self.tensors:
            entry.roams = roams

    def named(self, name: str) -> StateTensor:
        return self._by_name[name]

    def has(self, name: str) -> bool:
        return name in self._by_name

    def identities(self) -> Collection[int]:
        return self._by_identity.keys()

    def knows(self, tensor: Tensor) -> bool:
        return id(tensor) in self._by_identity

    def may_be_elsewhere(self, tensor: Tensor) -> bool:
        return self.knows(tensor) and self._by_identity[id(tensor)][1].roams

    def name_for(self, tensor: Tensor) -> str | None:
        """Its name as a parameter, a buffer or an attribute of a module."""
        if self.knows(tensor):
            return self._by_identity[id(tensor)][1].name
        for path, module in self._modules.items():
            for key, attribute in vars(module).items():
                if attribute is tensor:
                    return f"{path}.{key}" if path else key
        return None

    def adopt(self, name: str, tensor: Tensor, slots: Sequence[Slot]) -> StateTensor:
        """Takes on a tensor that the model uses, registered or not, and the slots that hold it."""
        if not self.knows(tensor):
            # Each trace numbers such tensors afresh.
            while name in self._by_name:
                name += "_"
            place = slots[0] if slots else _named({name: tensor}, name, name)
            self._add(name, tensor, place, tensor.requires_grad, is_persistent=False)
        entry = self._by_identity[id(tensor)][1]
        for slot in slots:
            entry.places.setdefault(slot.identity, slot)
        self._last = None
        return entry

    def make_contiguous(self, *, only_on_paper: bool = False) -> None:
        """For a plan that divides tensors by the positions that their elements have in files."""
        for entry in self.tensors:
            if entry.order and not only_on_paper:
                entry.get().data = entry.get().detach().contiguous()
            entry.order = None

    def disown(self, tensor: Tensor, used: Collection[StateTensor]) -> None:
        """For a buffer that forward replaces by something of another shape, and does not use."""
        if self.knows(tensor) and (entry := self._by_identity[id(tensor)][1]) not in used:
            self.keep_only(lambda other: other is not entry)

    def keep_only(self, wanted: Callable[[StateTensor], bool]) -> None:
        self.tensors = list(filter(wanted, self.tensors))
        self._by_identity = {key: x for key, x in self._by_identity.items() if wanted(x[1])}
        self._last = None

    def device_with(self, signatures: Iterable[tuple[str, Signature]]) -> torch.device:
        """The one device of the parameters and the inputs."""
        parameters = (x.spec for x in self.tensors if x.is_parameter and not x.roams)
        specs = list(chain(parameters, *(signature.tensors for _, signature in signatures)))
        for spec in specs:
            if spec.device != specs[0].device:
                raise BerthError(
                    f"'{specs[0].name}' is on {specs[0].device}, but '{spec.name}' is on "
                    f"{spec.device}; a step runs on one device"
                )
        return specs[0].device if specs else torch.device("cpu")

    def require_same_modules(self) -> None:
        now = dict(self.model.named_modules(remove_duplicate=False))
        for name in sorted(now.keys() | self._modules.keys()):
            if now.get(name) is not self._modules.get(name):
                raise BerthError(f"module '{name}' changed {COMPILE_AGAIN}")

    def current(self, *, allow_hooks: bool = False) -> dict[str, Tensor]:
        """The tensors to bind. Refuses any change to them that the step would not follow."""
        if self._last and self._last.still_holds():
            return dict(self._last.tensors)
        tensors = {entry.name: entry.get() for entry in self.tensors}
        copies = {}
        for name, tensor in tensors.items():
            if self._needs_copy(self._by_name[name], tensor):
                copies[name] = readable(tensor)
            if has_gradient_hook(tensor) and not allow_hooks:
                raise BerthError(f"'{name}' has a gradient hook, which a step cannot call")
            if not is_aligned(tensor):
                tensor.data = tensor.data.clone()
        self._by_identity = {id(tensors[x.name]): (tensors[x.name], x) for x in self.tensors}
        is_plain = not copies and not any(map(has_gradient_hook, tensors.values()))
        self._last = _Seen(self.tensors, tensors) if is_plain else None
        return tensors | copies

    def _needs_copy(self, entry: StateTensor, tensor: Tensor) -> bool:
        """One that has gaps, as a slice may, can only be read through a copy."""
        if order_of(tensor) != entry.order:
            raise BerthError(f"the memory format of '{entry.name}' changed {COMPILE_AGAIN}")
        has_gaps = entry.order is None and not tensor.is_contiguous()
        if has_gaps and (entry.requires_grad or entry.name in self.changing):
            raise BerthError(
                f"'{entry.name}' has gaps or overlaps in its memory, and a step changes it where "
                "it lies; give it storage of its own, with .data = .data.contiguous()"
            )
        return has_gaps

    def renew(self, names: Sequence[str], tensors: dict[str, Tensor]) -> None:
        """Eager gives these buffers new tensors, so whoever holds an old one sees no change."""
        for name in names:
            entry, old = self._by_name[name], tensors[name]
            new = tensors[name] = old.clone()
            entry.put(new)
            self._by_identity.pop(id(old), None)
            self._by_identity[id(new)] = new, entry
        if names and self._last:
            self._last = _Seen(self.tensors, dict(tensors))

    def _add(
        self, name: str, tensor: Tensor, place: Slot, is_parameter: bool, is_persistent: bool
    ) -> None:
        if self.knows(tensor):
            entry = self._by_identity[id(tensor)][1]
            entry.aliases.append(name)
            entry.is_persistent |= is_persistent
        elif nn.parameter.is_lazy(tensor):
            raise BerthError(f"'{name}' has no shape yet; run the model once first")
        elif tensor.requires_grad and not is_parameter:
            raise BerthError(f"'{name}' requires a gradient, but is not a parameter of the model")
        else:
            spec = TensorSpec.of(name, tensor)
            entry = StateTensor(
                spec, is_parameter, tensor.requires_grad, len(self._by_name), is_persistent
            )
            entry.order = order_of(tensor) if self._in_place else None
            self._by_identity[id(tensor)] = tensor, entry
            self.tensors.append(entry)
            origins.note_seen(tensor)
        entry.places[place.identity] = place
        self._by_name[name] = entry


class _Seen:
    """The tensors as they last passed every check, to be compared a whole column at a time."""

    def __init__(self, entries: Sequence[StateTensor], tensors: dict[str, Tensor]) -> None:
        self.tensors = tensors
        places = [(slot, tensors[x.name]) for x in entries for slot in x.places.values()]
        self._getters = [
            holder.target.get if type(holder.target) is dict else holder.get
            for (holder, _), _ in places
        ]
        self._keys = [slot.key for slot, _ in places]
        self._held = [tensor for _, tensor in places]
        self._placed = Placed(tensors.values())
        self._trainable = [tensor for tensor in tensors.values() if tensor.requires_grad]
        # Of types, devices, shapes, strides and requires_grad.
        self._guards = TensorGuards(
            *tensors.values(), dynamic_dims_sizes=None, dynamic_dims_strides=None
        )

    def still_holds(self) -> bool:
        return (
            all(map(is_, map(call, self._getters, self._keys), self._held))
            and self._guards.check(*self._placed.tensors)
            and self._placed.have_stayed()
            and not any(map(attrgetter("_backward_hooks"), self._trainable))
            and not any(map(attrgetter("_post_accumulate_grad_hooks"), self._trainable))
        )


class _Registered(Table):
    def name_of(self, key: Any) -> str:
        return str(self)


def _named(table: dict[str, Any], key: str, name: str) -> Slot:
    holder = _Registered(table, path=name)
    holder.before = {}
    return Slot(holder, key)


def has_gradient_hook(tensor: Tensor) -> bool:
    return bool(tensor._backward_hooks or tensor._post_accumulate_grad_hooks)
