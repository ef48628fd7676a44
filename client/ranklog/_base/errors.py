"""The exceptions that ranklog raises, and the warnings that it prints in their place."""

import contextlib
import sys
from collections import Counter

_MOST_OF_A_KIND = 128
_warned: set[object] = set()
_counts: Counter[object] = Counter()
"""By kind, the warnings that were new."""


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
    """A flood of one kind is thinned out, and hides no other. Each calling line has its own kinds."""
    if topic in _warned:
        return
    caller = sys._getframe(1)
    alike = caller.f_code.co_filename, caller.f_lineno, kind
    _counts[alike] = count = _counts[alike] + 1
    if count >= _MOST_OF_A_KIND:
        if count.bit_count() > 1:
            return
        message = f"{message} (warning {count} of this kind; the next that is shown is {2 * count})"
    _warned.add(topic)
    say(message)
