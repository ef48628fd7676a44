"""The lock that makes one daemon a home's own, and how others find and stop it."""

import os
import time
from pathlib import Path

import msgspec

from ranklog._base import Home, RanklogError, is_locked, suppress, until
from ranklog._link.background import take_lock

_STOP_TIME = 15.0


class DaemonInfo(msgspec.Struct):
    """What the lock file says of the daemon that holds it."""

    pid: int
    private: bool
    addresses: list[str] = []


def holder(home: Home) -> DaemonInfo | None:
    try:
        return (
            msgspec.json.decode(home.daemon_lock.read_bytes(), type=DaemonInfo) if is_locked(home.daemon_lock) else None
        )
    except (msgspec.DecodeError, FileNotFoundError):  # it has only just taken the lock
        return None


def stop(home: Home) -> bool:
    """Return whether a daemon was running. A file and not a signal, since its pid may be a container's."""
    until(lambda: holder(home) or not is_locked(home.daemon_lock), _STOP_TIME)
    if (running := holder(home)) is None:
        return False
    stop_file(home, running.pid).touch()
    if not until(lambda: not is_locked(home.daemon_lock) or holder(home) not in (None, running), _STOP_TIME):
        raise RanklogError(f"the daemon (pid {running.pid}) has not stopped; it is safe to kill it")
    return True


def take(home: Home, *, private: bool) -> int | None:
    """A standing daemon takes over from a private one."""
    deadline = time.monotonic() + 2 * _STOP_TIME
    while (lock := take_lock(home.daemon_lock)) is None and not private:
        running = holder(home)
        if (running and not running.private) or time.monotonic() > deadline:
            pid = f" (pid {running.pid})" if running else ""
            raise RanklogError(
                f"a daemon{pid} serves {home.path} already; run `ranklog stop`, or set another RANKLOG_HOME"
            )
        if running:
            stop_file(home, running.pid).touch()
        time.sleep(0.01)
    return lock


def write_info(lock: int, content: DaemonInfo) -> None:
    with suppress(OSError):
        data = msgspec.json.encode(content)
        os.pwrite(lock, data, 0)
        os.ftruncate(lock, len(data))


def stop_file(home: Home, pid: int) -> Path:
    return home.control / f"stop-{pid}"
