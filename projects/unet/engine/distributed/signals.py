"""SIGINT and SIGTERM, held back until training can save."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

# One Ctrl-C reaches a worker twice: from the terminal, and from its launcher.
_SAME_SIGNAL_SECONDS = 1.0


@contextmanager
def handling_stops(handler: Callable[[int, FrameType | None], None]) -> Iterator[None]:
    """Python allows handlers only on the main thread; on another, this does nothing."""
    on_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if on_main_thread else ()
    previous = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, old_handler in previous.items():
            signal.signal(number, old_handler)


class StopRequest:
    """A handler that remembers the signal. A second Ctrl-C stops at once."""

    def __init__(self) -> None:
        self.number = 0
        self._time = 0.0

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if not self.number:
            self.number, self._time = number, time.monotonic()
        elif number == signal.SIGINT and time.monotonic() - self._time > _SAME_SIGNAL_SECONDS:
            raise KeyboardInterrupt
