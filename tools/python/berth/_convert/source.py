"""What a model is to the rest of the command, whichever format it came in."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn


class Input(NamedTuple):
    dtype: torch.dtype
    axes: tuple[int | str, ...]
    """Each is a size, or the name of one that varies."""


class Logits(NamedTuple):
    name: str
    axis: int | None
    """Of the classes, if a softmax tells."""


class Source(nn.Module, ABC):
    """Its parameters and buffers have the names that they have in the file."""

    def __init__(self, inputs: Mapping[str, Input], outputs: Sequence[str]) -> None:
        super().__init__()
        self.inputs, self.outputs = dict(inputs), list(outputs)
        self.bounds: dict[str, int] = {}
        """Those of sizes that the file states."""

    @abstractmethod
    def forward(self, inputs: Mapping[str, Tensor], outputs: Sequence[str]) -> list[Tensor]:
        """Computes only the values that `outputs` names."""

    @abstractmethod
    def inputs_behind(self, outputs: Sequence[str]) -> list[str]:
        """Those that `forward` needs for them."""

    @abstractmethod
    def logits_behind(self, output: str, activation: str) -> Logits | None:
        """If a "Softmax" or a "Sigmoid" gives `output`, its operand."""


def axis_name(input_name: str, number: int) -> str:
    """For an axis that varies, and has no name in the file."""
    return f"{input_name}.dim{number}"
