"""Runs the fenced blocks of a page of the manual in order, as a reader would.

| block | what happens |
|---|---|
| opens with a comment that names a file of the checkout | The rest must stand in that file. |
| opens with a comment that names any other file | It is saved under that name. |
| `sh` | It must succeed, or with `sh fails`, must fail. |
| `python` | It runs, with the names of the blocks before it. |
| `output` | The last block that ran must have printed these lines, in this order. |
| `text` | Nothing: it is an illustration. |

Any other block is an error. In `output`, figures may differ, and `...` stands for any text.
"""

import contextlib
import io
import re
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).parents[2]

FENCE = re.compile(r"^```([^\n]*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
FILE_NAME = re.compile(r"(?://|#|/\*) ([\w/.-]+\.\w+)(?: \*/)?\n")
FIGURE = r"\d+(?:[.,]\d+)*(?:e[-+]?\d+)?"


@dataclass(frozen=True)
class Block:
    place: str
    kind: str
    text: str


def blocks_of(page):
    text = (ROOT / page).read_text()
    return [
        Block(f"{page}:{text.count(chr(10), 0, found.start()) + 1}", found[1], found[2])
        for found in FENCE.finditer(text)
    ]


def _squeezed(text):
    return " ".join(text.split())


def _pattern(line):
    return ".*".join(
        FIGURE.join(map(re.escape, re.split(FIGURE, part))) for part in _squeezed(line).split("...")
    )


@dataclass
class Reader:
    """Works in `folder`, where `docs` and `dev` are the checkout's."""

    folder: Path
    environment: dict | None = None
    """With one, Python blocks run in its own `python`, each by itself."""
    names: dict = field(default_factory=dict)
    printed: list = field(default_factory=list)
    """By each block that ran."""

    def __post_init__(self):
        for name in ("docs", "dev"):
            if not (self.folder / name).exists():
                (self.folder / name).symlink_to(ROOT / name)

    def read(self, page):
        for block in blocks_of(page):
            self.follow(block)
        return self

    def follow(self, block):
        if named := FILE_NAME.match(block.text):
            if "/" in named[1] and (ROOT / named[1]).is_file():
                excerpt, whole = block.text[named.end() :], (ROOT / named[1]).read_text()
                assert _squeezed(excerpt) in _squeezed(whole), f"{block.place}: not in {named[1]}"
            else:
                (self.folder / named[1]).parent.mkdir(parents=True, exist_ok=True)
                (self.folder / named[1]).write_text(block.text)
        elif block.kind in ("sh", "sh fails"):
            # That command is what is running now.
            script = re.sub(r"^\./dev test\b.*", "", block.text, flags=re.MULTILINE)
            self.printed.append(self.shell(script, fails=block.kind != "sh"))
        elif block.kind == "python" and self.environment:
            self.printed.append(self.shell(f"python - <<'END'\n{block.text}END"))
        elif block.kind == "python":
            with contextlib.chdir(self.folder), contextlib.redirect_stdout(io.StringIO()) as out:
                exec(compile(block.text, block.place, "exec"), self.names)
            self.printed.append(out.getvalue())
        elif block.kind == "output":
            lines = map(_squeezed, self.printed[-1].splitlines())
            for wanted in filter(str.strip, block.text.splitlines()):
                assert wanted.strip() == "..." or any(
                    re.fullmatch(_pattern(wanted), line) for line in lines
                ), f"{block.place}: no line like {wanted!r} in\n{self.printed[-1]}"
        else:
            assert block.kind == "text", f"{block.place}: nothing runs this '{block.kind}' block"

    def shell(self, script, *, fails=False):
        done = subprocess.run(
            ["bash", "-euo", "pipefail", "-c", script],
            cwd=self.folder,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert bool(done.returncode) == fails, f"{script}\n{done.stdout}status {done.returncode}"
        return done.stdout
