"""Leaves the stack of a segmentation fault or an abort in a file, for whoever delivers the dead process's spool."""

import faulthandler
import io
import os
import re
import signal
import time
import weakref
from pathlib import Path

from msgspec import Struct

from .._base import patches, suppress

_HOLD = int(signal.SIGABRT)  # in seconds, as `hold_aborts` explains
_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)
_MOST_BYTES = 2**18
_MOST_FRAMES = 30

_file: weakref.ref[io.FileIO] | None = None
"""Only faulthandler keeps the file alive, so it is gone once the script has given faulthandler another."""
_holds = False
_held_since: float | None = None


class Crash(Struct, frozen=True):
    """What faulthandler has written of a fatal signal."""

    signal_name: str
    traceback: str


def record_in(path: Path) -> None:
    """Have faulthandler write to this file, unless the script has switched faulthandler on itself."""
    global _file
    if (earlier := _own_file()) or not faulthandler.is_enabled():
        with suppress(OSError):
            file = io.FileIO(path, "a")
            faulthandler.enable(file)
            _file = weakref.ref(file)
            if earlier:
                earlier.close()


def hold_aborts() -> None:
    """Delay an abort, so that other threads can still report.

    Where sizes differ, gloo aborts the rank that receives too much, and its flight record would die with it.
    No Python handler runs before an abort takes effect. So the C library's `sleep` goes in as the handler to which
    faulthandler passes the signal on. Its argument is the signal's number, and that gives other threads six seconds.
    """
    if not _holds and patches.is_on("abort_hold") and signal.getsignal(signal.SIGABRT) is signal.SIG_DFL:
        _set_hold(True)


def stop_holding() -> None:
    if _holds:
        _set_hold(False)


def is_held() -> bool:
    file = _own_file()
    return _holds and file is not None and os.fstat(file.fileno()).st_size > 0


def let_go(*, at_once: bool) -> None:
    """Abort once the hold is over. A real abort would then end the process anyway, but not a SIGABRT from outside."""
    global _held_since
    _held_since = _held_since or time.monotonic()
    if at_once or time.monotonic() > _held_since + _HOLD:
        switch_off()
        os.abort()


def switch_off() -> None:
    stop_holding()
    if file := _own_file():
        faulthandler.disable()
        file.close()


def read(path: Path, alive: float) -> Crash | None:
    """The crash in the file. A signal from long before `alive`, the last sign of life, was survived, as Java's are."""
    try:
        with path.open(errors="replace") as file:
            is_recent = os.fstat(file.fileno()).st_mtime >= alive - 2 * _HOLD
            text = file.read(_MOST_BYTES) if is_recent else ""
    except OSError:
        return None
    if not (fatal := re.search("Fatal Python error: (.*)", text)):
        return None
    threads = [block for block in text.split("\n\n") if _FRAME.search(block)]
    # The main thread is listed last, and stands in for one that Python does not know.
    thread = next((block for block in threads if block.startswith("Current")), threads[-1] if threads else "")
    frames = _FRAME.findall(thread)[:_MOST_FRAMES][::-1]
    lines = [f'  File "{file[-200:]}", line {line}, in {function[:100]}\n' for file, line, function in frames]
    heading = "Traceback (most recent call last):\n" if lines else ""
    return Crash(signal_name=fatal[1][:100], traceback=heading + "".join(lines))


def _own_file() -> io.FileIO | None:
    return _file() if _file else None


def _set_hold(holds: bool) -> None:
    global _holds
    if file := _own_file():
        import ctypes  # torch has loaded it

        library = ctypes.CDLL(None)
        _holds = holds
        faulthandler.disable()
        library.signal(int(signal.SIGABRT), library.sleep if holds else None)
        faulthandler.enable(file)
