"""The layers of bitsandbytes that a trace alone would misjudge."""

import sys
from collections.abc import Mapping

from torch import nn

from .._errors import BerthError


def admit(modules: Mapping[str, nn.Module]) -> None:
    if (layers := sys.modules.get("bitsandbytes.nn")) is None:
        return
    for name, module in modules.items():
        if isinstance(module, layers.Linear8bitLt):
            raise BerthError(
                f"module '{name}' is an 8-bit layer of bitsandbytes, whose work depends on which "
                "activations are outliers; load the model with load_in_4bit=True, or load it "
                'unquantized and call berth.quantize(model, "int8")'
            )
        if isinstance(module, layers.Linear4bit):
            # On some CPUs, an evaluation would repack the weight for good, and end all training.
            module.support_avx512bf16_for_cpu = False
