"""The rules that the driver and the runtime follow, for Python to follow too."""

import ctypes
import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from .._driver import find_driver
from .._errors import BerthError
from .header import C, load


@cache
def rules() -> ctypes.CDLL:
    return load(Path(find_driver()).resolve().with_name("libberth_rules.so"))


def match_weights(
    path: bytes, weights: Sequence[Sequence[str]]
) -> tuple[dict[str, Path], dict[str, str]]:
    """The file of each stored tensor, and by a weight's first name, the tensor that fills it."""
    files: dict[str, Path] = {}
    fills: dict[str, str] = {}

    def visit(name: bytes, file: bytes, weight: int) -> None:
        files[name.decode()] = Path(os.fsdecode(file))
        if weight >= 0:
            fills[weights[weight][0]] = name.decode()

    names = [x for each in weights for x in (*map(str.encode, each), None)]
    search = C.berth_weight_search((ctypes.c_char_p * len(names))(*names), len(weights))
    search.visit = type(search.visit)(visit)
    if error := rules().berth_match_weights(path, search):
        raise BerthError(error.decode(errors="replace"))
    return files, fills
