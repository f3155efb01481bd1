"""Fails unless the second safetensors file holds all that the first does, in any order."""

import json
import sys
from pathlib import Path

OF_THE_FORMAT = ("berth.version", "berth.checksum")


def contents(path):
    data = Path(path).read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:start])
    metadata = header.pop("__metadata__")
    items = {item for item in metadata.items() if not item[0].startswith(OF_THE_FORMAT)}
    for name, tensor in header.items():
        begin, end = tensor["data_offsets"]
        items.add((name, tensor["dtype"], *tensor["shape"], data[start + begin : start + end]))
    return items


lost = contents(sys.argv[1]) - contents(sys.argv[2])
assert not lost, lost
