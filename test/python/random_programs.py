"""A model as lines of Python, which can be run, printed and cut down."""

import re
import zlib
from dataclasses import dataclass, field, replace

import torch
import torch.nn.functional as F
from torch import nn

from berth._codes import decode

_NAME = re.compile(r"\b[vw]\d+\b")

BATCH, LENGTH = 11, 19
"""In a program whose sizes vary, the axes of inputs that have these bounds."""


def _dropout(x, kept):
    """Berth draws a mask and leaves it in `kept`. Eager uses the mask that it finds there."""
    if not torch.compiler.is_exporting():
        return x * kept / 0.75
    result = F.dropout(x, 0.25)
    kept.copy_(result != 0)
    return result


@dataclass(frozen=True)
class Leaf:
    role: str  # "trained", "frozen", "buffer" or "input"
    shape: tuple
    below: int | None = None  # With this, its elements are indices.
    scale: float = 1
    positive: bool = False
    dtype: torch.dtype = torch.int64  # Of indices.

    def at(self, sizes):
        if self.role != "input":
            return self
        shape = tuple(sizes.get(size, size) for size in self.shape)
        return replace(self, shape=shape, below=sizes.get(self.below, self.below))

    def make(self, seed):
        generator = torch.Generator().manual_seed(seed)
        if self.below is not None:
            return torch.randint(self.below, self.shape, generator=generator).to(self.dtype)
        values = torch.randn(self.shape, generator=generator) * self.scale
        return values.abs() + 0.5 if self.positive else values


@dataclass(frozen=True)
class Line:
    target: str | None  # None for a write in place.
    text: str
    shape: tuple = ()

    def __str__(self):
        return f"{self.target} = {self.text}" if self.target else self.text


@dataclass(frozen=True)
class Program:
    seed: int
    leaves: dict = field(default_factory=dict)
    lines: tuple = ()
    losses: tuple = ()
    bf16: str | None = None  # "tensors", or only "products".
    jitter: int = 0  # The seed of a small change to all values, which rounds them otherwise.
    sizes: dict = field(default_factory=dict)  # Those of a call, by their bounds, if they vary.

    def __str__(self):
        leaves = [f"{name}: {leaf}" for name, leaf in self.leaves.items()]
        return "\n".join([f"bf16: {self.bf16}, sizes: {self.sizes}", *leaves, self.source])

    @property
    def source(self):
        return "\n".join([*map(str, self.lines), f"loss = {self.loss}"])

    @property
    def loss(self):
        # The constant keeps the sum from zero, where no relative error is small.
        return " + ".join(("1", *self.losses))

    def tensors(self, dtype):
        """Each leaf has a seed of its own, and so keeps its values as the program changes."""
        made = {
            name: leaf.at(self.sizes).make(zlib.crc32(f"{self.seed} {name}".encode()))
            for name, leaf in self.leaves.items()
        }
        return {
            name: self._as(x, dtype) if x.is_floating_point() else x for name, x in made.items()
        }

    def _as(self, values, dtype):
        if self.jitter:
            generator = torch.Generator().manual_seed(self.jitter)
            values = values * (1 + torch.randn(values.shape, generator=generator) / 64)
        return (values.bfloat16() if self.bf16 == "tensors" else values).to(dtype)

    @property
    def dtype(self):
        return torch.bfloat16 if self.bf16 == "tensors" else torch.float32

    def run(self, tensors):
        """Every value by its name, and "loss"."""
        names = {"torch": torch, "F": F, "decode": decode, "dropout": _dropout, **tensors}
        exec(self.source, names)
        return {name: x for name, x in names.items() if name == "loss" or _NAME.fullmatch(name)}

    def smaller(self):
        """Each program that lacks one loss or one line. A line's value becomes a leaf."""
        for i in range(len(self.losses)):
            yield replace(self, losses=self.losses[:i] + self.losses[i + 1 :])._pruned()
        for i, line in reversed(list(enumerate(self.lines))):
            role = "input" if self.sizes.keys() & line.shape else "trained"
            weight = {line.target: Leaf(role, line.shape)} if line.target else {}
            lines = self.lines[:i] + self.lines[i + 1 :]
            yield replace(self, leaves=self.leaves | weight, lines=lines)._pruned()

    def names_read(self):
        return set(_NAME.findall(" ".join([*(line.text for line in self.lines), self.loss])))

    def _pruned(self):
        read = self.names_read()
        lines = tuple(line for line in self.lines if line.target in {None, *read})
        if lines != self.lines:
            return replace(self, lines=lines)._pruned()
        return replace(self, leaves={name: x for name, x in self.leaves.items() if name in read})


class Model(nn.Module):
    def __init__(self, program, dtype):
        super().__init__()
        self.program = program
        self.inputs = {}
        for name, tensor in program.tensors(dtype).items():
            role = program.leaves[name].role
            if role == "input":
                self.inputs[name] = tensor
            elif role == "buffer":
                self.register_buffer(name, tensor)
            else:
                self.register_parameter(name, nn.Parameter(tensor, role == "trained"))

    def forward(self, **inputs):
        own = {name: getattr(self, name) for name in self.program.leaves if name not in inputs}
        return self.program.run(own | inputs)["loss"]


def shrink(program, still_fails):
    while smaller := next(filter(still_fails, program.smaller()), None):
        program = smaller
    return program
