"""Keeps Ctrl-C and the like from cutting an update in two."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from .._runtime.instance import Instance

_USUAL = signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGALRM, signal.SIGUSR1


@contextmanager
def deferring_signals(cancelled: Instance | None = None) -> Iterator[None]:
    """Runs their handlers when the block ends. A Ctrl-C that is to raise also stops `cancelled`.

    Python would run them as soon as the runtime returns, when the weights have changed but not the
    optimizer's counts; or on entering a reducer's hook, where what they raise is lost.
    """
    handlers: dict[int, Callable[..., Any]] = {}
    caught: list[tuple[int, Any]] = []
    if threading.current_thread() is threading.main_thread():
        for usual in _USUAL:
            if callable(handler := signal.getsignal(usual)):
                handlers[usual] = handler
                signal.signal(usual, lambda number, frame: caught.append((number, frame)))
    try:
        if cancelled and handlers.get(signal.SIGINT) is signal.default_int_handler:
            cancelled.cancel_on_interrupt()
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if cancelled:
            cancelled.withdraw_cancel()
        for number, frame in caught:
            handlers[number](number, frame)
