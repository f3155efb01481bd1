"""Follows PyTorch's generators through a trace, in which nothing is really drawn.

Each generator is given a seed that counts the draws so far. So code that saves and restores its
state, as `fork_rng` and checkpointing do, goes back in that count, and a draw is seen to repeat.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch._ops import OpOverload

from .frames import Location
from .tape import Handle, map_leaves

_FIRST_SEED = 0x5EED_B347_0000_0000
_SWITCHES = ("train", "training", "dropout_p", "dropout")


def is_draw(op: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    if torch.Tag.nondeterministic_seeded not in op.tags:
        return False
    schema = op._schema.arguments
    named = {each.name: each.default_value for each in schema if each.has_default_value()}
    named |= dict(zip((each.name for each in schema), args, strict=False)) | kwargs
    is_idle = "dropout" in op.name() and named.get("p") in (0, 1)
    return not is_idle and all(named.get(name) != 0 for name in _SWITCHES)


class Draws:
    def __init__(self, device: torch.device) -> None:
        self._generators = {"cpu": torch.default_generator}
        if device.type == "cuda":
            self._generators["cuda"] = torch.cuda.default_generators[device.index or 0]
        self._made: dict[int, tuple[Any, Location]] = {}

    @contextmanager
    def counting(self) -> Iterator[None]:
        """Leaves the generators as they were."""
        states = {kind: each.get_state() for kind, each in self._generators.items()}
        self._made = {}
        for number, generator in enumerate(self._generators.values()):
            generator.manual_seed(_FIRST_SEED + (number << 31))
        try:
            yield
        finally:
            for kind, generator in self._generators.items():
                generator.set_state(states[kind])

    def note(
        self,
        op: OpOverload,
        arguments: tuple[tuple[Any, ...], dict[str, Any]],
        result: torch.Tensor,
        location: Location,
    ) -> int:
        """The position of the op's draw."""
        generator = self._generators.get(result.device.type, torch.default_generator)
        position = self._position_of(generator, location)
        kind = op, result.shape, map_leaves(Handle, lambda _: None, arguments)
        if self._made.setdefault(position, (kind, location))[0] != kind:
            raise location.error(
                "the model restores the random generator, and then draws something else than it "
                f"did from that state at {self._made[position][1]}; a step can only repeat a draw"
            )
        generator.manual_seed(_FIRST_SEED + position + 1)
        return position

    def require_advanced(self, location: Location) -> None:
        """`location` is where to point if the model has seeded a generator, and drawn nothing."""
        for generator in self._generators.values():
            if repeated := self._made.get(self._position_of(generator, location)):
                raise repeated[1].error(
                    "the model restores the random generator after this draw, so that each call "
                    "repeats the last one's numbers, which a step cannot",
                    edit="pass them in as an input",
                )

    @staticmethod
    def _position_of(generator: torch.Generator, location: Location) -> int:
        position = generator.initial_seed() - _FIRST_SEED
        if not 0 <= position < 1 << 32:
            raise location.error(
                "the model seeds PyTorch's random generator, but a step draws numbers of its own",
                edit="seed it outside forward, or pass the numbers in as an input",
            )
        return position
