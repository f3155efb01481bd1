"""A stand-in that shows whether forward only adds to a counter or a log, and never looks at it."""

from typing import Any, NoReturn


class Tally:
    """Stands for a number or a list. Any use but to add to it raises."""

    def __init__(
        self, value: Any, origin: "Tally | None" = None, addends: tuple[Any, ...] = ()
    ) -> None:
        self._value = value
        self.origin = self if origin is None else origin
        self.addends = addends
        self.was_read = False

    def __add__(self, other: Any) -> "Tally":
        if type(other) not in (int, float):
            self._refuse()
        return Tally(self._value + other, self.origin, (*self.addends, other))

    __radd__ = __add__

    def __sub__(self, other: Any) -> "Tally":
        return self.__add__(-other)

    def append(self, _item: Any) -> None:
        pass

    def _refuse(self, *_: Any) -> NoReturn:
        self.origin.was_read = True
        raise TypeError("forward reads a value that it also advances")

    __bool__ = __eq__ = __ne__ = __hash__ = __format__ = __repr__ = _refuse
