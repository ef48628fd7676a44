"""The exceptions that ranklog raises, and the warnings that it prints in their place."""

import contextlib
import sys
import time
from collections import defaultdict

_MOST_OF_A_KIND = 100
_PAUSE = 60.0


class _Kind:
    """The warnings of one kind so far."""

    shown = 0
    held_back = 0
    next_at = 0.0


_warned: set[object] = set()
_kinds: defaultdict[object, _Kind] = defaultdict(_Kind)


class RanklogError(Exception):
    """Something that the caller can fix; the message says how."""


class UnloggableError(RanklogError, ValueError):
    """A value that cannot be logged. It reaches the caller only under RANKLOG_STRICT."""

    def __init__(self, message: str, reason: str = "unloggable") -> None:
        super().__init__(message)
        self.reason = reason


class RefusedError(RanklogError):
    """The daemon answered, and said no."""

    def __init__(self, message: str, code: str = "malformed") -> None:
        super().__init__(message)
        self.code = code

    @property
    def may_pass(self) -> bool:
        """Otherwise a person must act."""
        return self.code in ("unavailable", "busy")


class UnreachableError(RanklogError):
    """The daemon did not answer."""


def say(message: str) -> None:
    # A closed or re-entered stderr must not hurt training.
    with contextlib.suppress(OSError, RuntimeError, ValueError, AttributeError):
        sys.stderr.write(f"ranklog: {message}\n")
        sys.stderr.flush()


def warn_once(topic: object, message: str, *, kind: str = "") -> None:
    """A flood of one kind is slowed to a warning a minute, and hides no other. Each calling line has its own kinds."""
    if topic in _warned:
        return
    caller = sys._getframe(1)
    alike = _kinds[caller.f_code.co_filename, caller.f_lineno, kind]
    now = time.monotonic()
    if now < alike.next_at:
        alike.held_back += 1
        return
    _warned.add(topic)
    alike.shown += 1
    if alike.shown >= _MOST_OF_A_KIND:
        note = f"{alike.held_back} like it were not shown" if alike.held_back else "more like it come once a minute"
        message = f"{message} ({note})"
        alike.held_back, alike.next_at = 0, now + _PAUSE
    say(message)
