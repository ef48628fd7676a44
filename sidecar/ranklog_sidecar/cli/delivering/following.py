"""`sync --follow`: sends live runs from the shared home, for jobs whose nodes cannot reach their backends."""

import math
import time

from ranklog._backends import choice
from ranklog._base import RanklogError, suppress
from ranklog._contract.fields import BackendName
from ranklog._contract.protocol import Sync
from ranklog._contract.views import RunDetail

from ...read import reader
from ...store import LOCAL, Copy, RunDir, deliveries, publishing
from ...store.copies import LEASE
from ...store.journal import JournalError
from ..console import tell
from ..source import Source
from .requests import as_online, request_for

_PAUSE = 0.5
_LOOK_FOR_NEW_RUNS = 5.0


def keep_up(source: Source, reference: str | None, named: list[BackendName], timeout: float | None) -> bool:
    """One run until it is delivered, or all until Ctrl-C. Return False if the time ran out, or a person must act."""
    deadline = time.monotonic() + (math.inf if timeout is None else timeout)
    followed: dict[str, _Followed] = {}
    if reference:
        run = source.store.find(LOCAL, reference)
        backends = named or list(run.state().spec.destinations or choice.find(None, None).destinations)
        if not backends:
            raise RanklogError(f"{reference} has no backend, and no vendor key is set; name one with --to")
        followed[run.id] = _Followed(source, run.id, backends)
    else:
        tell("following the runs in the shared home; Ctrl-C ends it")
    looked = -math.inf
    with suppress(KeyboardInterrupt):
        while time.monotonic() < deadline:
            if not reference and time.monotonic() - looked >= _LOOK_FOR_NEW_RUNS:
                looked = time.monotonic()
                for copy in source.store.copies():
                    if copy.id not in followed and (backends := _wanted(copy, named)):
                        followed[copy.id] = _Followed(source, copy.id, backends)
            for id, each in list(followed.items()):
                if (outcome := each.step()) is not None and reference:
                    return outcome
                if outcome:
                    del followed[id]
            time.sleep(_PAUSE)
        return False
    return True


def delivers_itself(run: RunDir, request: Sync) -> bool:
    """Whether another machine holds the run, and has no trouble with any of those backends."""
    if not (isinstance(run, Copy) and run.is_live):
        return False
    state = run.state()
    own = [deliveries.load(run, state, name) for name in request.backends if name in state.spec.destinations]
    return len(own) == len(request.backends) and not any(each.error or each.destination.offline for each in own)


def _wanted(copy: Copy, named: list[BackendName]) -> list[BackendName]:
    """An offline run that ended before this began is sent only if it is named."""
    try:
        state = copy.state()
    except JournalError:
        return []
    if state.state == "running":
        return named or list(state.spec.destinations)
    return [name for name in deliveries.undelivered(copy, state) if not state.spec.destinations[name].offline]


class _Followed:
    """Asks the daemon here to fetch one run whenever its copy has changed."""

    def __init__(self, source: Source, id: str, backends: list[BackendName]) -> None:
        self._source = source
        self._own = source.store.place(LOCAL.name, id)
        self._id = id
        self._backends = backends
        self._asked: tuple[object, ...] = ()
        self._asked_at = -math.inf
        self._said: set[str] = set()

    def step(self) -> bool | None:
        """True once it is delivered, False if it has ended and a person must act."""
        try:
            return self._step()
        except RanklogError as error:  # a copy was replaced while it was read, or the daemon is restarting
            self._say(str(error))
            return None

    def _step(self) -> bool | None:
        run = self._source.store.freshest(self._own)
        state = run.state()
        detail = _detail(run)
        is_online = all(name in detail.backends and not detail.backends[name].offline for name in self._backends)
        if state.settled and is_online and not detail.undelivered and not detail.awaits_copy:
            self._report(detail)
            return True
        stored = state.spec.destinations | as_online(
            {name: to for name, to in state.spec.backends.items() if to.offline}
        )
        request = request_for(self._id, stored, self._backends, [])
        if not self._asked and delivers_itself(run, request):
            self._say("its job's own daemon is delivering it")
            return None
        news = (*publishing.stamp_of(state), state.state, run.is_live) if isinstance(run, Copy) else self._asked or (0,)
        if news != self._asked or (isinstance(run, Copy) and time.monotonic() - self._asked_at > LEASE / 3):
            request.follow = True
            self._source.link.ask(request, bool)
            self._asked = news
            self._asked_at = time.monotonic()
            return None
        detail = _detail(self._own)
        self._report(detail)
        is_stuck = bool(detail.undelivered) and all(view.stuck for view in detail.undelivered.values())
        return False if is_stuck and state.settled and run == self._own else None

    def _report(self, detail: RunDetail) -> None:
        for name, view in detail.backends.items():
            ending = (view.shortfall(name) or "delivered") if view.state == "delivered" else None
            for line in filter(None, (view.url, view.error, ending)):
                self._say(f"{name}: {line}")

    def _say(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            tell(f"{self._id}: {text}")


def _detail(run: RunDir) -> RunDetail:
    with run.reading() as journal:
        return reader.Reader(journal).detail(run)
