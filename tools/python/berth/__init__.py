"""Berth compiles a PyTorch model's training step ahead of time, with every byte planned."""

from ._api import compile, export, function, plan
from ._check import Comparison, check
from ._errors import BerthError
from ._memory import Memory
from ._quantize import dequantize, quantize
from ._step.function import Function
from ._step.profile import Profile, profile
from ._step.step import Step
from ._trainers.attachment import Attachment, attach
from ._version import __version__ as __version__

__all__ = [
    "Attachment",
    "BerthError",
    "Comparison",
    "Function",
    "Memory",
    "Profile",
    "Step",
    "attach",
    "check",
    "compile",
    "dequantize",
    "export",
    "function",
    "plan",
    "profile",
    "quantize",
]
