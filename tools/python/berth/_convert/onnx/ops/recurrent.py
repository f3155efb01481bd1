"""Recurrent layers. They are unrolled, so the length of the sequence does not vary."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from ..registry import defines

State = tuple[Tensor, ...]
"""It starts with the hidden state."""
Cell = Callable[[int, Tensor, State], State]
"""Advances a state, given the number of the direction and the projected input."""

_ACTIVATIONS = {"Relu": torch.relu, "Sigmoid": torch.sigmoid, "Tanh": torch.tanh}


def _functions(
    given: Sequence[str] | None, usual: Sequence[str], way: int
) -> list[Callable[[Tensor], Tensor]]:
    names = given[way * len(usual) :][: len(usual)] if given else usual
    if lacking := set(names) - _ACTIVATIONS.keys():
        raise ValueError(f"Berth has no {min(lacking)} as the activation of a recurrent layer")
    return [_ACTIVATIONS[name] for name in names]


def _half(bias: Tensor | None, way: int, half: int) -> Tensor | None:
    """The first is added to the input's projection, and the second to the hidden state's."""
    return None if bias is None else bias[way].chunk(2)[half]


def _unrolled(
    cell: Cell,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    lengths: Tensor | None,
    initial: Sequence[Tensor | None],
    width: int,
    direction: str,
    layout: int,
) -> State:
    """All hidden states, and then the last state."""
    swap = partial(torch.transpose, dim0=0, dim1=1 if layout else 0)
    x = swap(x)
    sequences, finals = [], []
    for way in range(2 if direction == "bidirectional" else 1):
        zeros = x.new_zeros((x.shape[1], width))
        state = tuple(zeros if each is None else swap(each)[way] for each in initial)
        steps = list(enumerate(F.linear(x, weights[way], _half(bias, way, 0)).unbind()))
        hidden = {}
        for time, projected in reversed(steps) if way or direction == "reverse" else steps:
            new = cell(way, projected, state)
            if lengths is None:
                state, hidden[time] = new, new[0]
            else:
                is_real = (lengths > time)[:, None]
                state = tuple(torch.where(is_real, *pair) for pair in zip(new, state, strict=True))
                hidden[time] = torch.where(is_real, new[0], 0)
        sequences.append(torch.stack([hidden[time] for time, _ in steps]))
        finals.append(state)
    whole = torch.stack(sequences, 1)
    last = (swap(torch.stack(parts)) for parts in zip(*finals, strict=True))
    return whole.movedim(2, 0) if layout else whole, *last


@defines("RNN")
def rnn(
    x: Tensor,
    weights: Tensor,
    recurrence: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    *,
    direction: str,
    activations: Sequence[str] | None = None,
    hidden_size: int = 0,
    layout: int = 0,
) -> State:
    def cell(way: int, projected: Tensor, state: State) -> State:
        [activate] = _functions(activations, ["Tanh"], way)
        return (activate(projected + F.linear(state[0], recurrence[way], _half(bias, way, 1))),)

    width = recurrence.shape[-1]
    return _unrolled(cell, x, weights, bias, lengths, [hidden], width, direction, layout)


@defines("GRU")
def gru(
    x: Tensor,
    weights: Tensor,
    recurrence: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    *,
    direction: str,
    linear_before_reset: int,
    activations: Sequence[str] | None = None,
    hidden_size: int = 0,
    layout: int = 0,
) -> State:
    def cell(way: int, projected: Tensor, state: State) -> State:
        def recurrent(h: Tensor, gates: slice) -> Tensor:
            own = _half(bias, way, 1)
            return F.linear(h, recurrence[way, gates], None if own is None else own[gates])

        gate, activate = _functions(activations, ["Sigmoid", "Tanh"], way)
        [old], gates, candidate = state, slice(2 * width), slice(2 * width, None)
        update, reset = gate(projected[:, gates] + recurrent(old, gates)).chunk(2, 1)
        if linear_before_reset:
            recalled = reset * recurrent(old, candidate)
        else:
            recalled = recurrent(reset * old, candidate)
        return ((1 - update) * activate(projected[:, candidate] + recalled) + update * old,)

    width = recurrence.shape[-1]
    return _unrolled(cell, x, weights, bias, lengths, [hidden], width, direction, layout)


@defines("LSTM")
def lstm(
    x: Tensor,
    weights: Tensor,
    recurrence: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    memory: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    direction: str,
    activations: Sequence[str] | None = None,
    hidden_size: int = 0,
    layout: int = 0,
) -> State:
    def cell(way: int, projected: Tensor, state: State) -> State:
        def opened(number: int, seen: Tensor) -> Tensor:
            if peepholes is None:
                return gate(parts[number])
            return gate(parts[number] + peepholes[way].chunk(3)[number] * seen)

        gate, activate, squash = _functions(activations, ["Sigmoid", "Tanh", "Tanh"], way)
        parts = (projected + F.linear(state[0], recurrence[way], _half(bias, way, 1))).chunk(4, 1)
        entering, leaving, forgetting, candidate = range(4)
        old = state[1]
        new = opened(forgetting, old) * old + opened(entering, old) * activate(parts[candidate])
        return opened(leaving, new) * squash(new), new

    width = recurrence.shape[-1]
    return _unrolled(cell, x, weights, bias, lengths, [hidden, memory], width, direction, layout)
