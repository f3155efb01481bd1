"""Joins a model from a file and a loss into a module that `berth.export` takes."""

from collections.abc import Callable, Mapping
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch._subclasses.fake_tensor import FakeTensorMode

from .._errors import BerthError
from .source import Logits, Source

LABELS = "labels"
_PREDICTS = "berth:predicts"
"""A constant among the inputs, which tells that entry from the others."""


def _cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    labels = labels.expand(logits.shape[:-1])  # Ties each axis to the output's, before they merge.
    return F.cross_entropy(logits.reshape(-1, logits.shape[-1]), labels.flatten())


LOSSES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "cross-entropy": _cross_entropy,
    "mse": F.mse_loss,
    "bce": F.binary_cross_entropy_with_logits,
}
_ACTIVATIONS = {"cross-entropy": "Softmax", "bce": "Sigmoid"}
"""What a loss does to its logits, so that the model must not."""


class _Loss:
    """Of the model's first output."""

    def __init__(self, kind: str, source: Source, output: Tensor) -> None:
        first = source.outputs[0]
        if LABELS in source.inputs:
            raise BerthError(f"--loss adds the input '{LABELS}', but the model has one already")
        if not output.is_floating_point():
            raise BerthError(
                f"--loss takes the model's first output, but '{first}' is {_describe(output)}, "
                "which has no gradient"
            )
        behind = source.logits_behind(first, _ACTIVATIONS[kind]) if kind in _ACTIVATIONS else None
        self.operand, axis = behind or Logits(first, None)
        self._function, self._class_axis = LOSSES[kind], -1
        if kind != "cross-entropy":
            self.labels = torch.zeros(output.shape, dtype=output.dtype)
            return
        of_an_image = 1 if output.ndim >= 4 else -1
        self._class_axis = of_an_image if axis is None else axis
        shape = list(output.shape)
        if not shape or shape.pop(self._class_axis) < 2:
            raise BerthError(
                f"cross-entropy needs two classes or more, but '{first}' is {_describe(output)}; "
                "for one, use --loss bce"
            )
        self.labels = torch.zeros(shape, dtype=torch.int64)

    def __call__(self, operand: Tensor, labels: Tensor) -> Tensor:
        return self._function(operand.movedim(self._class_axis, -1), labels)


class Trainee(nn.Module):
    """Without a loss, the model's first output is to be one."""

    def __init__(self, source: Source, loss: str | None, largest: Mapping[str, Tensor]) -> None:
        super().__init__()
        # As a submodule, the source would give all its names a prefix.
        self._source: Source
        vars(self).update(
            _source=source,
            _parameters=source._parameters,
            _buffers=source._buffers,
            _modules=source._modules,
        )
        first = source.outputs[0]
        examples = dict(zip(source.outputs, _outputs_for(source, largest), strict=True))
        self._loss = _Loss(loss, source, examples[first]) if loss else None
        if self._loss:
            self._trained, self._predicted = [self._loss.operand], source.outputs
        else:
            _require_loss(first, examples[first])
            self._trained = [first, *(x for x in source.outputs[1:] if examples[x].ndim == 0)]
            self._predicted = [name for name in source.outputs if name not in self._trained]

        def behind(outputs: list[str]) -> dict[str, Any]:
            return {name: largest[name] for name in source.inputs_behind(outputs)}

        self.batch = behind(self._trained) | ({LABELS: self._loss.labels} if self._loss else {})
        self.query = behind(self._predicted) | {_PREDICTS: True} if self._predicted else None
        """The inputs of `predict`, if there is anything to predict."""

    def train(self, mode: bool = True) -> Self:
        self._source.train(mode)
        return super().train(mode)

    def forward(self, /, **inputs: Any) -> Tensor | dict[str, Tensor]:
        if inputs.pop(_PREDICTS, False):
            return dict(zip(self._predicted, self._source(inputs, self._predicted), strict=True))
        if self._loss:
            labels = inputs.pop(LABELS)
            return self._loss(self._source(inputs, self._trained)[0], labels)
        loss, *metrics = self._source(inputs, self._trained)
        return dict(zip(self._trained[1:], metrics, strict=True)) | {"loss": loss}


def _outputs_for(source: Source, inputs: Mapping[str, Tensor]) -> list[Tensor]:
    """Their shapes and types, without the work."""
    try:
        with FakeTensorMode(allow_non_fake_inputs=True), torch.no_grad():
            outputs: list[Tensor] = source.eval()(inputs, source.outputs)
    except Exception as error:  # A program may call any op, and those raise anything.
        shapes = ", ".join(f"{name}: {list(x.shape)}" for name, x in inputs.items())
        raise BerthError(f"for the inputs {shapes}: {error}") from None
    source.train()
    return outputs


def _describe(output: Tensor) -> str:
    return f"{str(output.dtype).removeprefix('torch.')}{list(output.shape)}"


def _require_loss(name: str, output: Tensor) -> None:
    if output.numel() != 1 or not output.is_floating_point():
        raise BerthError(
            f"the model's first output, '{name}', is {_describe(output)}, and so no loss; "
            f"choose one with --loss {'|'.join(LOSSES)}"
        )
