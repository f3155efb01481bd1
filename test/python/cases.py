"""Compares many small functions with eager, forward and gradient, in one build."""

import copy

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

import berth
from berth._lowering import Imported
from berth._matching import AllInF64, mismatches
from berth._shapes import Signatures
from berth._state.model import ModelState


class Case(nn.Module):
    """Keeps a function's results in buffers, and returns a random projection of them.

    Its tensor arguments become parameters if they require a gradient, and else buffers.
    """

    def __init__(self, function, /, *args, **kwargs):
        super().__init__()
        self.function = function
        leaves, self.structure = tree_flatten((args, kwargs), is_leaf=_is_size)
        self.leaves = [None if isinstance(leaf, Tensor) else leaf for leaf in leaves]
        for position, leaf in enumerate(leaves):
            if isinstance(leaf, Tensor):
                own = leaf.detach().clone(memory_format=torch.contiguous_format)
                wrap = nn.Parameter if leaf.requires_grad else nn.Buffer
                setattr(self, f"operand{position}", wrap(own))
        for position, result in enumerate(copy.deepcopy(self).call()):
            self.register_buffer(f"result{position}", torch.zeros(result.shape, dtype=result.dtype))
            if result.requires_grad:
                self.register_buffer(f"direction{position}", torch.randn(result.shape))

    def call(self):
        leaves = [getattr(self, f"operand{i}", leaf) for i, leaf in enumerate(self.leaves)]
        args, kwargs = tree_unflatten(leaves, self.structure)
        return [x for x in tree_leaves(self.function(*args, **kwargs)) if isinstance(x, Tensor)]

    def forward(self):
        terms = []
        for position, result in enumerate(self.call()):
            getattr(self, f"result{position}").copy_(result.detach())
            if hasattr(self, f"direction{position}"):
                terms.append((result * getattr(self, f"direction{position}")).sum())
        return terms

    def gradients(self):
        with_elements = ((name, p) for name, p in self.named_parameters() if p.numel())
        return {f"{name}.grad": p.grad for name, p in with_elements if p.grad is not None}


def _is_size(leaf):
    return isinstance(leaf, torch.Size)


class Together(nn.Module):
    def __init__(self, cases):
        super().__init__()
        self.cases = nn.ModuleList(cases)
        self.anchor = nn.Parameter(torch.zeros(()))  # In case that nothing else has a gradient.

    def forward(self):
        return sum((term for case in self.cases for term in case()), self.anchor * 1)


def _differences(ours, eager, exact):
    found = mismatches(*(case.gradients() for case in (ours, eager, exact)))
    for name, buffer in ours.named_buffers():
        if buffer.is_floating_point():
            found += mismatches(*({name: case.get_buffer(name)} for case in (ours, eager, exact)))
        elif not torch.equal(buffer, eager.get_buffer(name)):
            found.append(f"{name} differs")
    return found


def refusal(case):
    """The importer's error for a case, if it has one."""
    try:
        Imported(ModelState(Together([case])), Signatures(())).add_training()
    except berth.BerthError as error:
        return str(error)
    return None


def failures(cases):
    """A line for each of the named cases that does not compile, or does not match eager."""
    model = Together(cases.values())
    ours, eager, exact = (copy.deepcopy(model) for _ in range(3))
    try:
        berth.compile(ours, ())()
    except berth.BerthError as error:
        if len(cases) == 1:
            return [f"{name}: {error}" for name in cases]
        items = list(cases.items())
        halves = failures(dict(items[: len(items) // 2])), failures(dict(items[len(items) // 2 :]))
        return [*halves[0], *halves[1]] or [f"only together: {error}"]
    eager().backward()
    with AllInF64():
        exact.double()().backward()
    return [
        f"{name}: {difference}"
        for name, *three in zip(cases, ours.cases, eager.cases, exact.cases, strict=True)
        for difference in _differences(*three)
    ]
