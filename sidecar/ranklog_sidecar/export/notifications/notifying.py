"""Tells a person that a run has failed or is in trouble, through Apprise."""

import shlex
import time
from collections.abc import Callable, Iterator

from ...backends import BackendError
from ...model.detect.alerts import RaisedAlert
from ...store import RunDir
from ...store.journal import Journal, RunState
from ...store.notified import Notified
from ...store.progress import Progress
from ..alerts import GATHERING, alert_messages
from .apprising import Message, Services

_MOST_AN_HOUR = 10
_MOST_REFUSALS = 3
"""In a row. After those, only the newest alert and the failure are tried."""
_TITLES = {
    "stalled": "has stalled",
    "non_finite": "has logged NaN or an infinity",
    "gpu": "has a faulty GPU",
    "memory": "is running out of memory",
    "diverged": "has replicas that differ",
    "same_data": "trains on the same data on several ranks",
    "same_order": "repeats its order in each epoch",
}


def tell(run: RunDir, journal: Journal, current: Notified, save: Callable[[Notified], None], key: str) -> None:
    """Send what is new, and return. Each message is noted as soon as it has gone, so a restart repeats none."""
    with journal.transaction():
        waiting = journal.alerts_after(current.position)
    if waiting:  # other ranks may be about to raise the same alert
        time.sleep(min(GATHERING, max(0.0, waiting[0].time + GATHERING - time.time())))
    with journal.transaction():
        state = journal.state()
        raised = journal.alerts_after(current.position)
    if current.is_outdated(state):
        return
    teller = _Teller(key, state, _link(run, state), current, save)
    for number, title, text in _worth_telling(raised, state, current):
        teller.tell_alert(number, title, text)
    if state.settled and state.failure and current.told.failure != state.attempts:
        teller.tell_failure(state.failure.headline)
    if teller.error:
        raise BackendError(teller.error)
    current.position = state.counts.raised
    current.error = None
    current.closed = (state.counts.revision, state.settled) if state.is_final else None
    save(current)


class _Teller:
    """A message that is refused holds up no other. It is given up once a later one has gone, and else tried again."""

    def __init__(
        self, key: str, state: RunState, link: str, current: Notified, save: Callable[[Notified], None]
    ) -> None:
        self.error: str | None = None
        """Why the latest message did not go."""
        self._key = key
        self._state = state
        self._link = link
        self._current = current
        self._told = current.told
        self._save = save
        self._refused = 0
        """The alerts since the last message that went."""

    def tell_alert(self, number: int, title: str, text: str) -> None:
        told = self._told
        if len(told.times) == _MOST_AN_HOUR and time.time() - told.times[0] < 3600:
            told.held_back += 1
        else:
            seems_down = self._refused >= _MOST_REFUSALS and number < self._state.counts.raised
            if seems_down or not self._send(title, text):
                self._refused += 1
                return
        self._current.position = number
        if title == _TITLES["non_finite"]:
            told.non_finite = self._state.attempts
        self._save(self._current)

    def tell_failure(self, cause: str) -> None:
        if self._send(f"has {self._state.state}", cause):
            self._told.failure = self._state.attempts

    def _send(self, title: str, text: str) -> bool:
        """It counts as sent if any URL took it, so that one broken URL does not flood the others."""
        told = self._told
        footer = self._link
        if unsent := told.held_back + self._refused:
            footer = f"{unsent} more alerts were not sent; `ranklog show` lists them.\n{footer}"
        services = Services(self._key)
        failed = services.send(Message(title=f"{self._state.spec.name} {title}", text=text, footer=footer))
        if len(failed) == len(services):
            self.error = f"{' and '.join(failed)} did not take the message"
            return False
        if failed:
            self._current.refuse(f"{' and '.join(failed)} did not take a message")
        told.times = [*told.times, time.time()][-_MOST_AN_HOUR:]
        told.held_back = 0
        self.error = None
        self._refused = 0
        return True


def _worth_telling(raised: list[RaisedAlert], state: RunState, current: Notified) -> Iterator[tuple[int, str, str]]:
    for number, news in alert_messages(raised):
        if news is None:
            continue
        is_repeated_nan = news.kind == "non_finite" and current.told.non_finite == state.attempts
        if news.title is not None:
            yield number, f"says: {news.title}", news.text
        elif news.kind in _TITLES and not is_repeated_nan:
            yield number, _TITLES[news.kind], news.text


def _link(run: RunDir, state: RunState) -> str:
    pages = (backend.url or "" for backend in Progress.of_backends(run, state))
    page = next((url for url in pages if url.startswith("http")), f"ranklog ui {shlex.quote(state.spec.id)}")
    return f"Run {state.spec.id} of {state.spec.project}: {page}"
