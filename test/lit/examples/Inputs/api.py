"""Prints, sorted, the functions that a header exports and any other names that are given."""

import re
import sys
from pathlib import Path

declared = re.findall(r"^BERTH_API [^(]*?(\w+)\(", Path(sys.argv[1]).read_text(), re.MULTILINE)
print(*sorted([*declared, *sys.argv[2:]]), sep="\n")
