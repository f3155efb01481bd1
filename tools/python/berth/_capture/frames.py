"""Whose code a frame runs, and so which line of the user's to name."""

import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from traceback import walk_tb
from types import CodeType, FrameType

import torch
import torch.utils.checkpoint

from .._errors import BerthError

TORCH = f"{Path(torch.__file__).parent}/"
CHECKPOINT = torch.utils.checkpoint.__file__
CAPTURE = f"{Path(__file__).parent}/"
_BERTH = f"{Path(__file__).parents[1]}/"
_FOREIGN_PACKAGES = sys.stdlib_module_names | {"torch", "numpy", "sympy"}


@dataclass(frozen=True)
class Location:
    module: str = ""
    file: str = ""
    line: int = 0

    def __str__(self) -> str:
        source = f"{self.file}:{self.line}" if self.file else "<unknown line>"
        return f"{source} (in {self.module})" if self.module else source

    def error(self, cause: str) -> BerthError:
        return BerthError(f"{self}: {cause}" if self.file else cause)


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


def raised_at(error: BaseException) -> Location:
    frames = list(walk_tb(error.__traceback__))
    own = [each for each in frames if is_the_models(each[0])]
    frame, line = (own or frames)[-1]
    return Location("", frame.f_code.co_filename, line)


class Locator:
    """Names the module and the line that are running, for frames that `entrance` has called."""

    def __init__(self, module_names: Mapping[int, str], entrance: CodeType) -> None:
        self._module_names = module_names
        self._entrance = entrance

    def here(self, *, in_forward: bool = False) -> Location:
        """With `in_forward`, a helper's work counts as that of the `forward` that called it."""
        module, line, fallback = None, None, None
        for frame in callers(sys._getframe(1)):
            code = frame.f_code
            if code is self._entrance:
                break
            if module is None and code.co_name in ("forward", "_call_impl") and code.co_argcount:
                module = self._module_names.get(id(frame.f_locals.get(code.co_varnames[0])))
            if line is None and is_the_models(frame):
                fallback = fallback or frame
                line = frame if not in_forward or code.co_name in ("forward", "backward") else None
            if line is not None and module is not None:
                break
        if chosen := line or fallback:
            return Location(module or "", chosen.f_code.co_filename, chosen.f_lineno)
        return Location(module or "")
