"""A compiled forward and backward, as one node of PyTorch's autograd graph."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from .._errors import BerthError
from .._inputs import Signature, is_aligned, readable
from .._lowering import Imported
from .._memory import Memory
from .._runtime.instance import Instance
from .._state.model import has_gradient_hook
from .._state.origins import version_of
from . import calls
from .backwards import Backward, Backwards
from .compiled import Compiled, Selection


class Function(Compiled):
    """What `berth.function` returns. Call it as the model would be called."""

    def __init__(self, instance: Instance, imported: Imported, memory: Memory) -> None:
        super().__init__(instance, imported, memory)
        self._variants = {
            suffix: _Variant(f"function{suffix}", signature, self)
            for suffix, signature in self._signatures["function"]
            if f"function{suffix}" in self._entries
        }

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Runs forward, and returns what the model would. Autograd runs backward."""
        selection = suffix, inputs, sizes = self._select("function", args, kwargs)
        variant = self._variants[suffix]
        state = self._state.current(allow_hooks=True)
        effects = variant.traced.guard.check(sizes)
        self._state.renew(variant.traced.assigned, state)
        sources = {f"{variant.name}.{name}": x for name, x in inputs.items()} | state
        sources = {n: x for n, x in sources.items() if n in variant.backwards.reaches}
        call = _Call(self, variant, selection, state, list(sources))
        results = _Node.apply(call, *sources.values())
        return variant.traced.returned.unflatten(
            calls.apply_effects(effects, variant.traced, results)
        )


class _Variant:
    """The forward and the backwards for inputs of one shape."""

    def __init__(self, name: str, signature: Signature, function: Function) -> None:
        instance = function._instance
        forward, *backwards = (e for e in instance.entries() if e.name.startswith(f"{name}."))
        self.name = name
        self.traced = function._entries[name]
        self.inputs = {f"{name}.{spec.name}": spec for spec in signature.tensors}
        self.outputs = forward.outputs
        self.block = f"{name}.saved"
        self.block_bytes = function.memory.entries[forward.name].saved_bytes
        self.backwards = Backwards(forward, backwards, instance.bindings)
        self.kept_inputs = [each for each in forward.inputs if each in self.backwards.reads]


class _Call:
    """One forward, and any number of backwards from it.

    Autograd holds the block and the inputs, as it does what an eager op saves, so they are freed,
    retained and offloaded by its rules.
    """

    def __init__(
        self,
        function: Function,
        variant: _Variant,
        selection: Selection,
        state: Mapping[str, Tensor],
        sources: Sequence[str],
    ) -> None:
        self._function = function
        self._variant = variant
        self._inputs, self._sizes = selection.inputs, selection.sizes
        self._shapes = {f"{variant.name}.{name}": x.shape for name, x in self._inputs.items()}
        self._state = state
        self._sources = sources
        """The names of the inputs and parameters that can get a gradient."""
        self._versions: dict[str, int] = {}

    def forward(self, ctx: Any) -> tuple[Tensor, ...]:
        f, variant, state = self._function, self._variant, self._state
        inputs, self._inputs = self._inputs, {}
        device = f._instance.device
        block = torch.empty(variant.block_bytes, dtype=torch.uint8, device=device)
        outputs = calls.empty_results(f._instance, variant.traced, self._sizes)
        tensors = calls.gather(f._instance, variant.name, state, inputs, draws=variant.traced.draws)
        tensors |= {**dict(zip(variant.outputs, outputs, strict=True)), variant.block: block}
        written = {name: state[name] for name in variant.traced.written}
        with f._lock:
            f._instance.set_sizes(variant.traced.named(self._sizes))
            calls.run(f._instance, f"{variant.name}.forward", tensors, written)

        self._versions = {
            n: version_of(x) for n, x in state.items() if n in variant.backwards.reads
        }
        ctx.save_for_backward(
            block, *(inputs[n.removeprefix(f"{variant.name}.")] for n in variant.kept_inputs)
        )
        ctx.set_materialize_grads(False)
        ctx.mark_non_differentiable(
            *(x for number, x in enumerate(outputs) if not variant.backwards.starts_from(number))
        )
        return tuple(outputs)

    def backward(self, ctx: Any, cotangents: Sequence[Tensor | None]) -> list[Tensor | None]:
        if torch.is_grad_enabled():
            raise BerthError("a berth.function has no second derivative; drop create_graph=True")
        f, variant = self._function, self._variant
        given = {number: x for number, x in enumerate(cotangents) if x is not None}
        kept = self._kept(ctx)
        runs = variant.backwards.cover(given.keys())
        for name in {name for run in runs for name in run.reads} & self._versions.keys():
            kept[name] = self._unchanged(name)

        # The edges are those of the tensors among the arguments.
        nodes = {n: node for n, (node, _) in zip(self._sources, ctx.next_functions, strict=True)}
        gradients: dict[str, Tensor] = {}
        with f._lock:
            f._instance.set_sizes(variant.traced.named(self._sizes))
            for run in runs:
                self._run(run, kept, given, nodes, gradients)
        return [gradients.get(name) for name in self._sources]

    def _kept(self, ctx: Any) -> dict[str, Tensor]:
        try:
            saved = ctx.saved_tensors
        except RuntimeError as error:
            if "second time" in str(error):
                raise BerthError(
                    "an earlier backward released the block that this call of a berth.function "
                    "saved; pass retain_graph=True to every backward but the last"
                ) from None
            if "inplace" in str(error):
                raise BerthError(
                    "an input of a berth.function was changed in place after forward, and backward "
                    "reads it; pass a clone"
                ) from error
            raise
        names = [self._variant.block, *self._variant.kept_inputs]
        return {name: readable(tensor) for name, tensor in zip(names, saved, strict=True)}

    def _unchanged(self, name: str) -> Tensor:
        spec, tensor = self._function._state.named(name).spec, self._state[name]
        if version_of(tensor) != self._versions[name]:
            raise BerthError(
                f"'{name}' was changed in place after forward, and backward reads it; update "
                "weights only after the last backward"
            )
        return readable(spec.check(tensor, "tensor"))

    def _run(
        self,
        run: Backward,
        kept: Mapping[str, Tensor],
        given: dict[int, Tensor],
        nodes: Mapping[str, Any],
        gradients: dict[str, Tensor],
    ) -> None:
        """Uses up cotangents of `given`, and adds to `gradients` what autograd is to be handed."""
        f, variant = self._function, self._variant
        tensors = {name: kept[name] for name in (variant.block, *run.reads)}
        for number, name in run.cotangents.items():
            shape, dtype = variant.traced.results_at(self._sizes)[number]
            if number in given:
                tensors[name] = readable(given.pop(number))
            else:
                tensors[name] = torch.zeros(shape, dtype=dtype, device=f._instance.device)

        specs = variant.inputs
        written = {}
        for name in run.reaches:
            if name in specs:
                written[name] = specs[name].empty(self._shapes[name])
            elif name in gradients:
                written[name] = gradients[name]
            elif _can_add_to_grad(parameter := self._state[name], nodes[name]):
                if parameter.grad is None:
                    parameter.grad = torch.zeros_like(parameter)
                written[name] = parameter.grad
            else:
                written[name] = gradients[name] = torch.zeros_like(parameter)
        calls.run(f._instance, run.name, tensors, {run.reaches[n]: x for n, x in written.items()})
        for name in specs.keys() & written.keys():
            gradients[name] = (
                written[name].add_(gradients[name]) if name in gradients else written[name]
            )


class _Node(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: _Call, *_sources: Tensor) -> tuple[Tensor, ...]:
        ctx.call = call
        return call.forward(ctx)

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        return None, *ctx.call.backward(ctx, cotangents)


def _can_add_to_grad(parameter: Tensor, node: Any) -> bool:
    """Whether autograd would do no more with a gradient. Then it needs no second copy."""
    try:
        if node is None or not torch._C._will_engine_execute_node(node):
            return False
    except RuntimeError:  # `torch.autograd.grad` asks for this one.
        return False
    total = parameter.grad
    fits = total is None or (
        total.layout == torch.strided
        and total.dtype == parameter.dtype
        and total.is_contiguous()
        and is_aligned(total)
    )
    return fits and not has_gradient_hook(parameter)
