"""Tells a person that a run has failed or is in trouble, through Apprise. It runs in an exporter's process."""

import shlex
import time
from collections.abc import Callable, Iterator

from ranklog._backends.notify import urls_in

from ..backends import BackendError, StuckError
from ..model.detect.alerts import RaisedAlert
from ..store import RunDir, progress
from ..store.journal import Journal, RunState
from ..store.progress import Progress
from .alerts import GATHERING, alert_messages

_MOST_AN_HOUR = 10
_TITLES = {"stalled": "has stalled", "non_finite": "has logged NaN or an infinity"}


def tell(run: RunDir, journal: Journal, current: Progress, save: Callable[[Progress], None], key: str) -> None:
    """Send what is new, and return. Each message is noted as soon as it has gone, so a restart repeats none."""
    with journal.transaction():
        first = journal.alerts_after(current.alerts)[:1]
    time.sleep(min(GATHERING, max([0.0, *(each.time + GATHERING - time.time() for each in first)])))
    with journal.transaction():
        state, raised = journal.state(), journal.alerts_after(current.alerts)
    told = current.notified

    def send(title: str, text: str) -> None:
        more = f"\n{told.held_back} more alerts were not sent; `ranklog show` lists them." * bool(told.held_back)
        _send(key, f"{state.spec.name} {title}", f"{text}{more}\n{_link(run, state)}", current)
        told.times, told.held_back = [*told.times, time.time()][-_MOST_AN_HOUR:], 0

    for number, title, text in _worth_telling(raised, state, current):
        if len(told.times) == _MOST_AN_HOUR and time.time() - told.times[0] < 3600:
            told.held_back += 1
        else:
            send(title, text)
        current.alerts = number
        told.non_finite = state.attempts if title == _TITLES["non_finite"] else told.non_finite
        save(current)
    if state.settled and state.failure and told.failure != state.attempts:
        send(f"has {state.state}", state.failure.headline)
        told.failure = state.attempts
    current.alerts, current.error = state.raised, None
    current.closed = (state.revision, state.settled) if state.is_last_word else None
    save(current)


def _worth_telling(raised: list[RaisedAlert], state: RunState, current: Progress) -> Iterator[tuple[int, str, str]]:
    for number, news in alert_messages(raised):
        if news and news.title is not None:
            yield number, f"says: {news.title}", news.text
        elif (
            news and news.kind in _TITLES and (news.kind, current.notified.non_finite) != ("non_finite", state.attempts)
        ):
            yield number, _TITLES[news.kind], news.text


def _link(run: RunDir, state: RunState) -> str:
    pages = (progress.load(run, state, name).url or "" for name in state.spec.backends)
    page = next((url for url in pages if url.startswith("http")), f"ranklog ui {shlex.quote(state.spec.id)}")
    return f"Run {state.spec.id} of {state.spec.project}: {page}"


def _send(key: str, title: str, body: str, current: Progress) -> None:
    """It is tried again only if no URL took it, so that one broken URL does not flood the others."""
    try:
        import apprise
    except ImportError:
        raise StuckError("the daemon's Python lacks Apprise; install ranklog[notify], and run `ranklog sync`") from None
    asset = apprise.AppriseAsset(async_mode=False)
    asset.http_redirects = False
    services = [apprise.Apprise.instantiate(url, asset) for url in urls_in(key)]
    if None in services:
        raise StuckError(f"Apprise does not understand URL number {services.index(None) + 1} of RANKLOG_NOTIFY")
    failed = [
        str(service.service_name)
        for service in services
        if not apprise.Apprise([service]).notify(body, title, "warning", body_format="text")
    ]
    if len(failed) == len(services):
        raise BackendError(f"{' and '.join(failed)} did not take the message")
    if failed:
        current.refuse(f"{' and '.join(failed)} did not take a message")
