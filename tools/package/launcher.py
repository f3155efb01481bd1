#!/usr/bin/env python
"""The wheel's `berth` and `berth-opt`. Each runs, under its name, the driver in the Python package.

An entry point would import that package, and with it PyTorch, which takes seconds.
"""

import os
import sys
from importlib.util import find_spec
from pathlib import Path

package = find_spec("berth")
if package is None or package.origin is None:
    sys.exit("berth: error: the Python package is missing; install berth-compiler again")
driver = Path(package.origin).with_name("bin") / "berth"
os.environ.setdefault("BERTH_PYTHON", sys.executable)
os.environ.setdefault("BERTH_PYTHON_PACKAGES", os.pathsep.join(sys.path))
try:
    os.execv(driver, [str(driver.with_name(Path(sys.argv[0]).name)), *sys.argv[1:]])
except OSError as error:
    sys.exit(f"berth: error: cannot run '{driver}': {error.strerror}")
