"""Keeps one exporter alive for each of a run's undelivered backends."""

from __future__ import annotations

import contextlib
import logging
import math
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass, field

import msgspec

from ranklog._protocol import BackendName, Destination
from ranklog._vendors import KEY_VARIABLES

from ..accounts import LOCAL
from ..journal import RunState
from ..routing import Routing
from ..settings import Settings
from ..store import RunDir
from . import children, environment, names, progress
from .backend import SEARCHING, STOP_MARK, STUCK, Job, back_off
from .progress import Progress
from .slots import Slots

_LOOK_EVERY = 0.2
_START_TIME = 30.0  # importing an SDK on a busy machine
_STOP_TIME = 4.0
_TURN, _SHORT_TURN = 60.0, 5.0
_LONGEST_BACK_OFF = 300.0
_MOST_FAILURES = 400  # about a day; then the run waits for `ranklog sync` or the daemon's next start

log = logging.getLogger(__name__)


@dataclass
class _Post:
    """One backend of the run."""

    process: subprocess.Popen[bytes] | None = None
    destination: Destination | None = None
    key: str | None = field(default=None, repr=False)
    started: float = 0.0
    uploading: bool = False
    dismissed: bool = False
    overdue: bool = False
    asked_again: bool = False
    """A sync came while this exporter ran, so its verdict may be out of date."""
    failures: int = 0
    retry_at: float = 0.0
    seen: Progress | None = None
    changes: list[str] = field(default_factory=list)
    served: bool | None = None
    """Whether the run had ended when it last got an exporter. Its start and its end are urgent."""


class Supervisor:
    def __init__(self, run: RunDir, settings: Settings, slots: Slots, routing: Routing) -> None:
        self._run = run
        self._settings = settings
        self._slots = slots
        self._routing = routing
        self._posts: dict[BackendName, _Post] = {}
        self._looked = -math.inf
        self._busy = False

    @property
    def running(self) -> bool:
        return any(post.process for post in self._posts.values())

    def tick(self, state: RunState, *, keep_keys: bool) -> bool:
        """Return whether there is more to do."""
        if time.monotonic() - self._looked < _LOOK_EVERY:
            return self._busy
        self._looked = time.monotonic()
        posts = [(name, self._posts.setdefault(name, _Post())) for name in state.spec.backends]
        self._busy = any([self._attend(name, post, state, keep_keys=keep_keys) for name, post in posts])  # noqa: C419
        return self._busy

    def notices(self) -> dict[str, str]:
        found: dict[str, str] = {}
        for name, post in self._posts.items():
            found |= {f"{name} {change}": f"{name}: {change}." for change in post.changes}
            for error in filter(None, (post.seen.error, post.seen.held_up) if post.seen else ()):
                found[f"{name} {error[:60]}"] = f"{name}: {error}. Nothing is lost; the journal has it all."
            if post.seen and post.seen.last_refusal:
                found[f"{name} refused"] = (
                    f"{name} did not get everything: {post.seen.last_refusal}. The journal has it."
                )
            if post.seen and post.seen.thinned:
                found[f"{name} thinned"] = (
                    f"{name} cannot keep up, so it gets dense series thinned. The journal has them whole."
                )
        return found

    def pending(self, state: RunState) -> dict[str, int]:
        return {name: post.seen.view(state).pending for name, post in self._posts.items() if post.seen}

    def stop_was_pressed(self) -> bool:
        """An exporter leaves this mark when someone presses Stop on the vendor's page."""
        marks = [mark for name in self._posts if (mark := self._run.backend(name) / STOP_MARK).exists()]
        for mark in marks:
            mark.unlink()
        return bool(marks)

    def retry_now(self) -> None:
        self._looked = -math.inf
        for post in self._posts.values():
            post.failures, post.retry_at, post.asked_again = 0, 0.0, True

    def stop(self) -> None:
        deadline = time.monotonic() + _STOP_TIME
        for post in self._posts.values():
            _dismiss(post)
        for name, post in self._posts.items():
            if post.process:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    post.process.wait(max(0.0, deadline - time.monotonic()))
                self._bury(name, post)

    def _attend(self, name: BackendName, post: _Post, state: RunState, *, keep_keys: bool) -> bool:
        destination = state.spec.backends[name]
        code = post.process.poll() if post.process else None
        previous, post.seen = post.seen, progress.load(self._run, state, name)
        post.changes = names.changes(state.spec, name)
        if previous and post.seen.position > previous.position:
            post.failures = 0
        if post.process:
            if code is None:
                # An upload would have to start over.
                post.uploading = post.seen.files < state.files and not (post.seen.error or post.seen.held_up)
                self._check(name, post, destination)
                return True
            self._bury(name, post)
            self._plan_retry(name, post, post.seen, code)

        if post.seen.is_done(state):
            # The SDK's own files are a second copy of the history, and its logs may quote the key.
            shutil.rmtree(self._run.backend(name) / "work", ignore_errors=True)
            if not keep_keys:
                self._run.delete_key(name)
            return False
        if objection := names.objection(state.spec, name, self._run.user):
            self._report(name, post.seen, objection, queued=True, stuck=True)
            return False
        if destination.offline and not (state.settled or state.snapshot):
            return False  # offline files cannot be continued, so they are built at the end
        key = None if destination.offline else self._routing.key(self._run, name, destination.url)
        if key is None and not destination.offline:
            fix = (
                "run `ranklog sync`" if self._run.user == LOCAL.name else "resume the run, or have the admin store one"
            )
            self._report(name, post.seen, f"there is no API key; set {KEY_VARIABLES[name]} and {fix}", queued=True)
            return False
        if objection := key and self._routing.objection(self._run, destination.url, key):
            self._report(name, post.seen, objection, queued=True)
            return False
        if (destination, key) != (post.destination, post.key):
            post.destination, post.key, post.failures, post.retry_at = destination, key, 0, 0.0
        if time.monotonic() >= post.retry_at and post.failures < _MOST_FAILURES:
            if post.seen.stuck:  # or `sync` would take the old verdict for that of the try which it asked for
                self._report(name, post.seen, None)
            if not self._slots.acquire(self._run.user, id(post), urgent=post.served != state.settled):
                if not post.seen.error:
                    busy = f"waiting for one of the daemon's {self._settings.max_exporters} exporters"
                    self._report(name, post.seen, busy, queued=True)
                return True
            post.served = state.settled
            try:
                self._start(name, post, destination, key)
            except OSError:
                self._slots.release(self._run.user)
                post.retry_at = time.monotonic() + 5
                log.exception("cannot start the %s exporter of %r", name, self._run.id)
        return post.failures < _MOST_FAILURES

    def _check(self, name: BackendName, post: _Post, destination: Destination) -> None:
        assert post.process
        # When others wait, exporters take turns, and one whose vendor is failing gives way soon.
        # That does not go for a vendor that throttles: new exporters would only ask more of it.
        seen = post.seen
        failing = bool(seen and seen.error and not seen.queued and not seen.throttled_since)
        turn_is_over = time.time() - post.started > (_SHORT_TURN if failing else _TURN)
        may_leave = turn_is_over and not (destination.offline or post.uploading or post.dismissed)
        key = None if destination.offline else self._routing.key(self._run, name, destination.url)
        if (destination, key) != (post.destination, post.key) or (
            may_leave and self._slots.should_give_way(failing=failing)
        ):
            _dismiss(post)
        pulse = (self._run.backend(name) / "lock").stat().st_mtime
        if (
            time.time() - max(pulse, post.started + _START_TIME * (pulse <= post.started))
            > self._settings.vendor_timeout
        ):
            post.overdue = True
            post.process.kill()

    def _plan_retry(self, name: BackendName, post: _Post, seen: Progress, code: int) -> None:
        if post.dismissed or code in (0, SEARCHING) or (code == STUCK and post.asked_again):
            return
        if code == STUCK:
            self._report(name, seen, seen.error, queued=True, stuck=True)
        elif post.overdue:
            self._report(name, seen, f"the SDK did not return within {self._settings.vendor_timeout:g} s")
        elif code < 0 or not seen.error:
            cause = f"signal {-code}" if code < 0 else f"code {code}; see {self._run.backend(name) / 'log'}"
            self._report(name, seen, f"the exporter ended with {cause}")
        post.failures = _MOST_FAILURES if code == STUCK else post.failures + 1
        post.retry_at = time.monotonic() + back_off(post.failures, _LONGEST_BACK_OFF)
        log.warning("%s of %r: %s", name, self._run.id, seen.error)

    def _report(
        self, name: BackendName, seen: Progress, error: str | None, *, queued: bool = False, stuck: bool = False
    ) -> None:
        if (seen.error, seen.stuck) != (error, stuck):
            seen.error, seen.queued, seen.stuck = error, queued, stuck
            progress.save(self._run, name, seen)

    def _start(self, name: BackendName, post: _Post, destination: Destination, key: str | None) -> None:
        directory = self._run.backend(name)
        (directory / "home").mkdir(mode=0o700, parents=True, exist_ok=True)
        (directory / "lock").touch()
        settings = self._settings
        # The run is named from the exporter's working directory, since the two may decode paths differently.
        job = Job("../..", name, key, settings.vendor_timeout, settings.thin_after, destination)
        with open(directory / "log", "wb") as output:
            process = subprocess.Popen(
                [sys.executable, "-m", f"{__package__}.process"],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                cwd=directory / "home",
                env=environment.for_exporter(directory / "home"),
                start_new_session=True,  # Ctrl-C is for the daemon, which then closes this pipe
                bufsize=0,
            )
        assert process.stdin
        with contextlib.suppress(BrokenPipeError):
            process.stdin.write(msgspec.json.encode(job) + b"\n")
        post.process, post.started = process, time.time()
        post.dismissed = post.overdue = post.asked_again = False

    def _bury(self, name: BackendName, post: _Post) -> None:
        process, post.process = post.process, None
        assert process
        assert process.stdin
        process.stdin.close()
        process.kill()
        process.wait()
        self._slots.release(self._run.user)
        children.kill(self._run.backend(name))


def _dismiss(post: _Post) -> None:
    if post.process and post.process.stdin:
        post.dismissed = True
        post.process.stdin.close()
