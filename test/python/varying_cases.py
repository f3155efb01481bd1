"""Runs cases with their tensors as inputs, at smaller sizes than they were compiled for."""

import contextlib
import random

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_unflatten

import berth
from berth._lowering import Imported
from berth._matching import mismatches
from berth._outputs import Outputs
from berth._shapes import Signatures
from berth._state.model import ModelState

SIZES_IN_A_BUILD = 60
ROUNDS = 3


class Varying:
    def __init__(self, case):
        self.case = case
        places = (f"operand{i}" for i in range(len(case.leaves)))
        self.example = {name: getattr(case, name) for name in places if hasattr(case, name)}
        signatures = Signatures(([self.example],), gradients=True, dynamic=True)
        imported = Imported(ModelState(_Together([self])), signatures)
        self.guard = imported.add("function", "split", Outputs).entries["function"].guard
        self.domain = self.guard._domain

    def __call__(self, operands):
        own = {name: x.clone() for name, x in operands.items()}  # Some functions work in place.
        leaves = [own.get(f"operand{i}", leaf) for i, leaf in enumerate(self.case.leaves)]
        args, kwargs = tree_unflatten(leaves, self.case.structure)
        results = tree_leaves(self.case.function(*args, **kwargs))
        return [x * 1 if x.dtype != torch.bool else ~x for x in results if isinstance(x, Tensor)]

    def smaller(self, rng, *, least):
        """Operands that the step admits, and that eager takes."""
        for attempt in range(20):
            sizes = {
                symbol: rng.randint(x.lowest, x.lowest if least and not attempt else x.highest)
                for symbol, x in self.domain.ranges.items()
            }
            operands = {name: x.detach() for name, x in self.example.items()}
            for (name, axis), symbol in self.domain.symbols.items():
                name = name.rpartition(".")[2]
                operands[name] = operands[name].narrow(axis, 0, self.domain.at(symbol, sizes))
            with contextlib.suppress(RuntimeError, IndexError, ValueError, AssertionError):
                if not self.guard._first_missed(self.guard._paths[0][0], sizes):
                    self(operands)
                    return operands
        return self.example

    def leaves(self, operands, dtype=None):
        return {
            name: x.detach()
            .to(dtype if x.is_floating_point() else None, copy=True)
            .requires_grad_(self.example[name].requires_grad)
            for name, x in operands.items()
        }


class _Together(nn.Module):
    def __init__(self, cases):
        super().__init__()
        self.cases = cases

    def forward(self, operands):
        return [case(own) for case, own in zip(self.cases, operands, strict=True)]


def _outcomes(function, cases, operands, dtype=None):
    leaves = [case.leaves(own, dtype) for case, own in zip(cases, operands, strict=True)]
    results = function(leaves)
    generator = torch.Generator().manual_seed(0)
    floats = [x for x in tree_leaves(results) if x.is_floating_point()]
    terms = [(x * torch.randn(x.shape, generator=generator)).sum() for x in floats]
    sum(terms, torch.zeros((), requires_grad=True)).backward()
    return [
        {f"result{i}": x.detach() for i, x in enumerate(own)}
        | {f"{name}.grad": x.grad for name, x in given.items() if x.grad is not None and x.numel()}
        for own, given in zip(results, leaves, strict=True)
    ]


def _differences(ours, eager, exact):
    shapes = [{name: x.shape for name, x in each.items()} for each in (ours, eager)]
    if shapes[0] != shapes[1]:
        return [f"{shapes[0]}, not {shapes[1]}"]
    floats = [name for name, x in ours.items() if x.is_floating_point()]
    found = mismatches(*({name: each[name] for name in floats} for each in (ours, eager, exact)))
    return found + [x for x in ours if x not in floats and not torch.equal(ours[x], eager[x])]


def _failures_in_one_build(named):
    cases, rng, found = list(named.values()), random.Random(0), []
    model = _Together(cases)
    try:
        function = berth.function(model, ([x.leaves(x.example) for x in cases],), dynamic=True)
        for turn in range(ROUNDS):
            operands = [case.smaller(rng, least=not turn) for case in cases]
            runs = (function, None), (model, None), (model, torch.float64)
            outcomes = (_outcomes(run, cases, operands, dtype) for run, dtype in runs)
            for name, own, *three in zip(named, operands, *outcomes, strict=True):
                shapes = [list(x.shape) for x in own.values()]
                found += [f"{name} at {shapes}: {each}" for each in _differences(*three)]
    except berth.BerthError as error:
        if len(named) == 1:
            return [f"{name}: {error}" for name in named]
        items = list(named.items())
        halves = items[: len(items) // 2], items[len(items) // 2 :]
        return [x for half in halves for x in _failures_in_one_build(dict(half))] or [str(error)]
    return found


def failures(labelled_cases):
    """A line for each case that does not import, or at some sizes does not match eager."""
    found, builds = [], [{}]
    for label, case in labelled_cases:
        try:
            varying = Varying(case)
        except berth.BerthError as error:
            found.append(f"{label}: {error}")
            continue
        if sum(len(x.domain.ranges) for x in (*builds[-1].values(), varying)) > SIZES_IN_A_BUILD:
            builds.append({})
        if varying.domain.ranges:
            builds[-1][label] = varying
    return found + [x for build in builds if build for x in _failures_in_one_build(build)]
