"""Prints each tensor of a safetensors file: its name, type, shape and values."""

import json
import struct
import sys
from pathlib import Path

CODES = {"F64": "d", "F32": "f", "I64": "q", "I32": "i", "I8": "b", "BOOL": "B"}

contents = Path(sys.argv[1]).read_bytes()
start = 8 + int.from_bytes(contents[:8], "little")
for name, tensor in sorted(json.loads(contents[8:start]).items()):
    if name != "__metadata__":
        begin, end = tensor["data_offsets"]
        values = struct.iter_unpack(CODES[tensor["dtype"]], contents[start + begin : start + end])
        print(name, tensor["dtype"], tensor["shape"], *(f"{value:g}" for (value,) in values))
