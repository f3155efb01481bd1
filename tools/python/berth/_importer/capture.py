"""Captures a model's results with `torch.export`, and reads source locations from the result."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from traceback import extract_tb
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import BackwardCFunction
from torch.export import ExportedProgram
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.utils._python_dispatch import TorchDispatchMode

from .._errors import BerthError
from .._inputs import Signature
from .._state import ModelState
from .ir import Location
from .substitutes import Substitutes

_FRAME = re.compile(r'File "(.*)", line (\d+)')
_NOT_THE_MODEL = tuple(
    f"{folder}/" for folder in (Path(torch.__file__).parent, Path(__file__).parent)
)


Select = Callable[[Any], list[Tensor]]
"""Picks the results from what a model returns."""


class _Flat(nn.Module):
    """Tensors in and tensors out, which spares export the model's own containers and caches."""

    def __init__(self, state: ModelState, signature: Signature, select: Select) -> None:
        super().__init__()
        self.model = state.model
        self._settings = state.settings
        self._signature = signature
        self._select = select

    def forward(self, *tensors: Tensor) -> list[Tensor]:
        args, kwargs = self._signature.arguments(tensors)
        try:
            with Substitutes(), self._settings.watching():
                results = self._select(self.model(*args, **kwargs))
        except GuardOnDataDependentSymNode as error:
            # Had export seen this error, it would have printed all of the graph so far.
            raise BerthError(
                f"{_raised_at(error)}: control flow or a shape depends on a tensor's values, "
                "which a plan made ahead of time cannot know; compute both sides and use "
                "torch.where"
            ) from error
        _refuse_custom_gradients(results)
        return results


def capture(state: ModelState, signature: Signature, select: Select) -> ExportedProgram:
    # Export would merge inputs that are one tensor, and bake in the strides of the examples.
    examples = tuple(
        spec.empty().requires_grad_(spec.name in signature.wrt) for spec in signature.tensors
    )
    try:
        with torch.inference_mode(False), torch.enable_grad():
            return torch.export.export(_Flat(state, signature, select), examples, strict=False)
    except BerthError as error:
        raise BerthError(str(error)) from None
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise BerthError(f"{_raised_at(error)}: cannot trace the model: {cause}") from error


class _RefuseWrites(TorchDispatchMode):
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func._schema.is_mutable:
            raise BerthError(
                f"model.eval() changes a tensor ({func}), but evaluation and training share their "
                "weights; turn off what does that, such as merging an adapter"
            )
        return func(*args, **kwargs or {})


@contextmanager
def eval_mode(model: nn.Module) -> Iterator[None]:
    """Afterwards each module has its own mode again, which need not be its parent's."""
    modes = [(module, module.training) for module in model.modules()]
    try:
        with _RefuseWrites():  # type: ignore[no-untyped-call]
            model.eval()
        yield
    finally:
        model.train(modes[0][1])
        for module, training in modes:
            module.training = training


def model_name(exported_name: str) -> str:
    """The model's own name for a module or tensor of the exported program."""
    return "" if exported_name == "model" else exported_name.removeprefix("model.")


def location_of(node: torch.fx.Node) -> Location:
    modules = list((node.meta.get("nn_module_stack") or {}).values())
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    return _innermost(model_name(modules[-1][0]) if modules else "", frames)


def _raised_at(error: Exception) -> Location:
    return _innermost("", [(f.filename, f.lineno or 0) for f in extract_tb(error.__traceback__)])


def _innermost(module: str, frames: Sequence[tuple[str, Any]]) -> Location:
    own = [frame for frame in frames if not frame[0].startswith((*_NOT_THE_MODEL, "<"))]
    file, line = (own or frames or [("", 0)])[-1]
    return Location(module, file, int(line))


def loss_of(output: Any) -> list[Tensor]:
    loss = output.get("loss") if isinstance(output, Mapping) else getattr(output, "loss", output)
    if isinstance(loss, Tensor) and loss.numel() == 1 and loss.is_floating_point():
        return [loss]
    if isinstance(loss, Tensor):
        got = f"a {loss.dtype} tensor of shape {list(loss.shape)}"
    elif loss is None and output is not None:
        got = f"a {type(output).__name__} without a loss (are the labels among the inputs?)"
    else:
        got = f"a {type(loss).__name__}"
    raise BerthError(f"the model must return a scalar loss, or an output with .loss, not {got}")


def _refuse_custom_gradients(results: Sequence[Tensor]) -> None:
    """Export keeps only the forward of an autograd.Function, so its gradient would be wrong."""
    seen: set[Any] = set()
    pending: list[Any] = [result.grad_fn for result in results]
    while pending:
        node = pending.pop()
        if node is None or node in seen:
            continue
        if isinstance(node, BackwardCFunction):
            name = type(node).__name__.removesuffix("Backward")
            raise BerthError(
                f"the model uses {name}, a torch.autograd.Function whose backward Berth cannot "
                "see; write it with ordinary ops and detach(), and turn off backward hooks and "
                "reentrant checkpointing"
            )
        seen.add(node)
        pending += [source for source, _ in node.next_functions]
