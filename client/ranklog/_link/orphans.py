"""Delivers the spools that dead processes leave behind.

Adopters need not exclude each other: the daemon takes each position once, whoever sends it.
"""

import contextlib
import fcntl
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from .._base import Home, RanklogError, RefusedError, back_off, suppress, try_lock, warn_once
from .._contract.protocol import Ending, Status
from .._spool.reading import Header, Secrets, Spool
from .._vitals import crashes, memory, native_stderr, slurm
from .delivery import SpoolDelivery
from .rendezvous import is_rendezvous
from .transports import Transport

Connect = Callable[[Header, Secrets], Transport]

_LONGEST_PAUSE = 10.0
_FRESH = 60.0  # after that, a kill that the kernel has counted may well be another process's
_RECENT = 0.1
_RESCAN = 1.0


class FoundSpool(NamedTuple):
    """A spool, with the header that it had when it was found."""

    spool: Spool
    header: Header


def oldest_first(spools: Iterable[FoundSpool]) -> list[FoundSpool]:
    return sorted(spools, key=lambda each: each.header.hello.started)


def readable_spools(home: Home) -> Iterator[FoundSpool]:
    for spool in Spool.all_in(home):
        try:
            yield FoundSpool(spool, spool.header())
        except (FileNotFoundError, NotADirectoryError):
            continue
        except RanklogError as error:
            warn_once(spool.path, str(error))


def deliver(spool: Spool, connect: Connect, died: float | None = None) -> None:
    """Send an orphan whole, with how its writer ended, and remove it."""
    with suppress(FileNotFoundError):  # another adopter finished first
        header = spool.header()
        secrets = spool.secrets()
        status = spool.last_status()
        if status.ending is None:
            when = died or spool.last_sign_of_life()
            cause = _cause_of_death(spool, header, status)
            stderr = native_stderr.read(spool.path, header.hello.rank, has_crashed=" crashed: " in cause)
            ending = Ending("vanished", when, message=cause, estimated=died is None, stderr=stderr)
            status = structs.replace(status, ending=slurm.explain(header.hello, ending))
        with contextlib.closing(connect(header, secrets)) as transport:
            delivery = SpoolDelivery(spool, header.hello, secrets, transport)
            while not delivery.step(status):
                pass
        spool.remove()


def _cause_of_death(spool: Spool, header: Header, status: Status) -> str:
    """Empty where the system does not tell."""
    process = f"the process (pid {header.hello.pid})"
    alive = spool.last_sign_of_life()
    if crash := crashes.read(spool.crash_path, alive):
        return f"{crash.traceback}{process} crashed: {crash.signal_name}"
    is_fresh = time.time() - alive < _FRESH
    if status.memory and is_fresh and memory.oom_kills() > status.memory.oom_kills:
        return f"{process} vanished as the kernel's out-of-memory killer struck on its host"
    return ""


def ended_before(home: Home, header: Header) -> list[Spool]:
    """The orphans of a run's earlier attempts, oldest first. They go first, since steps count on from theirs."""
    found = []
    for spool, other in readable_spools(home):
        same_daemon = daemon_of(home, other.address) == daemon_of(home, header.address)
        with suppress(FileNotFoundError):  # delivered just now
            same_run = same_daemon and other.hello.run.id == header.hello.run.id
            is_older = same_run and other.hello.started < header.hello.started
            if is_older and spool.is_orphan() and spool.last_sign_of_life() < header.hello.started:
                found.append(FoundSpool(spool, other))
    return [each.spool for each in oldest_first(found)]


def daemon_of(home: Home, address: str | None) -> str | None:
    """The daemon that an address means. None is the job's own, which may be on another node in each attempt."""
    return None if home.serves(address) or is_rendezvous(address) else address


def unless_refused(send: Callable[[Spool], None], spool: Spool) -> None:
    """Send an orphan, and pass over a lasting refusal, which must not hold up the attempts after it."""
    try:
        send(spool)
    except RefusedError as error:
        if error.may_pass:
            raise


class SpoolWatcher:
    """Waits on each spool's lock, so that it knows the moment of a death and which rank died first."""

    def __init__(self, home: Home, wanted: Callable[[Header], bool], connect: Connect) -> None:
        self._home = home
        self._wanted = wanted
        self._connect = connect
        self._threads: dict[Path, threading.Thread | None] = {}
        """By spool. None stands for a spool that is not wanted or cannot be read."""
        self._scanned = 0.0
        self._failing: dict[Path, float] = {}

    def scan(self) -> None:
        """Start a thread for each new spool. Calls are frequent, so it looks only around a change, and now and then."""
        with suppress(OSError):
            changed = self._home.spools.stat().st_mtime
            has_seen_change = changed + _RECENT < self._scanned
            has_just_scanned = self._scanned <= time.time() < self._scanned + _RESCAN
            if has_seen_change and has_just_scanned:
                return
        self._scanned = time.time()
        spools = Spool.all_in(self._home)
        present = {spool.path for spool in spools}
        self._threads = {
            path: thread
            for path, thread in self._threads.items()
            if path in present and (thread is None or thread.is_alive())
        }
        for spool in spools:
            if spool.path in self._threads:
                continue
            self._threads[spool.path] = None
            try:
                header = spool.header()
                if self._wanted(header):
                    thread = threading.Thread(target=self._adopt, args=(spool, header), daemon=True)
                    self._threads[spool.path] = thread
                    thread.start()
            except FileNotFoundError:  # it is being removed, or its writer is about to put the header back
                del self._threads[spool.path]
            except (RanklogError, OSError) as error:
                if spool.path.exists():
                    warn_once(spool.path, str(error))

    def has_work(self, patience: float) -> bool:
        """Whether a spool is live, or orphaned and has not been failing for longer than `patience`."""
        now = time.monotonic()
        return any(thread and now - self._failing.get(path, now) < patience for path, thread in self._threads.items())

    def failing_for(self, seconds: float) -> list[Spool]:
        since = time.monotonic() - seconds
        return [Spool(self._home, path) for path, first in list(self._failing.items()) if first < since]

    def _deliver_as(self, header: Header, earlier: Spool) -> None:
        """Deliver an earlier attempt's orphan to the daemon that `header` names."""
        deliver(earlier, lambda _, secrets: self._connect(header, secrets))

    def _adopt(self, spool: Spool, header: Header) -> None:
        died = None
        with suppress(FileNotFoundError), spool.status_path.open("rb") as status:
            if not try_lock(status, fcntl.LOCK_SH):
                fcntl.lockf(status, fcntl.LOCK_SH)
                died = time.time()
        failures = 0
        while spool.status_path.exists() and spool.is_orphan():  # a live writer replaces a status that was removed
            try:
                header = spool.header()  # a task of srun may have changed its run since
                if not self._wanted(header):
                    break
                for earlier in ended_before(self._home, header):
                    unless_refused(partial(self._deliver_as, header), earlier)
                deliver(spool, self._connect, died)
            except FileNotFoundError:  # another adopter finished first, or its header has been removed
                break
            except (RanklogError, OSError) as error:
                self._failing.setdefault(spool.path, time.monotonic())
                warn_once(spool.path, f"{spool.path} is not delivered yet: {error}")
                time.sleep(back_off(failures, _LONGEST_PAUSE, first=0.2))
                failures += 1
        self._failing.pop(spool.path, None)
