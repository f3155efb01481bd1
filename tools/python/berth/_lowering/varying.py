"""Finds which of the arguments that are numbers may change between calls."""

from contextlib import suppress
from dataclasses import replace

from .._capture.numbers import Numbers
from .._errors import BerthError
from .trace import Trace, Tracing


def trace_varying(tracing: Tracing) -> tuple[Tracing, Trace]:
    """The trace that fixes the fewest, and how to repeat it. `tracing` fixes them all."""
    found, probe = _probe(tracing)
    tracing.numbers.fixed.update(found.fixed)
    plain = tracing()
    if probe is None or probe.digest != plain.digest:
        return tracing, plain
    if not found.operands:
        return replace(tracing, numbers=found), probe
    varying = replace(tracing, numbers=Numbers(found.examples, found.fixed, as_inputs=True))
    with suppress(BerthError):  # An op may take a number, but no tensor in its place.
        return varying, varying()
    return tracing, tracing()


def _probe(tracing: Tracing) -> tuple[Numbers, Trace | None]:
    """Traces with stand-ins, until there is none for a number that turns out to be fixed."""
    numbers = Numbers(tracing.numbers.examples, {})
    while (count := len(numbers.fixed)) < len(numbers.examples):
        trace = None
        with suppress(BerthError):
            trace = replace(tracing, numbers=numbers)()
        if len(numbers.fixed) == count:
            return numbers, trace
        numbers = numbers.again()
    return numbers, None
