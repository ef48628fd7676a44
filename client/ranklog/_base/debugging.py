"""What RANKLOG_DEBUG=1 shows: the errors that ranklog swallows, and the reasons for its choices."""

import contextlib
import os
from types import TracebackType

from . import env

_shown: set[tuple[str, int, type[BaseException]]] = set()


def debug(message: str) -> None:
    """It writes beneath `sys.stderr`, which ranklog's own capture of the console would hear."""
    with contextlib.suppress(Exception):
        if env.flag("RANKLOG_DEBUG"):
            os.write(2, f"ranklog debug, pid {os.getpid()}: {message}\n".encode(errors="replace"))


class suppress(contextlib.suppress):  # noqa: N801
    """As the standard one, but it leaves a trace. Each line shows each kind of error once, since many poll."""

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> bool:
        is_swallowed = bool(super().__exit__(kind, error, trace))
        if is_swallowed and kind and trace:
            module = trace.tb_frame.f_globals.get("__name__", "?")
            place = module, trace.tb_lineno, kind
            if place not in _shown:
                _shown.add(place)
                debug(f"{module}, line {trace.tb_lineno}, went on after {_describe(error)}")
        return is_swallowed


def _describe(error: BaseException | None) -> str:
    """Only the system's own words, since any other message may quote a secret."""
    name = type(error).__name__
    return f"{name}: {error}" if isinstance(error, OSError) and error.errno else name
