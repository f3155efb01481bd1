"""Which values a graph needs as tensors, and which ahead of time. It may need one as both."""

from collections.abc import Container, Iterable, Sequence

from .node import Node

MEASURES = "Shape", "Size"
"""Their results are known ahead of time, though their input's elements are not."""


class Demands:
    def __init__(
        self, nodes: Sequence[Node], outputs: Iterable[str], scalars: Container[str]
    ) -> None:
        """`scalars` are the constants that have no axes."""
        self.tensors = set(outputs)
        self.known: dict[str, Node] = {}
        """Each with a node that it is for."""
        self.nodes: list[Node] = []
        for node in reversed(nodes):
            asker = next((self.known[x] for x in node.outputs if x in self.known), None)
            is_run = not self.tensors.isdisjoint(node.outputs)
            for position, name in enumerate(node.inputs):
                if name and is_run:
                    self._ask(name, node if takes_known(node, position, scalars) else None)
                if name and asker:
                    self._ask(name, None if is_measured(node, position) else asker)
            if is_run or asker:
                self.nodes.append(node)
        self.nodes.reverse()

    def _ask(self, name: str, ahead_of_time_for: Node | None) -> None:
        if ahead_of_time_for:
            self.known.setdefault(name, ahead_of_time_for)
        else:
            self.tensors.add(name)


def takes_known(node: Node, position: int, scalars: Container[str]) -> bool:
    is_scalar = position in node.definition.scalars and node.inputs[position] in scalars
    return is_scalar or position in node.definition.known


def is_measured(node: Node, position: int) -> bool:
    """Whether only the input's shape or type matters."""
    return node.op_type in MEASURES or (node.op_type, position) == ("CastLike", 1)
