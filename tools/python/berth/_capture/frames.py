"""Whose code a frame runs, and so which line of the user's to name."""

import re
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from traceback import walk_stack, walk_tb
from types import CodeType, FrameType

import torch
import torch.utils.checkpoint

from .._errors import BerthError

TORCH = f"{Path(torch.__file__).parent}/"
CHECKPOINT = torch.utils.checkpoint.__file__
CAPTURE = f"{Path(__file__).parent}/"
_BERTH = f"{Path(__file__).parents[1]}/"
_STANDARD_LIBRARY = f"{sysconfig.get_path('stdlib')}/"
_FOREIGN_PACKAGES = sys.stdlib_module_names | {"torch", "numpy", "sympy"}
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")

_Line = tuple[FrameType, int]


@dataclass(frozen=True)
class Location:
    module: str = ""
    file: str = ""
    line: int = 0
    caller: str = field(default="", compare=False)
    """The innermost line of the user's own, if the model has one that leads here."""

    @property
    def library(self) -> str:
        return _library_of(self.file)

    def __str__(self) -> str:
        source = f"{self.file}:{self.line}" if self.file else "<unknown line>"
        text = f"{source} (in {self.module})" if self.module else source
        caller = (self.caller or _users_line()) if self.library else ""
        return f"{text}, called from {caller}" if caller else text

    def error(self, cause: str, *, edit: str = "") -> BerthError:
        """`edit` is a change to the code that would help, which is no advice about a library."""
        if edit and self.library:
            edit = f"that code is part of {self.library}, so look for a setting that avoids it"
        text = _ADDRESS.sub("", f"{cause}; {edit}" if edit else cause)
        return BerthError(f"{self}: {text}" if self.file else text)


@cache
def _library_of(file: str) -> str:
    """The installed package that holds a file. Empty for the user's own."""
    parts = Path(file).parts
    for folder in ("site-packages", "dist-packages"):
        if folder in parts[:-1]:
            return parts[parts.index(folder) + 1].removesuffix(".py")
    if file.startswith((_STANDARD_LIBRARY, "<frozen")):
        return "Python"
    return "torch" if file.startswith(TORCH) else "berth" if file.startswith(_BERTH) else ""


def _users_line() -> str:
    lines = ((frame.f_code.co_filename, line) for frame, line in walk_stack(sys._getframe(1)))
    return next((f"{file}:{line}" for file, line in lines if not _library_of(file)), "")


def is_tracing() -> bool:
    """Whether this thread is. What a trace patches, all threads see."""
    return torch._C._dispatch_tls_is_dispatch_key_included(torch._C.DispatchKey.PreDispatch)


def is_foreign(module_name: object) -> bool:
    """Whether it is Python's, PyTorch's or NumPy's, whose own state is no part of a model."""
    return str(module_name).partition(".")[0] in _FOREIGN_PACKAGES


def is_the_models(frame: FrameType) -> bool:
    return not (
        frame.f_code.co_filename.startswith((TORCH, _BERTH))
        or is_foreign(frame.f_globals.get("__name__"))
    )


def callers(frame: FrameType | None) -> Iterator[FrameType]:
    """From the innermost outwards."""
    while frame is not None:
        yield frame
        frame = frame.f_back


def defined_at(function: object) -> Location:
    code = getattr(function, "__code__", None)
    return Location("", code.co_filename, code.co_firstlineno) if code else Location()


class Locator:
    """Names the module and the line that are running, for frames that `entrance` has called."""

    def __init__(self, module_names: Mapping[int, str], entrance: CodeType) -> None:
        self._module_names = module_names
        self._entrance = entrance

    def here(self, *, in_forward: bool = False) -> Location:
        """With `in_forward`, a helper's work counts as that of the `forward` that called it."""
        return self._locate(walk_stack(sys._getframe(1)), in_forward=in_forward)

    def raised_at(self, error: BaseException) -> Location:
        lines = list(walk_tb(error.__traceback__))[::-1]
        location, (frame, line) = self._locate(lines), lines[0]
        return (
            location if location.file else Location(location.module, frame.f_code.co_filename, line)
        )

    def _locate(self, lines: Iterable[_Line], *, in_forward: bool = False) -> Location:
        """`lines` go from the innermost outwards."""
        module, chosen, fallback, caller = None, None, None, ""
        for frame, line in lines:
            code = frame.f_code
            if code is self._entrance:
                break
            if module is None and code.co_name in ("forward", "_call_impl") and code.co_argcount:
                module = self._module_names.get(id(frame.f_locals.get(code.co_varnames[0])))
            if chosen is None and is_the_models(frame):
                fallback = fallback or (code.co_filename, line)
                if not in_forward or code.co_name in ("forward", "backward"):
                    chosen = code.co_filename, line
            if not caller and not _library_of(code.co_filename):
                caller = f"{code.co_filename}:{line}"
            if chosen and caller and module is not None:
                break
        return Location(module or "", *(chosen or fallback or ("", 0)), caller)
