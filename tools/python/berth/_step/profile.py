"""Times each kernel of a compiled step."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from .._errors import BerthError
from .._spelling import checks_keywords
from .function import Function
from .step import Step


class Profile:
    """Print it once its `with` block has ended."""

    def __init__(self) -> None:
        self._summary = "The profile is still open."

    def __repr__(self) -> str:
        return self._summary


@checks_keywords
@contextmanager
def profile(
    compiled: Step | Function, *, trace: str | os.PathLike[str] | None = None
) -> Iterator[Profile]:
    """Times each kernel that `compiled` runs inside the `with` block.

    Args:
        compiled: What `berth.compile` or `berth.function` returned.
        trace: A JSON file to write, which Perfetto opens.
    """
    if not isinstance(compiled, Step | Function):
        raise BerthError(
            "berth.profile takes what berth.compile or berth.function returned, "
            f"not a {type(compiled).__name__}"
        )
    result = Profile()
    with compiled._lock:
        compiled._instance.start_profile()
    try:
        yield result
    finally:
        with compiled._lock:
            result._summary = compiled._instance.finish_profile(trace).rstrip("\n")
