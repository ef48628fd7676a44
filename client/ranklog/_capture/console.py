"""Hears what Python code writes to stdout and stderr, line by line. The output itself goes on unchanged."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

from .._base import debug, suppress

Listener = Callable[[str, bool], None]
"""Gets whole lines, and whether they went to stderr."""

_LONGEST_LINE = 12_000  # more than is kept, so that a secret across that cut is masked whole

listeners: dict[Listener, Callable[[], bool]] = {}
"""Each with whether its run's work is done. Such a run hears nothing while another is at work."""
_inside = threading.local()
_newest: dict[bool, object] = {False: None, True: None}
"""The tap on stdout, and on stderr. A library may have wrapped an earlier one, which would hear each line again."""


class _Tap:
    """Takes the place of a stream's `write`, and passes whole lines on to the listeners."""

    def __init__(self, write: Callable[[str], int], *, stderr: bool) -> None:
        self._write = write
        self._stderr = stderr
        self._line = ""

    def __call__(self, text: str) -> int:
        written = self._write(text)
        if listeners and _newest[self._stderr] is self and isinstance(text, str) and not text.startswith("ranklog: "):
            self.hear(text)
        return written

    def hear(self, text: str) -> None:
        if getattr(_inside, "tap", False):
            return
        _inside.tap = True
        try:
            *lines, rest = (self._line + text).split("\n")
            self._line = _last_drawn(rest) + ("\r" if rest.endswith("\r") else "")
            for line in lines:
                known = dict(listeners)
                at_work = [listener for listener, is_done in known.items() if not is_done()]
                for listener in at_work or known:
                    listener(_last_drawn(line), self._stderr)
        except Exception as error:  # it would come out of the script's print()
            debug(f"a line of the console is left out after {type(error).__name__}")
        finally:
            _inside.tap = False

    def end_line(self) -> None:
        if self._line:
            self.hear("\n")


def listen(listener: Listener, is_done: Callable[[], bool]) -> None:
    # The stream's own method is replaced, so logging handlers that hold the stream already are heard too.
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError, TypeError):
            if not isinstance(stream.write, _Tap):
                stream.write = _Tap(stream.write, stderr=stream is sys.stderr)  # type: ignore[method-assign]
            _newest[stream is sys.stderr] = stream.write
    listeners[listener] = is_done


@contextlib.contextmanager
def unheard() -> Iterator[None]:
    """What this thread prints meanwhile is no part of any run's console."""
    before = getattr(_inside, "tap", False)
    _inside.tap = True
    try:
        yield
    finally:
        _inside.tap = before


def stop(listener: Listener) -> None:
    for stream in (sys.stdout, sys.stderr):
        write: Any = getattr(stream, "write", None)
        if isinstance(write, _Tap):
            write.end_line()
    listeners.pop(listener, None)


def _last_drawn(line: str) -> str:
    """The line's last state, which is all that is worth keeping of a progress bar that redraws it."""
    return line.rstrip("\r").rpartition("\r")[2][:_LONGEST_LINE]
