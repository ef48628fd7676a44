"""What a rank does between SIGTERM and its death. A script that handles SIGTERM itself is left alone.

It writes the values that have come from its GPU. Slurm kills the daemon as soon as a node's tasks end, so there one
rank of each node also replaces itself with a small program that sees the tail delivered, and then dies of the signal.
"""

import faulthandler
import json
import os
import signal
import sys
import threading
from collections.abc import Callable

from .._base import claims, suppress, try_lock
from .._contract.protocol import Hello
from .._launch import lingering
from .._link.link import Link
from .._send.writer import Writer
from .._vitals import slurm
from .exit_wait import needs_a_wait

Writers = Callable[[], list[tuple[Link, Writer]]]

# Not `-m`: the job's directory would come first in sys.path, and could shadow a module.
_LINGER = f"import sys; sys.path = [p for p in sys.path if p]; from {lingering.__name__} import main; main()"

_pipe: tuple[int, int] | None = None


def watch(writers: Writers) -> None:
    """faulthandler's is the one handler that runs while the main thread is in a collective, and no library sees it."""
    global _pipe
    if _pipe is None and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
        _pipe = os.pipe()
        os.set_blocking(_pipe[1], False)
        faulthandler.register(signal.SIGTERM, _pipe[1], all_threads=False)
        threading.Thread(target=_await_signal, args=(_pipe[0], writers), name="ranklog-sigterm", daemon=True).start()


def after_fork() -> None:
    global _pipe
    if _pipe:
        if signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
            faulthandler.unregister(signal.SIGTERM)
        for end in _pipe:
            os.close(end)
        _pipe = None


def _await_signal(pipe: int, writers: Writers) -> None:
    os.read(pipe, 1)
    with suppress(Exception):  # whatever goes wrong, the process must end
        for _, writer in writers():
            writer.write_landed()
        _linger(
            [(link, writer.hello) for link, writer in writers() if writer.hello.role == "rank" and writer.hello.slurm]
        )
    faulthandler.unregister(signal.SIGTERM)
    os.kill(os.getpid(), signal.SIGTERM)


def _linger(writers: list[tuple[Link, Hello]]) -> None:
    runs = []
    locks = []
    for link, hello in writers:
        lock = os.open(link.home.claims / claims.name_of("lingers", hello.run.id), os.O_RDWR | os.O_CREAT, 0o600)
        # torchrun stops its ranks in order to restart them too, and then the daemon is in no danger.
        if hello.slurm and try_lock(lock) and (not hello.may_restart or slurm.why_ended(hello.slurm, hello.started)):
            os.set_inheritable(lock, True)
            locks.append(lock)
            runs.append(lingering.UnsafeRun(str(link.home.path), link.address, hello.run.id, needs_a_wait(hello)))
    if runs:
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])  # Slurm may send it twice
        os.execv(sys.executable, [sys.executable, "-c", _LINGER, json.dumps([runs, locks])])
