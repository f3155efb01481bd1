"""Gathers the layouts of all the parts of a model that transformers or PEFT made."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from torch import nn

from .._state.model import ModelState
from .adapters import adapter_layouts, added_by_peft, changes_base
from .layout import Layout, Shapes
from .pretrained import Pretrained


class LibraryFiles:
    """The files that may hold a model's weights. `other` has the tensors of one more."""

    def __init__(self, state: ModelState, other: Shapes | None = None) -> None:
        self.layouts: list[Layout] = []
        self.sources: list[tuple[Path, Layout]] = []
        """The files that parts of the model were loaded from."""
        self.fresh: set[str] = set()
        """The weights that no file is known to hold, though files hold the rest."""
        self.obstacle = ""
        """Why the files of a part cannot give its weights."""
        held: set[str] = set()
        for model in outermost(state.model, "transformers", "PreTrainedModel"):
            if changes_base(model):
                self.obstacle = "its adapter's initialization has changed the base model"
                continue
            with self._asking("transformers"):
                held |= self._add(Pretrained(model, state), other)
        if held and not self.obstacle:
            self.fresh = {entry.name for entry in state.tensors} - held
        for model in outermost(state.model, "peft", "PeftModel"):
            with self._asking("PEFT"):
                self.layouts += adapter_layouts(model, state, self.fresh)
                self.fresh |= added_by_peft(model, state)
        self.layouts = [x for n, x in enumerate(self.layouts) if x not in self.layouts[:n]]

    def _add(self, model: Pretrained, other: Shapes | None) -> set[str]:
        """Returns the weights that its files hold."""
        source, saved = model.source(), model.saved()
        if source:
            self.sources.append(source)
            self.layouts.append(source[1])
        self.layouts.append(saved)
        if other is not None:
            self.layouts.append(layout := model.of_other_file(other))
            layout.unused |= source[1].unused if source else {}
        return (source[1] if source else saved).names()

    @contextmanager
    def _asking(self, library: str) -> Iterator[None]:
        """These parts of the libraries are private. The model's own names work without them."""
        try:
            yield
        except Exception as error:
            self.obstacle = f"{library} does not say where they lie ({error!r})"
            warnings.warn(
                f"weights load only by the model's own names, since {self.obstacle}", stacklevel=2
            )


def outermost(module: nn.Module, library: str, kind: str) -> Iterator[nn.Module]:
    if library not in sys.modules:
        return
    if any(
        x.__name__ == kind and x.__module__.startswith(f"{library}.") for x in type(module).__mro__
    ):
        yield module
        return
    for child in module.children():
        yield from outermost(child, library, kind)
