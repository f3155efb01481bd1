"""Writes the manual's pages on the dialects and passes, from their TableGen definitions."""

import argparse
import difflib
import json
import re
import subprocess
import sys
import textwrap
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[3]

NOTICE = "<!-- Generated from {} by `cmake --build build --target reference`. -->"

NOTATION = """In the tables, `%name` is a value, `NAME` is a literal, and a part in `[ ]` may be
left out. Such parts that follow each other may come in any order. After the colon come the types
of the values named there. Unless the last column says otherwise, an operand may have any element
type."""

# The graph dialect's ops, by the file that defines them.
GRAPH_SECTIONS = {
    "StateOps.td": "State and constants",
    "ElementwiseOps.td": "Elementwise ops",
    "MovementOps.td": "Data movement",
    "ReductionOps.td": "Reductions",
    "LayerOps.td": "Matmul and layers",
    "WindowOps.td": "Convolution and pooling",
    "QuantizedOps.td": "Quantized weights",
    "GroupedOps.td": "Grouped products",
    "GradientOps.td": "Derivatives of a model's own",
}

# How the custom directives of an assembly format read.
CUSTOM_SYNTAX = {
    "custom<TypePair>(type($lhs), type($rhs))": "type($lhs) (`,` type($rhs))?",
    "custom<StateType>($type, $initializer)": "$type (`=` $initializer)?",
    "functional-type($inputs, $results)": "`(` type($inputs) `)` `->` type($results)",
    "(`enters` $enters^):(`leaves`)?": "`enters/leaves`",
    "type(results)": "type($results)",
}

ANY_ELEMENTS = {"static or bounded sizes", "bf16, f16, f32, f64, i64, i32, i8, ui8 or i1"}

Record = dict[str, Any]


class Definitions:
    """The records of one TableGen file."""

    def __init__(self, tablegen: list[str], file: str) -> None:
        self.records = json.loads(subprocess.check_output([*tablegen, "--dump-json", ROOT / file]))

    def __getitem__(self, reference: Record) -> Record:
        record: Record = self.records[reference["def"]]
        return record

    def instances(self, kind: str) -> list[Record]:
        """The records of a class, in the order in which they are written."""
        records = [self.records[name] for name in self.records["!instanceof"].get(kind, [])]
        return sorted(records, key=find_place)

    def arguments(self, op: Record) -> dict[str, Record]:
        return {name: self[constraint] for constraint, name in op["arguments"]["args"]}


def find_place(record: Record) -> tuple[str, int]:
    file, line = record["!locs"][0].split(":")
    return file, int(line)


def is_value(argument: Record) -> bool:
    return "TypeConstraint" in argument["!superclasses"]


def describe(record: Record) -> str:
    return textwrap.dedent(record["description"]).strip()


def make_table(headings: list[str], rows: Iterable[Iterable[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in [headings, *rows]]
    return "\n".join([lines[0], "|---" * len(headings) + "|", *lines[1:]])


def spell_syntax(op: Record, arguments: dict[str, Record]) -> str:
    """Turns an assembly format into what a user types."""
    text = re.sub(r"custom<(?:Sizes?|Clause)>\((\$\w+)\)", r"\1", op["assemblyFormat"])
    text = re.sub(r"oilist\(([^)]*)\)", lambda found: f"({found[1].replace('|', ')? (')})?", text)
    for directive, plain in CUSTOM_SYNTAX.items():
        text = text.replace(directive, plain)
    values = [name for name, argument in arguments.items() if is_value(argument)]
    for directive, form in [("type(operands)", "type(${})"), ("operands", "${}")]:
        parts = [form.format(values[0])] if values else []
        for name in values[1:]:
            part = f"`,` {form.format(name)}"
            parts.append(f"({part})?" if "Optional" in arguments[name]["!superclasses"] else part)
        text = text.replace(directive, " ".join(parts))

    def spell(token: re.Match[str]) -> str:
        if token["literal"] is not None:
            return token["literal"]
        if token["typed"]:
            return token["typed"]
        if name := token["name"]:
            kinds = arguments.get(name, {}).get("!superclasses", [])
            if name == "sym_name" or arguments.get(name, {}).get("!name") == "FlatSymbolRefAttr":
                return "@" + name.removeprefix("sym_")
            if arguments.get(name, {}).get("!name") == "UnitAttr":
                return ""
            if name in values:
                return f"%{name}..." if "Variadic" in kinds else f"%{name}"
            return name.upper() if name in arguments else "{...}"
        return {"(": "[", ")?": "]"}.get(token[0], "")

    tokens = (
        r"`(?P<literal>[^`]*)`|type\(\$(?P<typed>\w+)\)|\$(?P<name>\w+)|\(|\)\?|\^|attr-dict\S*"
    )
    words = " ".join(re.sub(tokens, spell, text).split())
    return re.sub(r"(?<=[(\[]) | (?=[,)\]])", "", words)


def list_choices(definitions: Definitions, op: Record) -> Iterator[str]:
    """What the op's operands and keywords may be."""
    operands: dict[str, list[str]] = {}
    arguments = definitions.arguments(op)
    for name, argument in arguments.items():
        elements = argument["summary"].partition("tensor of ")[2]
        if "enumerants" in argument:
            cases = (f"`{definitions[case]['str']}`" for case in argument["enumerants"])
            yield f"`{name.upper()}`: {', '.join(cases)}"
        elif is_value(argument) and elements and elements not in ANY_ELEMENTS:
            operands.setdefault(elements, []).append(f"`%{name}`")
    for elements, names in operands.items():
        holds_for_all = len(names) == sum(map(is_value, arguments.values()))
        yield elements if holds_for_all else f"{', '.join(names)}: {elements}"


def write_ops(definitions: Definitions, title: str, ops: list[Record]) -> Iterator[str]:
    def name(op: Record) -> str:
        return f"{definitions[op['opDialect']]['name']}.{op['opName']}"

    def row(op: Record) -> list[str]:
        syntax = f"{name(op)} {spell_syntax(op, definitions.arguments(op))}".strip()
        return [f"`{syntax}`", op["summary"], "; ".join(list_choices(definitions, op))]

    yield f"## {title}"
    yield make_table(["op", "meaning", "takes"], map(row, ops))
    for op in filter(describe, ops):
        yield f"### `{name(op)}`"
        yield describe(op)


def write_dialect(definitions: Definitions, name: str) -> Iterator[str]:
    dialect = next(record for record in definitions.instances("Dialect") if record["name"] == name)
    yield f"# The `{name}` dialect"
    yield dialect["summary"] + "."
    yield describe(dialect)
    yield make_table(
        ["type or attribute", "meaning"],
        (
            [f"`{sigil}{name}.{record['mnemonic']}`", record["summary"]]
            for sigil, kind in [("!", "TypeDef"), ("#", "AttrDef")]
            for record in definitions.instances(kind)
            if definitions[record["dialect"]] is dialect
        ),
    )
    yield NOTATION


def is_internal(op: Record) -> bool:
    return any(trait["def"] == "Graph_Internal" for trait in op["traits"])


def write_internal_ops(definitions: Definitions) -> Iterator[str]:
    yield "# Ops that passes add"
    yield "They belong to [the `graph` dialect](../reference/ir.md), but a model may not hold them."
    yield from write_ops(definitions, "Ops", list(filter(is_internal, definitions.instances("Op"))))


def write_graph(definitions: Definitions) -> Iterator[str]:
    yield from write_dialect(definitions, "graph")
    sections: dict[str, list[Record]] = {title: [] for title in GRAPH_SECTIONS.values()}
    for op in definitions.instances("Op"):
        if not is_internal(op):
            sections[GRAPH_SECTIONS[find_place(op)[0]]].append(op)
    for title, ops in sections.items():
        yield from write_ops(definitions, title, ops)


def write_plan(definitions: Definitions) -> Iterator[str]:
    yield from write_dialect(definitions, "plan")
    yield from write_ops(definitions, "Ops", definitions.instances("Op"))


def write_passes(definitions: Definitions) -> Iterator[str]:
    def link(record: Record) -> str:
        flag = f"`--{record['argument']}`"
        source = next(ROOT.glob(f"passes/**/{record['!name']}.cpp"), None)
        return f"[{flag}](../../{source.relative_to(ROOT)})" if source else flag

    def explain(option: Record) -> str:
        choices = re.findall(r'clEnumValN\([^,]+, "(\w+)"', option["additionalOptFlags"])
        default = option["defaultValue"].rpartition("::")[2].lower()
        among = f" ({', '.join(choices)})" if choices else ""
        return f"`{option['argument']}={default}`: {option['description']}{among}."

    def row(record: Record) -> list[str]:
        options = (explain(definitions[option]) for option in record["options"])
        return [link(record), record["summary"], record["stage"], " ".join(options)]

    yield "# Passes"
    yield """The pipeline first runs them in this order. The source of each begins with what it
expects, what it ensures, and how. On IR that is not of the [stage](../../passes/Stage.cpp) that it
needs, a pass gives an error. `berth-opt` runs any of them alone:"""
    yield '```sh\nberth-opt model.mlir --differentiate --attach-optimizer="optimizer=sgd"\n```'
    yield make_table(["pass", "job", "needs", "options"], map(row, definitions.instances("Pass")))


PAGES = {
    "internals/graph-ops.md": ("dialects/graph/GraphOps.td", write_internal_ops),
    "reference/ir.md": ("dialects/graph/GraphOps.td", write_graph),
    "internals/plan.md": ("dialects/plan/PlanOps.td", write_plan),
    "internals/passes.md": ("passes/Passes.td", write_passes),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="compare instead of writing")
    parser.add_argument("tablegen", help="the path of llvm-tblgen")
    parser.add_argument("includes", nargs="+", help="the folders of MLIR's TableGen files")
    arguments = parser.parse_args()
    tablegen = [arguments.tablegen, *(f"-I{folder}" for folder in [ROOT, *arguments.includes])]

    stale = False
    for name, (source, write) in PAGES.items():
        page = ROOT / "docs" / name
        text = "\n\n".join([NOTICE.format(source), *write(Definitions(tablegen, source))]) + "\n"
        if not arguments.check:
            page.write_text(text)
        elif (old := page.read_text()) != text:
            stale = True
            sys.stdout.writelines(difflib.unified_diff(old.splitlines(True), text.splitlines(True)))
            print(f"docs/{name} is out of date; run: cmake --build build --target reference")
    return 1 if stale else 0


if __name__ == "__main__":
    sys.exit(main())
