"""The exceptions that ranklog raises, and the warnings that it prints in their place."""

import contextlib
import sys

_MOST_WARNINGS = 1000
_warned: set[object] = set()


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


def warn_once(topic: object, message: str) -> None:
    if topic not in _warned and len(_warned) < _MOST_WARNINGS:
        _warned.add(topic)
        say(message)
