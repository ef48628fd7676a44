"""Passes its input on, and keeps the end of it in a file. It runs as a script, and ends with the last writer."""

import contextlib
import os
import select
import signal
import sys

_KEPT = 2**18


def _pass_on(data: bytes) -> None:
    while data:
        select.select([], [1], [])  # whoever reads the job's output may have made the pipe non-blocking
        with contextlib.suppress(BlockingIOError):
            data = data[os.write(1, data) :]


def _relay(copy: int) -> None:
    while data := os.read(0, 2**16):
        _pass_on(data)
        with contextlib.suppress(OSError):  # a full disk costs only the copy
            if (size := os.fstat(copy).st_size) > 2 * _KEPT:
                data = os.pread(copy, _KEPT, size - _KEPT) + data
                os.ftruncate(copy, 0)
            os.write(copy, data)


if __name__ == "__main__":
    # A scheduler signals all of a job's processes, and this one must outlive the rank's last words.
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        signal.signal(number, signal.SIG_IGN)
    opened = os.open(sys.argv[1], os.O_RDWR | os.O_APPEND)
    if os.fork() == 0:  # a script that waits for all of its children must not wait for this one
        try:
            _relay(opened)
        finally:
            os.unlink(sys.argv[1])
