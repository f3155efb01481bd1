"""Runs the steps of a model that lies on the CPU on the CUDA target, by copying its tensors.

So the same test serves the CPU, a GPU and the simulator, whose memory PyTorch cannot reach.
"""

import dataclasses
from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import Tensor

from berth import BerthError, _api, _driver
from berth._runtime.instance import Instance


class CopyingInstance(Instance):
    external_roles = 0

    def __init__(self, library: Path, device: torch.device, *_spaces: Any) -> None:
        """The program keeps what is offloaded, too."""
        super().__init__(library, device)

    def _copy(self, verb: str, tensors: Mapping[str, Tensor], *, but: tuple[str, ...] = ()) -> None:
        for name, tensor in tensors.items():
            if not name.endswith(but):
                self._call(verb, name, tensor.data_ptr(), tensor.nbytes)

    @contextmanager
    def _lending(self, tensors: Mapping[str, Tensor], written: Container[str]) -> Iterator[None]:
        self._copy("write", tensors)
        yield
        self._copy("read", tensors)

    def _run_on(self, entry: str, bound: Mapping[str, Tensor], given: Mapping[str, Tensor]) -> None:
        self._copy("write", bound, but=(f"{entry}.loss",))
        try:
            self._execute(entry)
        except BerthError:
            self._copy("read", bound, but=(".loss", ".saved"))
            raise
        self._copy("read", bound)


@contextmanager
def copying_to_cuda() -> Iterator[None]:
    build = _driver.build

    def build_for_cuda(ir: str, options: _driver.Options) -> Any:
        return build(ir, dataclasses.replace(options, target="cuda"))

    with (
        mock.patch.object(_driver, "build", build_for_cuda),
        mock.patch.object(_api, "Instance", CopyingInstance),
    ):
        yield
