"""Starts the private daemon and the courier, detached from the job and at most once."""

import importlib.util
import os
import sys
import threading
import time
from pathlib import Path

from .._backends import installed
from .._base import Home, RanklogError, interception, is_locked, suppress, try_lock

_START_TIME = 5.0  # how long a start may take before another process tries
_LARGEST_LOG = 8 * 2**20

# A session of its own, because torchrun kills each rank's process group; conda's posix_spawn cannot make one.
# Descriptors are closed because a leaked gloo socket would hide a rank's death from its peers. They are listed, since
# a container's limit is a billion.
# The fork leaves the job no child to reap, and sys.path[0] would be the job's directory.
# Slurm may warn all of a job's processes with SIGUSR1 or SIGUSR2, which are meant for the training.
_DETACH = """
import os, runpy, signal, sys
signal.signal(signal.SIGUSR1, signal.SIG_IGN)
signal.signal(signal.SIGUSR2, signal.SIG_IGN)
os.setsid()
os.closerange(3, 1 + max(map(int, os.listdir("/dev/fd"))))
if os.fork():
    os._exit(0)
os.chdir("/")
sys.path = [entry for entry in sys.path if entry]
runpy.run_module(sys.argv[1], run_name="__main__")
"""

_JOB_PREFIXES = ("TORCHELASTIC_", "SLURM_", "OMPI_", "PMI", "MASTER_", "GROUP_", "ROLE_", "LOCAL_")
_JOB_SETTINGS = (
    "ADDRESS", "TOKEN", "TOKEN_FILE", "RUN_ID", "BACKENDS", "NOTIFY", "MODE", "GRACE", "SILENT_AFTER", "STALLED_AFTER",
)  # fmt: skip
_JOB_NAMES = {"RANK", "WORLD_SIZE", "NODE_RANK", interception.SWITCH, *(f"RANKLOG_{name}" for name in _JOB_SETTINGS)}
_CLUSTER_NAMES = "SLURM_CONF", "SLURM_CONF_SERVER"  # by which scontrol finds the scheduler

_starting = threading.Lock()


def after_fork() -> None:
    global _starting
    _starting = threading.Lock()


def ensure_daemon(home: Home) -> None:
    if is_locked(home.daemon_lock):
        return
    check_installed()
    _ensure(home, home.daemon_lock, "ranklog_sidecar.private")


def check_installed() -> None:
    if importlib.util.find_spec("ranklog_sidecar") is None:
        raise RanklogError(
            "there is no daemon to log to, and ranklog-client cannot start one. Set RANKLOG_ADDRESS and "
            "RANKLOG_TOKEN to a running sidecar's, or install the full ranklog distribution in its place."
        )


def ensure_courier(home: Home) -> None:
    if not is_locked(home.courier_lock):
        _ensure(home, home.courier_lock, f"{__package__}.courier")


def take_lock(path: Path) -> int | None:
    """Become the one daemon or courier of a home, and return the lock's descriptor; None if there is one."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    if try_lock(descriptor):
        return descriptor
    os.close(descriptor)
    return None


def mark_started(lock: Path) -> None:
    """Let the next start follow at once. A process that dies before this is retried less eagerly."""
    lock.with_suffix(".starting").unlink(missing_ok=True)


def _ensure(home: Home, lock: Path, module: str) -> None:
    """Start the module's process. It never waits for another thread's start: a signal handler may be the caller."""
    if not _starting.acquire(blocking=False):
        return
    try:
        _start_once(home, lock, module)
    except (OSError, ValueError, TypeError, NotImplementedError) as error:  # an embedded Python has no executable
        raise RanklogError(f"cannot start the {lock.stem} with the Python {sys.executable!r}: {error}") from None
    finally:
        _starting.release()


def _start_once(home: Home, lock: Path, module: str) -> None:
    home.prepare()
    stamp = lock.with_suffix(".starting")
    with open(home.control / "start.lock", "a") as gate:
        if not try_lock(gate):
            return
        with suppress(FileNotFoundError):
            if abs(time.time() - stamp.stat().st_mtime) < _START_TIME:
                return
        if not is_locked(lock):
            stamp.touch()
            _detach(home, module, lock.with_suffix(".log"))


def _detach(home: Home, module: str, log: Path) -> None:
    with suppress(FileNotFoundError):
        if log.stat().st_size > _LARGEST_LOG:
            log.replace(log.with_suffix(".log.1"))
    withheld = (*_JOB_PREFIXES, *(prefix for backend in installed.loaded.values() for prefix in backend.variables))
    environment = {k: v for k, v in os.environ.items() if k not in _JOB_NAMES and not k.startswith(withheld)}
    environment |= {name: os.environ[name] for name in _CLUSTER_NAMES if name in os.environ}
    environment["RANKLOG_HOME"] = str(home.path)
    # Not subprocess: a fork on another thread would inherit its error pipe and stall it.
    pid = os.posix_spawn(
        sys.executable,
        [sys.executable, "-c", _DETACH, module],
        environment,
        file_actions=[
            (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
            (os.POSIX_SPAWN_OPEN, 1, str(log), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600),
            (os.POSIX_SPAWN_DUP2, 1, 2),
        ],
        setsigmask=(),
    )
    with suppress(ChildProcessError):
        os.waitpid(pid, 0)
