"""The set of shapes that a model was compiled for."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any

from torch import Tensor

from ._errors import BerthError
from ._inputs import Inputs, Signature, describe_inputs, key_of


class Signatures:
    """Each has a suffix, which its entries add to their names: "", then "_1", "_2" and so on."""

    def __init__(
        self, inputs: Inputs, shapes: Iterable[Inputs] | None = None, *, gradients: bool = False
    ) -> None:
        self.first = Signature(inputs, gradients=gradients)
        self._by_key: dict[Hashable, tuple[str, Signature]] = {self.first.key: ("", self.first)}
        if isinstance(shapes, Tensor | Mapping | str) or not isinstance(shapes, Iterable | None):
            raise BerthError(
                f"shapes must be a list of examples like inputs, not a {type(shapes).__name__}"
            )
        for number, example in enumerate(shapes or ()):
            try:
                self._add(Signature(example, gradients=gradients))
            except BerthError as error:
                raise BerthError(f"shapes[{number}]: {error}") from None

    def __iter__(self) -> Iterator[tuple[str, Signature]]:
        return iter(self._by_key.values())

    def select(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[str, dict[str, Tensor]]:
        """The suffix for the arguments of a call, and its tensors by name."""
        if len(self._by_key) == 1:  # It can say just what differs.
            return "", self.first.bind(args, kwargs)
        if found := self._by_key.get(key_of(args, kwargs)):
            suffix, signature = found
            return suffix, signature.bind(args, kwargs)
        planned = "".join(f"\n  {signature.text}" for _, signature in self)
        raise BerthError(
            f"no plan was made for the inputs {describe_inputs(args, kwargs)}; pad them, or add "
            f"them to shapes= and compile again. The planned ones are:{planned}"
        )

    def _add(self, signature: Signature) -> None:
        if self.first.tensors and not signature.tensors:
            raise BerthError("it holds no tensor; give example inputs, not their sizes")
        suffix = f"_{len(self._by_key)}"
        _, known = self._by_key.setdefault(signature.key, (suffix, signature))
        if known.wrt != signature.wrt:
            raise BerthError("an earlier example differs from it only in requires_grad")
