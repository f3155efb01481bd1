"""What one eager call of a model did with tensors, forward and backward, in order."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor
from torch._ops import OpOverload

from .._errors import BerthError
from .frames import Location

Edge = tuple[Any, int]
"""Where autograd sends a tensor's gradient: a node and a number, or a leaf's identity and 0."""


def map_leaves(kind: Any, function: Callable[[Any], Any], tree: Any) -> Any:
    """Like pytree's `tree_map_only`, for the few containers of an op's arguments, but quick."""
    if isinstance(tree, kind):
        return function(tree)
    if isinstance(tree, list | tuple) and not isinstance(tree, Result):
        return (list if isinstance(tree, list) else tuple)(
            [map_leaves(kind, function, each) for each in tree]
        )
    if type(tree) is dict:
        return {key: map_leaves(kind, function, each) for key, each in tree.items()}
    return tree


def leaves(kind: Any, tree: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(kind, found.append, tree)
    return found


@dataclass(eq=False, slots=True)
class Handle:
    """Stands for one tensor object, whose values and even shape may change in place."""

    storage: int


class Result(NamedTuple):
    """A tensor as an op left it."""

    handle: Handle
    shape: tuple[Any, ...]
    strides: tuple[Any, ...]
    dtype: torch.dtype
    edge: Edge | None


@dataclass(eq=False, slots=True)
class Op:
    op: OpOverload
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    """Both hold handles for tensors."""
    results: Any
    """Holds a `Result` for each tensor."""
    location: Location
    grad_enabled: bool
    autocast: bool | None
    """Whether autocast is on; None outside any region of it."""
    device_type: str
    edges: dict[Handle, Edge]
    """Of the operands that required a gradient."""
    draw: int | None = None
    """The position of PyTorch's generator, if the op draws from it."""
    is_recomputed: bool = False
    """Whether `torch.utils.checkpoint` ran it again, for values that backward takes as they are."""

    def tracked_by(self, result: Result) -> list[Handle]:
        """The operands to which autograd passes a gradient from `result`, if only one of zeros."""
        ends = set(self.edges.values())
        reached, pending = set(), [result.edge] if result.edge else []
        while pending:
            node, number = pending.pop()
            edge = (id(node.variable) if hasattr(node, "variable") else node), number
            if node is None or edge in reached:
                continue
            reached.add(edge)
            if edge not in ends:
                pending += getattr(node, "next_functions", ())
        return [operand for operand, edge in self.edges.items() if edge in reached]


@dataclass(eq=False)
class Source:
    """A tensor that the call was given, or found somewhere, or wrote out as a literal."""

    result: Result
    location: Location
    real: Tensor | None = None
    input_name: str | None = None
    is_literal: bool = False


@dataclass(eq=False)
class Rebind:
    """From now on, `target` shows the memory of `source`, and has no gradient."""

    target: Handle
    source: Handle
    location: Location


@dataclass(eq=False)
class Mark:
    """Notes a tensor as it is now, so that backward can hand it a gradient."""

    tensor: Handle


@dataclass(eq=False)
class Tap:
    """From now on, the tensor's gradient goes to Python, and not to where it came from."""

    tensor: Handle
    location: Location
    kind: Literal["whole", "view", "result", "dirty"]
    """For a hook or a leaf; a hook on a view; a Function's result; one that it changed in place."""
    lacking: Sequence[Mark] = ()
    """Inputs of a Function for which eager asks for no derivative."""
    is_read: bool = False


@dataclass(eq=False)
class Cotangents:
    """Backward hands Python the gradients that have reached some taps."""

    gradients: dict[Tap, Result]
    location: Location


@dataclass(eq=False)
class Backpropagate:
    gradient: Handle
    target: Mark
    location: Location


@dataclass(eq=False)
class Grad:
    """`torch.autograd.grad`, within a backward."""

    outputs: Sequence[Handle]
    seeds: Sequence[Handle]
    inputs: Sequence[Handle]
    results: Sequence[Result]
    location: Location


@dataclass(eq=False)
class RoundTrip:
    """What a pair of `saved_tensors_hooks` makes of a tensor, which must be the same."""

    packed: Handle
    unpacked: Handle
    location: Location


@dataclass(eq=False)
class Check:
    """The run went on as if a tensor of one element had this truth value."""

    tensor: Handle
    outcome: bool
    location: Location
    cause: str
    """What it means if a call has the other."""
    is_choice: bool
    """Whether the example decided. Otherwise eager raises on the other side."""

    def holds_for(self, real: Tensor) -> bool:
        return bool(real) == self.outcome


@dataclass(eq=False)
class Count:
    """The run went on with the example's number for a size that an op computes."""

    tensor: Handle
    axis: int
    size: int
    location: Location
    cause: str

    def holds_for(self, real: Tensor) -> bool:
        return real.shape[self.axis] == self.size


Event = (
    Op
    | Source
    | Rebind
    | Mark
    | Tap
    | Cotangents
    | Backpropagate
    | Grad
    | RoundTrip
    | Check
    | Count
)


@dataclass(eq=False)
class Tape:
    events: list[Event] = field(default_factory=list)
    backdated: dict[int, list[Event]] = field(default_factory=lambda: defaultdict(list))
    """Events that take effect before the one at a position, though they came later."""
    results: list[Handle] = field(default_factory=list)
    backward_start: int = 0
    with_gradient: set[Source] = field(default_factory=set)
    """Those that eager's backward gave one."""
    changed: set[Source] = field(default_factory=set)
    """Those whose version eager advanced."""
    peeked: list[tuple[Tensor, Location]] = field(default_factory=list)
    """Real tensors whose values Python looked at."""
    deciding: list[tuple[Tensor, Location]] = field(default_factory=list)
    """Real tensors that went into values which Python looked at."""
    failure: BerthError | None = None
    """Of backward. It matters only if forward can be imported."""

    def __iter__(self) -> Iterator[Event]:
        for position, event in enumerate(self.events):
            yield from self.backdated.get(position, ())
            yield event
        yield from self.backdated.get(len(self.events), ())
