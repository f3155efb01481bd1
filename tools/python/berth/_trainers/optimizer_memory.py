"""How many bytes any optimizer takes, found by letting a copy of it update scratch weights."""

import weakref
from collections import Counter, OrderedDict, defaultdict
from copy import copy
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from .._errors import BerthError
from .bounds import keeping_random_state


class _Meter(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.live = self.peak = 0
        self.works_on_all_at_once = False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        results = func(*args, **kwargs or {})
        self.works_on_all_at_once |= "_foreach_" in func.name()
        for storage in _storages_in(results) - _storages_in((args, kwargs)):
            self._count(storage.nbytes())
            weakref.finalize(storage, self._count, -storage.nbytes())
        return results

    def _count(self, size: int) -> None:
        self.live += size
        self.peak = max(self.peak, self.live)


def _storages_in(tree: Any) -> set[torch.UntypedStorage]:
    return {x.untyped_storage() for x in tree_leaves(tree) if isinstance(x, Tensor)}


def optimizer_bytes(optimizer: Optimizer) -> int:
    """Its state, and the temporaries of an update."""
    total = largest = 0
    for group in optimizer.param_groups:
        kinds = Counter((x.shape, x.dtype, x.device) for x in group["params"] if x.requires_grad)
        for (shape, dtype, device), count in kinds.items():
            meter = _measure(optimizer, group, torch.ones(shape, dtype=dtype, device=device))
            total += count * (meter.peak if meter.works_on_all_at_once else meter.live)
            largest = max(largest, 0 if meter.works_on_all_at_once else meter.peak - meter.live)
    return total + largest


def _measure(optimizer: Optimizer, group: dict[str, Any], weight: Tensor) -> _Meter:
    parameter = nn.Parameter(weight)
    parameter.grad = torch.ones_like(weight)
    scratch: Any = object.__new__(type(optimizer))
    vars(scratch).update(
        {
            name: OrderedDict() if "hooks" in name else copy(x)
            for name, x in vars(optimizer).items()
        },
        state=defaultdict(dict),
        param_groups=[{key: copy(x) for key, x in group.items()} | {"params": [parameter]}],
    )
    meter = _Meter()
    try:
        with keeping_random_state(), meter:
            type(optimizer).step(scratch)
    except Exception as error:
        name = type(optimizer).__name__
        raise BerthError(f"cannot tell how much memory {name} takes: {error}") from error
    return copy(meter)  # The scratch state is about to be freed.
