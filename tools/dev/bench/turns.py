"""Times several steps in turns, so that their ratios survive a machine whose speed drifts."""

from collections.abc import Callable, Mapping
from time import perf_counter


def in_turns(
    steps: Mapping[str, Callable[[], object]],
    rounds: int,
    clock: Callable[[], float] = perf_counter,
) -> dict[str, list[float]]:
    """Each step's seconds in each round. An untimed round comes first, and touches the arenas."""
    seconds: dict[str, list[float]] = {name: [] for name in steps}
    for _ in range(rounds + 1):
        for name, step in steps.items():
            start = clock()
            step()
            seconds[name].append(clock() - start)
    return {name: times[1:] for name, times in seconds.items()}


def ratios(times: list[float], reference: list[float]) -> list[float]:
    return [x / y for x, y in zip(times, reference, strict=True)]
