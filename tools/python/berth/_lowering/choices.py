"""Tells before a call whether its values choose what the example's did.

The step checks that too. Knowing it beforehand lets a call go to another entry.
"""

from collections.abc import Mapping

from torch import Tensor

from .._capture.replay import Replay, events_behind
from .._capture.tape import Check, Count
from .._errors import BerthError
from .lowered import Lowered


class Choices:
    def __init__(self, lowered: Lowered) -> None:
        events = lowered.run.tape.events
        made = [x for x in events if isinstance(x, Count) or (isinstance(x, Check) and x.is_choice)]
        self._replay = Replay(events_behind(events, made)) if made else None
        self._state = lowered.state if made else {}

    def __bool__(self) -> bool:
        return self._replay is not None

    def refusal(self, inputs: Mapping[str, Tensor]) -> BerthError | None:
        if self._replay is None:
            return None
        failed = self._replay.run(
            lambda x: inputs[x.input_name] if x.input_name else self._state[x].get()
        ).failed
        return failed.location.error(failed.cause) if failed else None
