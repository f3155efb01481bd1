"""The rules that the driver and the runtime follow, for Python to follow too."""

import ctypes
from functools import cache
from pathlib import Path

from .._driver import find_driver
from .header import load


@cache
def rules() -> ctypes.CDLL:
    return load(Path(find_driver()).resolve().with_name("libberth_rules.so"))
