"""Values of the graph dialect, and their text form.

Values form a plain DAG with no builder: whatever the results do not reach is never printed.
"""

from __future__ import annotations

import itertools
import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from sympy import Symbol

from .._capture.frames import Location
from .._sizes.ranges import Range
from .._sizes.symbolic import Size, Symbolic

Shape = tuple[Size, ...]
Scalar = bool | int | float

ELEMENT_TYPES = {
    torch.bfloat16: "bf16",
    torch.float16: "f16",
    torch.float32: "f32",
    torch.float64: "f64",
    torch.int64: "i64",
    torch.int32: "i32",
    torch.int8: "i8",
    torch.uint8: "ui8",
    torch.bool: "i1",
}
HALVES = (torch.bfloat16, torch.float16)
PRODUCT_TYPES = (*HALVES, torch.float32)
"""Those that matmul, convolution, pooling and attention take."""
EXACT = " {graph.exact}"
"""Marks a product whose factors are never rounded."""

next_order = itertools.count().__next__
"""Values are numbered as they are made."""


class UnsupportedError(Exception):
    """Raised by a lowering for a use of its op that the graph dialect cannot express."""


@dataclass(frozen=True)
class View:
    """How a value shows its first operand, so that in-place ops can write through it."""

    take: Callable[[Value], Value]
    put: Callable[[Value, Value], Value]
    """From the old operand and new contents of the view, gives the new operand."""


@dataclass(eq=False, repr=False, slots=True)
class Value:
    """An op and its result. In `form`, `$0` is the first operand's name, and so on."""

    form: str
    operands: Sequence[Value]
    shape: Shape
    dtype: torch.dtype
    differentiable: bool = False
    """Whether a gradient could flow from it to a parameter or an input."""
    result_count: int = 1
    """The results of an op that has several are values of their own, of the form `#0`, `#1`."""
    draw: tuple[int, int] | None = None
    """Equal for ops that are to get the same random numbers."""
    checks: Sequence[Value] = ()
    """Ops without a result that must be kept as long as this one is."""
    sizes: Sequence[Size] = ()
    """Those in its form that its shape may not show."""
    view: View | None = None
    problem: str | None = None
    """Why this value cannot be computed. That is an error only if the value is needed."""
    location: Location | None = None
    order: int = field(default_factory=next_order)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def type(self) -> str:
        return tensor_type(self.shape, self.dtype)

    @property
    def name(self) -> str:
        """Of the op."""
        return self.form.partition(" ")[0]

    def locate(self, location: Location) -> None:
        """Gives a location to this value and to all behind it that have none yet."""
        pending = [self]
        while pending:
            value = pending.pop()
            if value.location is None:
                value.location = location
                pending += [*value.operands, *value.checks]


def half_named(name: str | None) -> torch.dtype | None:
    return next((dtype for dtype in HALVES if ELEMENT_TYPES[dtype] == name), None)


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def tensor_type(shape: Sequence[Size], dtype: torch.dtype) -> str:
    element = ELEMENT_TYPES.get(dtype) or dtype_name(dtype)
    if Symbolic in map(type, shape):
        return f"!bounded.tensor<{''.join(f'{size} x ' for size in shape)}{element}>"
    return f"tensor<{''.join(f'{size}x' for size in shape)}{element}>"


def quote(text: str) -> str:
    """An MLIR string literal. It holds no `$`, so it is safe within a value's form."""
    plain = (
        chr(byte) if 32 <= byte < 127 and byte not in b'"\\$' else f"\\{byte:02X}"
        for byte in text.encode(errors="surrogateescape")
    )
    return f'"{"".join(plain)}"'


def literal(number: Scalar, dtype: torch.dtype = torch.float64) -> str:
    if dtype == torch.bool:
        return "true" if number else "false"
    if not (dtype.is_floating_point or dtype.is_complex):
        span, lowest = 1 << (8 * dtype.itemsize), torch.iinfo(dtype).min
        return str((int(number) - lowest) % span + lowest)
    if not math.isfinite(number):
        bits = np.array(number, f">f{4 if dtype == torch.bfloat16 else dtype.itemsize}").tobytes()
        return "0x" + bits[: dtype.itemsize].hex().upper()
    digits, e, exponent = repr(float(number)).partition("e")
    return f"{digits}{'' if '.' in digits else '.0'}{e}{exponent}"


def reachable(roots: Iterable[Value], since: int = 0) -> list[Value]:
    """All that the roots need, from the order `since` on, as the model computed it."""
    seen: set[Value] = set()
    pending = list(roots)
    while pending:
        value = pending.pop()
        if value not in seen and value.order >= since:
            seen.add(value)
            pending += [*value.operands, *value.checks]
    return sorted(seen, key=lambda value: value.order)


def sizes_behind(root: Value) -> set[Symbolic]:
    sizes = (size for value in reachable([root]) for size in (*value.shape, *value.sizes))
    return {size for size in sizes if isinstance(size, Symbolic)}


class Digests:
    """Numbers that are equal for values which are computed alike, even by different traces."""

    def __init__(self, *, with_gradients: bool) -> None:
        self._skipped = () if with_gradients else ("detach", "intercept", "straight_through")
        self._known: dict[Value, int] = {}

    def __call__(self, root: Value) -> int:
        pending = [root]
        while pending:
            value = pending[-1]
            if unknown := [each for each in value.operands if each not in self._known]:
                pending += unknown
                continue
            operands = tuple(self._known[each] for each in value.operands)
            form = value.form.replace(EXACT, "") if self._skipped else value.form
            what = form or value.problem or value.location, value.type, value.draw, operands
            self._known[pending.pop()] = operands[0] if value.name in self._skipped else hash(what)
        return self._known[root]


@dataclass(frozen=True)
class Entry:
    """A function of the module."""

    name: str
    kind: str
    inputs: dict[str, Value]
    wrt: Collection[str]
    """The inputs that get a gradient."""
    body: Sequence[Value]
    results: dict[str, Value]
    ranges: Mapping[Symbol, Range]


def print_module(
    declarations: Sequence[str], entries: Sequence[Entry], attributes: Sequence[str]
) -> str:
    """The entries after the first are variants of it."""
    aliases: dict[Location, str] = {}
    functions = [line for entry in entries for line in _print_entry(entry, entries[0], aliases)]
    return "\n".join(
        [
            "module attributes {" + ", ".join(["graph.version = 1", *attributes]) + "} {",
            *(f"  {line}" for line in (*declarations, *functions)),
            "}",
            *(f"{alias} = {_print_location(location)}" for location, alias in aliases.items()),
            "",
        ]
    )


def without_folders(module: str) -> str:
    """For a model that leaves this machine: its locations keep only the names of their files."""
    return re.sub(r'^(#loc\d+ = .*\(")/(?:[^"]*/)?(?=[^"]*":\d)', r"\1", module, flags=re.M)


def _print_location(location: Location) -> str:
    source = f"{quote(location.file)}:{location.line}:1" if location.file else "unknown"
    return f"loc({quote(location.module)}({source}))" if location.module else f"loc({source})"


def _print_entry(entry: Entry, original: Entry, aliases: dict[Location, str]) -> list[str]:
    names = {value: f"%arg{position}" for position, value in enumerate(entry.inputs.values())}
    arguments = ", ".join(
        f"{names[value]}: {value.type} "
        f"{{graph.name = {quote(name)}{', graph.wrt' if name in entry.wrt else ''}}}"
        for name, value in entry.inputs.items()
    )
    types = ", ".join(value.type for value in entry.results.values())
    defaults = (f"output{n}" if n or entry.kind != "train" else "loss" for n in itertools.count())
    results = ", ".join(
        value.type + ("" if name == default else f" {{graph.name = {quote(name)}}}")
        for (name, value), default in zip(entry.results.items(), defaults, strict=False)
    )
    results = results if results == types and len(entry.results) == 1 else f"({results})"
    kind = "evaluate" if entry.kind == "predict" else entry.kind
    attributes = [] if kind == "train" else [f"graph.entry = {quote(kind)}"]
    if entry is not original:
        attributes.append(f"graph.variant_of = @{original.name}")
    tail = f" attributes {{{', '.join(attributes)}}}" if attributes else ""
    lines = [f"func.func @{entry.name}({arguments}) -> {results}{tail} {{"]
    draws = Counter(value.draw for value in entry.body)
    shared = {draw: n for n, draw in enumerate(x for x in draws if x and draws[x] > 1)}
    for value in entry.body:
        if value.form.startswith("#"):
            names[value] = names[value.operands[0]] + value.form
        if value in names:
            continue
        names[value] = f"%{len(names) - len(entry.inputs)}"
        head, *rest = value.form.split("$")
        text = head + "".join(_fill_operand(piece, value, names) for piece in rest)
        if value.draw in shared:
            text = text.replace(" : ", f" draw {shared[value.draw]} : ", 1)
        count = f":{value.result_count}" if value.result_count > 1 else ""
        result = f"{names[value]}{count} = " if value.result_count else ""
        alias = aliases.setdefault(value.location or Location(), f"#loc{len(aliases)}")
        lines.append(f"  {result}graph.{text} loc({alias})")
    lines += [f"  return {', '.join(names[v] for v in entry.results.values())} : {types}", "}"]
    sizes = {symbol.name: _print_size(each) for symbol, each in entry.ranges.items()}
    return [re.sub("§(.*?)§", lambda found: sizes[found[1]], line) for line in lines]


def _print_size(size: Range) -> str:
    return f"{size.name}[{'' if size.lowest == 1 else f'{size.lowest}, '}{size.highest}]"


def _fill_operand(piece: str, value: Value, names: dict[Value, str]) -> str:
    rest = piece.lstrip("0123456789")
    return names[value.operands[int(piece.removesuffix(rest))]] + rest
