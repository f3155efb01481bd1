"""Swaps a model's frozen weights for codes and scales, and back."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple, TypeVar, cast

from torch import nn

from . import _codes
from ._errors import BerthError
from ._experts import QuantizedExperts, is_stack_of_experts
from ._quantized import Quantized, is_transposed, require_finite
from ._runtime.rules import rules
from ._spelling import checks_keywords

_Model = TypeVar("_Model", bound=nn.Module)


class _Holder(NamedTuple):
    """A module that has a parameter, under the model's name for that."""

    name: str
    module: nn.Module
    key: str

    def multiplies(self) -> bool:
        is_layer = isinstance(self.module, nn.Linear) or is_transposed(self.module)
        return is_layer and self.key == "weight"

    def looks_up(self) -> bool:
        layer = self.module
        return isinstance(layer, nn.Embedding) and layer.max_norm is None and self.key == "weight"

    @property
    def weight(self) -> nn.Parameter:
        return self.module.get_parameter(self.key)

    def stacks_experts(self) -> bool:
        return is_stack_of_experts(self.module, self.weight)

    def matches(self, pattern: str) -> bool:
        return bool(rules().berth_name_matches(pattern.encode(), self.name.encode()))


@checks_keywords
def quantize(model: _Model, format: _codes.Format, *, skip: Iterable[str] = ()) -> _Model:
    """Replaces the frozen weights of linear layers and experts by codes and scales, in place.

    The model still runs in eager, and may be on `meta`. An embedding that is tied to such a layer
    shares its codes. Returns `model`.

    Args:
        model: `requires_grad` says what is frozen.
        format: "int8", or "nf4" for 4 bits.
        skip: Modules to leave alone, such as "lm_head" or "layers.0.*_proj".
    """
    if not _codes.block_bytes(format):
        raise BerthError(f"weights are quantized to 'int8' or 'nf4', not {format!r}")
    ties = _holders_by_parameter(model)
    for pattern in [skip] if isinstance(skip, str) else skip:
        if not any(each.matches(pattern) for tie in _holders_by_parameter(model) for each in tie):
            raise BerthError(f"cannot skip '{pattern}': no parameter has such a name")
        ties = [tie for tie in ties if not any(each.matches(pattern) for each in tie)]
    ties = [tie for tie in ties if _gains(tie, format)]
    if not ties:
        raise BerthError(
            "there is nothing to quantize: no frozen weight of a linear layer would become "
            "smaller; freeze the weights first, with requires_grad_(False)"
        )
    for first, *_ in ties:
        require_finite(first.name, first.weight)
    for tie in ties:
        if tie[0].stacks_experts():
            QuantizedExperts._encode_stack(tie[0].module, tie[0].key, format)
        else:
            Quantized._encode_weight(list(dict.fromkeys(each.module for each in tie)), format)
    return model


@checks_keywords
def dequantize(model: _Model) -> _Model:
    """Gives each quantized layer an ordinary frozen weight, with the values that its codes have.

    Returns `model`, whose adapters can then be merged.
    """
    for tie in _holders_by_parameter(model):
        layers = dict.fromkeys(
            each.module
            for each in tie
            if isinstance(each.module, Quantized) and each.key == "weight_codes"
        )
        if layers:
            weight = nn.Parameter(
                next(iter(layers))._decode_weight().contiguous(), requires_grad=False
            )
            for layer in layers:
                layer._restore_weight(weight)
    for module in model.modules():
        if isinstance(module, QuantizedExperts):
            module._restore_stacks()
    return model


def unquantized_outline(model: nn.Module) -> nn.Module:
    """A stand-in that shares the model's tensors, but has quantized weights whole, on `meta`."""
    made: dict[int, Any] = {}

    def stand_in(module: nn.Module) -> nn.Module:
        if id(module) not in made:
            copy = made[id(module)] = object.__new__(type(module))
            vars(copy).update(vars(module), _parameters=dict(module._parameters))
            copy._modules = {
                key: None if x is None else stand_in(x) for key, x in module._modules.items()
            }
            is_quantized = isinstance(module, Quantized | QuantizedExperts)
            for key, x in module._parameters.items() if is_quantized else ():
                if x is not None and key.endswith(("_codes", "_scales")):
                    outline = nn.Parameter(x.to("meta"), requires_grad=False)
                    copy._parameters[key] = made.setdefault(id(x), outline)
        return cast(nn.Module, made[id(module)])

    return dequantize(stand_in(model))


def _holders_by_parameter(model: nn.Module) -> list[list[_Holder]]:
    """Keeps no parameter, so that each is freed as soon as it is replaced."""
    if not isinstance(model, nn.Module):
        raise BerthError(f"the model must be a torch.nn.Module, not a {type(model).__name__}")
    holders = defaultdict(list)
    for path, module in model.named_modules(remove_duplicate=False):
        for key, parameter in module.named_parameters(recurse=False, remove_duplicate=False):
            holders[id(parameter)].append(_Holder(f"{path}.{key}" if path else key, module, key))
    return list(holders.values())


def _gains(tie: list[_Holder], format: _codes.Format) -> bool:
    """Whether the weight is frozen, and all that hold it can share smaller codes instead."""
    is_stack = tie[0].stacks_experts() and len({(x.module, x.key) for x in tie}) == 1
    if not is_stack and not (
        any(each.multiplies() for each in tie)
        and all(each.multiplies() or each.looks_up() for each in tie)
        and len({is_transposed(each.module) for each in tie}) == 1
    ):
        return False
    weight = tie[0].weight
    if weight.requires_grad or nn.parameter.is_lazy(weight) or not weight.is_floating_point():
        return False
    outline = (weight.t() if is_transposed(tie[0].module) else weight).to("meta").flatten(0, -2)
    return sum(part.nbytes for part in _codes.encode(outline, format)) < weight.nbytes
