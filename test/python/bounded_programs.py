"""A model in the IR whose sizes vary, with what each of its ops means in PyTorch."""

import itertools
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import sympy
import torch


class Symbol(sympy.Dummy):
    """A size that a caller sets, or with `is_count`, that a `graph.nonzero` computes."""

    def __new__(cls, name, lowest, highest, is_count=False):
        symbol = super().__new__(cls, name, integer=True)
        symbol.lowest, symbol.highest, symbol.is_count = lowest, highest, is_count
        return symbol


def symbols_in(*sizes):
    return sorted(sympy.Tuple(*sizes).free_symbols, key=str)


def is_given(*sizes):
    return not any(symbol.is_count for symbol in symbols_in(*sizes))


def value_of(size, sizes):
    return int(sympy.sympify(size).subs(sizes))


def range_of(size):
    """For a size that grows or shrinks with each symbol."""
    symbols = symbols_in(size)
    corners = itertools.product(*((x.lowest, x.highest) for x in symbols))
    values = [value_of(size, dict(zip(symbols, corner, strict=True))) for corner in corners]
    return min(values), max(values)


def size_text(size):
    size = sympy.sympify(size)
    if isinstance(size, Symbol):
        return f"{size.name}[{size.lowest}, {size.highest}]"
    if isinstance(size, sympy.floor):
        dividend, divisor = size.args[0].as_numer_denom()
        return f"({size_text(dividend)} floordiv {divisor})"
    if size.is_Pow:
        return " * ".join([size_text(size.base)] * size.exp)
    if size.is_Integer:
        return str(size)
    return "(" + (" + " if size.is_Add else " * ").join(map(size_text, size.args)) + ")"


def type_text(shape, element="f32"):
    if symbols_in(*shape):
        return f"!bounded.tensor<{' x '.join([*map(size_text, shape), element])}>"
    return f"tensor<{'x'.join([*map(str, shape), element])}>"


@dataclass(frozen=True)
class Node:
    name: str
    shape: tuple
    element: str = "f32"
    role: str = "op"  # Or "input", "trainable", "frozen", or "drawn" by Berth, which returns it.
    operands: tuple = ()
    text: str = ""  # With {0} for an operand, {types} for all their types, {type} for the result's.
    meaning: Callable | None = None  # Takes a Call, and the operands' values.

    @property
    def rank(self):
        return len(self.shape)

    @property
    def type(self):
        return type_text(self.shape, self.element)


@dataclass
class Call:
    sizes: dict
    seed: int
    drawn: dict = field(default_factory=dict)
    generator: torch.Generator = field(default_factory=torch.Generator)

    def __call__(self, size):
        return tuple(map(self, size)) if isinstance(size, tuple) else value_of(size, self.sizes)

    def make(self, leaf):
        """Each leaf has a seed of its own, and so keeps its values as the program changes."""
        self.generator.manual_seed(zlib.crc32(f"{self.seed} {leaf.name}".encode()))
        if leaf.meaning:
            return leaf.meaning(self)
        return torch.randn(self(leaf.shape), generator=self.generator)


@dataclass(frozen=True)
class Program:
    nodes: dict  # By name, in order. The last is the loss.

    def with_role(self, *roles):
        return [node for node in self.nodes.values() if node.role in roles]

    @property
    def symbols(self):
        found = symbols_in(*(size for node in self.nodes.values() for size in node.shape))
        return [symbol for symbol in found if not symbol.is_count]

    def ir(self, kind="train"):
        """An argument for each size gives it a value, even once the program is cut down."""
        weights, returned = self.with_role("trainable", "frozen"), self.with_role("drawn")
        returned.insert(0, next(reversed(self.nodes.values())))
        spares = [Node(f"of_{symbol.name}", (symbol,)) for symbol in self.symbols]
        inputs = [
            f'%{x.name}: {x.type} {{graph.name = "{x.name}"}}'
            for x in self.with_role("input") + spares
        ]
        outputs = [f'{x.type} {{graph.name = "{x.name}"}}' for x in returned]
        lines = [f"graph.parameter @{x.name} {x.role} : {x.type}" for x in weights]
        lines.append("func.func @f(" + ",\n    ".join(inputs) + ")")
        lines.append(f'    -> ({", ".join(outputs)}) attributes {{graph.entry = "{kind}"}} {{')
        lines += [f"  %{x.name} = graph.read @{x.name} : {x.type}" for x in weights]
        for node in self.with_role("op", "drawn"):
            types = [self.nodes[name].type for name in node.operands]
            names = [f"%{name}" for name in node.operands]
            text = node.text.format(*names, types=", ".join(types), type=node.type)
            lines.append(f"  %{node.name} = graph.{text}")
        names, types = ", ".join(f"%{x.name}" for x in returned), [x.type for x in returned]
        return "\n".join([*lines, f"  return {names} : {', '.join(types)}", "}"])

    def run(self, call, dtype):
        """The loss, and the gradients of the trainable weights."""
        values = {}
        for name, node in self.nodes.items():
            if node.role == "op":
                value = node.meaning(call, *(values[each] for each in node.operands))
            else:
                value = call.drawn[name] if node.role == "drawn" else call.make(node)
            values[name] = value.to(dtype) if value.is_floating_point() else value
            if node.role == "trainable":
                values[name].requires_grad_()
        weights = {f"{x.name}.grad": values[x.name] for x in self.with_role("trainable")}
        gradients = torch.autograd.grad(value, list(weights.values()), materialize_grads=True)
        return {"loss": value.detach()}, dict(zip(weights, gradients, strict=True))

    def smaller(self):
        """Each program in which an op's value is one of its operands, or an input."""
        for node in reversed(self.with_role("op")[:-1]):
            for operand in node.operands:
                if self.nodes[operand].type == node.type:
                    yield self._renaming(node.name, operand)
            if node.element == "f32" and is_given(*node.shape):
                leaf = Node(node.name, node.shape, role="input")
                yield Program(self.nodes | {node.name: leaf}).pruned()

    def _renaming(self, old, new):
        nodes = {
            name: replace(node, operands=tuple(new if x == old else x for x in node.operands))
            for name, node in self.nodes.items()
        }
        return Program(nodes).pruned()

    def pruned(self):
        needed = {next(reversed(self.nodes))}
        for name, node in reversed(self.nodes.items()):
            needed.update(node.operands if name in needed else ())
        return Program({name: node for name, node in self.nodes.items() if name in needed})
