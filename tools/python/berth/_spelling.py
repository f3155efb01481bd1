"""Suggestions for misspelt names."""

import difflib
import functools
import inspect
from collections.abc import Callable, Iterable
from typing import ParamSpec, TypeVar

from ._errors import BerthError

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


def suggestion(word: str, candidates: Iterable[str]) -> str:
    """The end of a message, such as "; did you mean 'budget'?", or nothing if none is near."""
    names = list(candidates)
    near = difflib.get_close_matches(word, names, n=1, cutoff=0.7)
    near += [name for name in names if len(word) >= 4 and name.startswith(word)]
    return f"; did you mean '{near[0]}'?" if near else ""


def checks_keywords(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """Makes an unknown keyword a `BerthError` that suggests a known one, or lists them."""
    known = inspect.signature(function).parameters

    @functools.wraps(function)
    def checked(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result:
        for word in kwargs:
            if word not in known:
                hint = suggestion(word, known) or f"; it takes {', '.join(known)}"
                raise BerthError(f"berth.{function.__name__} has no option '{word}'{hint}")
        return function(*args, **kwargs)

    return checked
