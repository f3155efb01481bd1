"""Finds names that C++ files define twice. A linker silently keeps one of the two definitions."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from includes import RAW_STRING, ROOT

# clang-format puts all that lies directly in a namespace at the start of its line.
OPENING = re.compile(r"(?:inline )?namespace ([\w:]*) ?\{$")
CLOSING = re.compile(r"\} // namespace")
TYPE = re.compile(r"(?:class|struct|union|enum(?: class)?) (?:\[\[.*?\]\] |alignas\(.*?\) )?(\w+)")
INLINE = re.compile(r"(?:inline|constexpr) [^=(]*?(\w+)(?:(\([^)]*)|(?:\[\])? = )")
PARAMETER_NAME = re.compile(r"(?<=[ *&])\w+(?: = [^,]*)?(?=,|$)")


def find_definitions(file: Path) -> Iterator[tuple[str, int]]:
    """The types, and the inline functions and variables, that other files could define too."""
    code = RAW_STRING.sub(lambda string: "\n" * string[0].count("\n"), file.read_text())
    namespaces: list[str] = []
    for number, line in enumerate(code.splitlines(), start=1):
        if opening := OPENING.match(line):
            namespaces.append(opening[1])
        elif CLOSING.match(line):
            namespaces.pop()
        elif "" in namespaces:
            continue
        elif (match := TYPE.match(line)) and line[match.end() :].startswith((" {", " :", " final")):
            yield "::".join([*namespaces, match[1]]), number
        elif (match := INLINE.match(line)) and (match[2] or line.startswith("inline")):
            parameters = PARAMETER_NAME.sub("", match[2]) + ")" if match[2] else ""
            yield "::".join([*namespaces, match[1] + parameters]), number


def check_definitions(files: Sequence[Path]) -> bool:
    places: dict[str, dict[Path, int]] = defaultdict(dict)
    for file in files:
        for name, line in find_definitions(file):
            places[name][file.relative_to(ROOT)] = line
    clashes = {name: where for name, where in places.items() if len(where) > 1}
    for name, where in clashes.items():
        first, *others = (f"{file}:{line}" for file, line in where.items())
        print(f"{first}: error: '{name}' is also defined at {', '.join(others)}")
    return not clashes
