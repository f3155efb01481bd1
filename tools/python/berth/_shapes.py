"""The set of shapes that a model was compiled for."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any

from torch import Tensor

from ._errors import BerthError
from ._inputs import Inputs, Signature, describe_inputs, key_of


class Signatures:
    """Each has a suffix, which its entries add to their names: "", then "_1", "_2" and so on."""

    def __init__(
        self,
        inputs: Inputs,
        shapes: Iterable[Inputs] | None = None,
        *,
        gradients: bool = False,
        dynamic: bool = False,
    ) -> None:
        if not isinstance(dynamic, bool):
            raise BerthError(f"dynamic is {dynamic!r}, but must be True or False")
        self.first = Signature(inputs, gradients=gradients, dynamic=dynamic)
        self._all = [("", self.first)]
        self._by_key: dict[Hashable, list[tuple[str, Signature]]] = {self.first.key: [*self._all]}
        if isinstance(shapes, Tensor | Mapping | str) or not isinstance(shapes, Iterable | None):
            raise BerthError(
                f"shapes must be a list of examples like inputs, not a {type(shapes).__name__}"
            )
        for number, example in enumerate(shapes or ()):
            try:
                self.add(Signature(example, gradients=gradients, dynamic=dynamic))
            except BerthError as error:
                raise BerthError(f"shapes[{number}]: {error}") from None

    def __iter__(self) -> Iterator[tuple[str, Signature]]:
        return iter(self._all)

    def matching(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> list[tuple[str, Signature]]:
        """Those that may serve a call. They differ only in their numbers and bounds."""
        if len(self._by_key) == 1:  # A signature can say just what differs.
            return self._all
        if found := self._by_key.get(key_of(args, kwargs, dynamic=self.first.dynamic)):
            return found
        planned = "".join(f"\n  {signature.text}" for _, signature in self)
        raise BerthError(
            f"no plan was made for the inputs {describe_inputs(args, kwargs)}; pad them, or add "
            f"them to shapes= and compile again. The planned ones are:{planned}"
        )

    def add(self, signature: Signature) -> None:
        if self.first.tensors and not signature.tensors:
            raise BerthError("it holds no tensor; give example inputs, not their sizes")
        alike = self._by_key.setdefault(signature.key, [])
        twins = [known for _, known in alike if set(known.tensors) == set(signature.tensors)]
        if any(known.wrt != signature.wrt for known in twins):
            raise BerthError("an earlier example differs from it only in requires_grad")
        if first := next((known for known in twins if known.numbers == signature.numbers), None):
            first.repeats.append(signature)
        else:
            self._append(signature)

    def set_apart(self, signature: Signature, strays: Callable[[Signature], object]) -> None:
        """Gives an entry of their own to the repeats that the signature's entry does not serve."""
        if others := list(filter(strays, signature.repeats)):
            signature.repeats = [each for each in signature.repeats if each not in others]
            others[0].repeats = others[1:]
            self._append(others[0])

    def release_examples(self) -> None:
        for _, signature in self._all:
            signature.examples.release()
            signature.repeats = []

    def _append(self, signature: Signature) -> None:
        self._all.append((f"_{len(self._all)}", signature))
        self._by_key[signature.key].append(self._all[-1])
