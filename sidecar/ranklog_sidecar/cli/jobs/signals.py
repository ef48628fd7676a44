"""Lets a wrapped job hear exactly the signals that it would hear with no wrapper.

A signal for the wrapper alone, as from `kill PID` or `docker stop`, must be passed on. One for a whole process group
or job, as from a terminal, mpirun, systemd or Slurm, has reached the job already. Nothing in a signal tells which it
is, and Slurm does either by its settings. So two small processes stand beside the job as witnesses, and are asked.
"""

import contextlib
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator

from ranklog._base import suppress, until

# These concern the wrapper's own process, or stop it as they stop the job.
_OWN = ("KILL", "STOP", "TSTP", "TTIN", "TTOU", "CHLD", "PIPE", "XFSZ", "SEGV", "BUS", "FPE", "ILL", "TRAP", "SYS")
_PASSED_ON = signal.valid_signals() - {signal.Signals[f"SIG{name}"] for name in _OWN}
_SENDERS_ROUND = 0.5  # in which one that signals a job's processes in turn has reached them all

# A witness's program. Each byte that it reads asks whether it has lately had that signal, which is then struck off.
_WITNESS = """\
import os, signal, sys, time
heard = []
for number in map(int, sys.argv[1].split(",")):
    signal.signal(number, lambda number, _: heard.append((number, time.monotonic())))
signal.pthread_sigmask(signal.SIG_SETMASK, [])
while question := os.read(0, 1):
    found = [(number, when) for number, when in heard if number == ord(question) and when > time.monotonic() - 5]
    if found:
        heard.remove(found[0])
    os.write(1, b"y" if found else b"n")
"""


class _Witness:
    """A process that nobody signals by its id. It has the job's words in its command line, for `pkill -f`."""

    def __init__(self, command: list[str], *, in_our_group: bool) -> None:
        numbers = ",".join(str(int(number)) for number in _PASSED_ON)
        before = signal.pthread_sigmask(signal.SIG_BLOCK, _PASSED_ON)  # inherited, so it misses none at its start
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", _WITNESS, numbers, *command],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                bufsize=0,
                start_new_session=not in_our_group,
            )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)

    def has_heard(self, number: int) -> bool:
        assert self._process.stdin
        assert self._process.stdout
        try:
            self._process.stdin.write(bytes([number]))
            return self._process.stdout.read(1) == b"y"
        except BrokenPipeError:  # it has been killed
            return False

    def close(self) -> None:
        with self._process:
            self._process.kill()


class Relay:
    """Make it before the job starts, so that its witnesses hear all that the job does."""

    def __init__(self, command: list[str]) -> None:
        self._insider = _Witness(command, in_our_group=True)
        self._outsider = _Witness(command, in_our_group=False)
        # Signal handlers may put, and it is read with no time-out.
        self._received: queue.SimpleQueue[tuple[int, float] | None] = queue.SimpleQueue()  # noqa: TID251

    @contextlib.contextmanager
    def passing_on_to(self, job: subprocess.Popen[bytes]) -> Iterator[None]:
        """Only once the job has started: it must inherit the signals that were ignored, as under nohup."""
        previous = {number: signal.signal(number, self._receive) for number in _PASSED_ON}
        thread = threading.Thread(target=self._relay, args=(job,), name="ranklog-signals", daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._received.put(None)
            thread.join()
            for number, handler in previous.items():
                signal.signal(number, handler or signal.SIG_DFL)

    def close(self) -> None:
        self._insider.close()
        self._outsider.close()

    def _receive(self, number: int, _frame: object) -> None:
        self._received.put((number, time.monotonic()))

    def _relay(self, job: subprocess.Popen[bytes]) -> None:
        while received := self._received.get():
            with suppress(ProcessLookupError, PermissionError):  # it has ended, or become another user's
                self._pass_on(job, *received)

    def _pass_on(self, job: subprocess.Popen[bytes], number: int, when: float) -> None:
        if not until(lambda: self._insider.has_heard(number), when + _SENDERS_ROUND - time.monotonic()):
            job.send_signal(number)
            return
        has_left_our_group = os.getpgid(job.pid) != os.getpgrp()
        patience = _SENDERS_ROUND if has_left_our_group else 0.0
        was_for_all = until(lambda: self._outsider.has_heard(number), patience)
        # In our place the job would lead this group, and a leader cannot leave it.
        if has_left_our_group and not was_for_all and os.getpgrp() == os.getpid():
            os.killpg(os.getpgid(job.pid), number)
