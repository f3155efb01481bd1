"""A trainer's own code around its model, such as `compute_loss`, which looks at values and logs.

It is traced once, with made-up values wherever Python looks, and the tensors that it looked at
become results of the plan. After that it runs for real at every step, but the model's calls return
tensors without values, and Python gets those that it asks for from the plan. So its logs are true,
and a run that strays from the trace is noticed, and gets a new plan.
"""

from collections.abc import Callable, Container, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol
from unittest import mock

import torch
from torch import Tensor, nn
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._pytree import tree_leaves, tree_map_only

from .._capture.frames import Locator
from .._capture.holders import Unwatched
from .._capture.sizes import bound_of, symbolic_size
from .._capture.stage import Stage
from .._errors import BerthError
from .._outputs import Outputs
from .._sizes.ranges import Sizes
from .._sizes.symbolic import Size, at
from .flow import Flow, Follower, Node, Origin

_COLLECTIVES = "gather", "gather_for_metrics", "reduce"
SCALE = "scale of the loss"
_ALARMS = {"isnan", "isinf"}


class Precedent(NamedTuple):
    """What a real run has done so far, for a trace to follow."""

    flow: Flow = Flow()
    seen: Mapping[Node, Tensor] = {}


@dataclass
class Recording:
    flow: Flow = field(default_factory=Flow)
    calls: dict[Node, tuple[Outputs, list[tuple[list[Size], torch.dtype, torch.device]]]] = field(
        default_factory=dict
    )
    """What each call of a module returns."""
    provided: list[Node] = field(default_factory=list)
    """By the plan, in the order of its results."""
    kept: set[Node] = field(default_factory=set)
    """Those of them that outlive a run, and so must have values from the start."""
    wanted: list[Node] = field(default_factory=list)


class Call(Protocol):
    """Of a plan."""

    recording: Recording
    sizes: Sizes

    def run(self) -> Sequence[Tensor]: ...


@dataclass
class Script(Unwatched):
    function: Callable[[dict[str, Any]], Any]
    """From the inputs to the results."""
    wanted: Callable[[Any], Any]
    """The part of those that needs values. In training it is the loss."""
    trains: bool
    trainer: Any
    modules: Mapping[str, nn.Module]
    precedent: Precedent = field(default_factory=Precedent)
    recording: Recording = field(default_factory=Recording)
    """Of the latest trace."""

    def rehearse(self, stage: Stage, inputs: dict[str, Any]) -> list[Tensor]:
        """The results of the plan. In training, the first is the loss times the input `SCALE`."""
        scale = inputs.pop(SCALE, None)
        rehearsal = _Rehearsal(self.precedent, self._identities(), stage)
        with ExitStack() as stack:
            stack.enter_context(torch.set_grad_enabled(self.trains))
            stack.enter_context(mock.patch.object(self.trainer, "log", _ignore))
            self._intercept_collectives(stack, rehearsal)
            stack.enter_context(rehearsal.following(inputs))
            with stage.unguarded([("trainer", self.trainer), ("script", self.function)]):
                wanted = tree_leaves(self.wanted(self.function(inputs)))
        wanted = [each for each in wanted if isinstance(each, Tensor)]
        self.recording = rehearsal.finish(wanted, stage.kept)
        scaled = [wanted[0] * scale] if self.trains else []
        return [*scaled, *rehearsal.results.values()]

    def perform(
        self, call: Call, replan: Callable[[Precedent], Call], inputs: dict[str, Any]
    ) -> Any:
        """Runs the plan as late as it can."""
        inputs = tree_map_only(Tensor, Tensor.detach, inputs)  # One may stand under two names.
        performance = _Performance(call, replan, self._identities())
        with ExitStack() as stack:
            stack.enter_context(torch.no_grad())
            self._intercept_collectives(stack, performance)
            stack.enter_context(performance.following(inputs))
            results = self.function(inputs)
        wanted = [each for each in tree_leaves(self.wanted(results)) if isinstance(each, Tensor)]
        nodes = list(map(performance.node_of, wanted))
        performance.require(lambda recording: recording.wanted == nodes)
        values = {id(each): performance.planned(performance.node_of(each)) for each in wanted}
        return tree_map_only(Tensor, lambda each: values.get(id(each), each), results)

    def _identities(self) -> set[int]:
        return {id(each) for module in self.modules.values() for each in module.modules()}

    def _intercept_collectives(
        self, stack: ExitStack, follower: "_Rehearsal | _Performance"
    ) -> None:
        accelerator = self.trainer.accelerator
        for name in _COLLECTIVES:
            collect = _Collective(follower, getattr(accelerator, name))
            stack.enter_context(mock.patch.object(accelerator, name, collect))


def _ignore(*_args: Any, **_kwargs: Any) -> None:
    pass


@dataclass
class _Collective(Unwatched):
    """What it returns is beyond the plan, which knows one rank's tensors."""

    follower: "_Rehearsal | _Performance"
    function: Callable[..., Any]

    def __call__(self, tensors: Any, *args: Any, **kwargs: Any) -> Any:
        with self.follower.aside():
            results = self.follower.collect(self.function, tensors, *args, **kwargs)
            return tree_map_only(Tensor, lambda x: self.follower.made(x.detach(), None), results)


class _Rehearsal(Follower):
    def __init__(self, precedent: Precedent, modules: Container[int], stage: Stage) -> None:
        self._recording, self._seen = Recording(precedent.flow.copy()), precedent.seen
        super().__init__(self._recording.flow, modules)
        self._stage = stage
        self.results: dict[Node, Tensor] = {}

    def call_module(self, module: nn.Module, node: Node, call: Callable[[], Any]) -> Any:
        with self._stage.guarded():
            output = call()
        outputs = Outputs()
        self._recording.calls[node] = (
            outputs,
            [
                (list(map(symbolic_size, x.shape)), x.dtype, x.device)
                for x in outputs.flatten(output)
            ],
        )
        return output

    def peek(self, function: Callable[..., Any], tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(tensor, FakeTensor):
            return function(tensor, *args, **kwargs)
        self._provide(tensor)
        shape, node = list(map(bound_of, tensor.shape)), self.node_of(tensor)
        with self._stage.in_earnest():
            made_up = torch.full(shape, not self._is_alarm(node), dtype=tensor.dtype, device="cpu")
            return function(self._seen.get(node, made_up), *args, **kwargs)

    def collect(self, _function: Any, tensors: Any, *_args: Any, **_kwargs: Any) -> Any:
        return tree_map_only(Tensor, self._provide, tensors)

    def finish(self, wanted: Sequence[Tensor], kept: Sequence[Tensor]) -> Recording:
        recording = self._recording
        kept = [each for each in kept if isinstance(each, FakeTensor)]
        for tensor in (*wanted, *kept):
            self._provide(tensor)
        recording.wanted = list(map(self.node_of, wanted))
        if None in recording.wanted:
            raise BerthError(
                "the loss depends on a tensor that is gathered from all ranks, and a plan computes "
                "on one; pass it to compute_loss as an input, as num_items_in_batch is"
            )
        recording.provided, recording.kept = list(self.results), set(map(self.node_of, kept))
        recording.kept.discard(None)
        return recording

    def _provide(self, tensor: Tensor) -> Tensor:
        if (node := self.node_of(tensor)) is not None and node not in self.results:
            self.results[node] = tensor.detach().clone()
        return tensor

    def _is_alarm(self, node: Node) -> bool:
        """Whether it tests for NaN or infinity. The trace takes the path on which all is well."""
        if node is None:
            return False
        function, operands, _ = self.flow.origins[node]
        name = getattr(function, "__name__", "").strip("_")
        passes_on = function is None or name in ("any", "or", "logical_or")
        return name in _ALARMS or (passes_on and any(map(self._is_alarm, operands)))


class _Performance(Follower):
    def __init__(
        self, call: Call, replan: Callable[[Precedent], Call], modules: Container[int]
    ) -> None:
        super().__init__(call.recording.flow.copy(), modules)
        self._call, self._replan = call, replan
        self._fake_mode = FakeTensorMode(shape_env=ShapeEnv(), allow_non_fake_inputs=True)
        self._results: dict[Node, Tensor] = {}
        self._seen: dict[Node, Tensor] = {}

    def require(self, serves: Callable[[Recording], bool]) -> None:
        if serves(self._call.recording):
            return
        with self.aside(), self.left():
            self._call, self._results = self._replan(Precedent(self.flow, self._seen)), {}
        if not serves(self._call.recording):
            location = Locator({}, Script.perform.__code__).here()
            raise location.error(
                "the trainer's code computes something else each time that it runs, or branches on "
                "what it gathers from all ranks, so no plan can follow it"
            )

    def planned(self, node: Node) -> Tensor:
        self.require(lambda recording: node in recording.provided)
        with self.aside(), torch._C.DisableTorchFunction():
            if not self._results:
                self._results = dict(
                    zip(self._call.recording.provided, self._call.run(), strict=True)
                )
            return self._results[node].clone()

    def made(self, tensor: Tensor, node: Node) -> Tensor:
        super().made(tensor, node)
        is_kept = node in self._call.recording.kept and isinstance(tensor, FakeTensor)
        return super().made(self.planned(node), node) if is_kept else tensor

    def call_module(self, module: nn.Module, node: Node, call: Callable[[], Any]) -> Any:
        self.require(lambda recording: node in recording.calls)
        outputs, types = self._call.recording.calls[node]
        tensors = []
        for position, (shape, dtype, device) in enumerate(types):
            with self._fake_mode:
                sizes = [at(size, self._call.sizes) for size in shape]
                tensor = torch.empty(sizes, dtype=dtype, device=device)
            tensors.append(
                self.made(tensor, self.flow.node_for(Origin(None, (node,), position), []))
            )
        return outputs.unflatten(tensors)

    def peek(self, function: Callable[..., Any], tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
        values = self._real(tensor)
        if (node := self.node_of(tensor)) is not None:
            self._seen[node] = values
        return function(values, *args, **kwargs)

    def collect(self, function: Callable[..., Any], tensors: Any, *args: Any, **kwargs: Any) -> Any:
        return function(tree_map_only(Tensor, self._real, tensors), *args, **kwargs)

    def _real(self, tensor: Tensor) -> Tensor:
        return self.planned(self.node_of(tensor)) if isinstance(tensor, FakeTensor) else tensor
