"""What the source of a random Python model may use."""

# ruff: noqa: F401

import itertools
import random
from collections import deque
from dataclasses import dataclass
from functools import cache, partial
from types import SimpleNamespace

import numpy as np
import torch
from torch import nn
from torch.nn.utils import prune
from torch.utils.checkpoint import checkpoint


def noise(*shape):
    return torch.rand(shape) * 2 - 1


def weight():
    return nn.Parameter(noise(6))


def linear():
    return nn.Linear(6, 6)


def cell(value):
    def put(new):
        nonlocal value
        value = new

    return lambda: value, put


@dataclass(slots=True)
class Settings:
    k: float = 0.5

    @property
    def twice(self):
        return 2 * self.k


# No backward below is its forward's true derivative, so each shows whether it was used.


class Scaled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, factor):
        ctx.factor = factor
        return x

    @staticmethod
    def backward(ctx, gradient):
        return -ctx.factor * gradient, None


class Product(torch.autograd.Function):
    @staticmethod
    def forward(x, y):
        return x * y

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(*inputs, output)

    @staticmethod
    def backward(ctx, gradient):
        x, y, output = ctx.saved_tensors
        return gradient * (y + output), gradient * x.cos() if ctx.needs_input_grad[1] else None


class Pair(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.sin(), x.cos()

    @staticmethod
    def backward(ctx, first, second):
        return first + 2 * second + 0.01


class Dirty(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.mark_dirty(x)
        return x.add_(1)

    @staticmethod
    def backward(ctx, gradient):
        return gradient / 2
