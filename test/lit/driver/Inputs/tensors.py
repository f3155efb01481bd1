"""Writes a safetensors file: tensors.py FILE NAME=DTYPE:SHAPE:VALUES...

For example, x=F32:2x2:1,2,3,4. The values repeat until they fill the shape.
"""

import json
import math
import struct
import sys
from itertools import cycle, islice
from pathlib import Path

CODES = {"F64": "d", "F32": "f", "F16": "e", "I64": "q", "I32": "i", "U64": "Q", "U8": "B"}

header, data = {}, b""
for argument in sys.argv[2:]:
    name, description = argument.split("=")
    dtype, sizes, texts = description.split(":")
    shape = [int(size) for size in sizes.split("x") if size]
    values = [float(text) if dtype[0] == "F" else int(text) for text in texts.split(",")]
    count, code = math.prod(shape), CODES[dtype]
    tensor = struct.pack(f"<{count}{code}", *islice(cycle(values), count))
    offsets = [len(data), len(data) + len(tensor)]
    header[name] = {"dtype": dtype, "shape": shape, "data_offsets": offsets}
    data += tensor
encoded = json.dumps(header).encode()
Path(sys.argv[1]).write_bytes(struct.pack("<Q", len(encoded)) + encoded + data)
