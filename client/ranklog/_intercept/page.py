"""Tells where a run is at its vendor, which is known only once the daemon has opened it there."""

import threading
import time
from collections.abc import Callable

from .._base import RanklogError, back_off, say, suppress
from .._contract.queries import ShowRun
from .._contract.views import RunDetail
from .._run.access import member_of, ref_of
from .._run.handle import Run
from . import runs

_FIRST_PAUSE = 1.0
_LONGEST_PAUSE = 60.0


def announce_later(run: Run, tracker: str, learn: Callable[[str], None] = lambda url: None) -> None:
    """`learn` gets the URL in every rank, and the one that speaks for the job prints it."""
    if (to := ref_of(run).spec.backends.get(tracker)) and not to.offline:
        threading.Thread(target=_announce, args=(run, tracker, learn), name="ranklog-page", daemon=True).start()


def _announce(run: Run, tracker: str, learn: Callable[[str], None]) -> None:
    member = member_of(run)
    tries = 0
    while not member.finished:
        with suppress(RanklogError, OSError):
            view = member.link.ask(ShowRun(run.id), RunDetail).backends.get(tracker)
            if view and view.url and not view.offline:
                learn(view.url)
                if runs.speaks_for(run):
                    say(f"{run.name} is at {view.url}")
                return
        time.sleep(back_off(tries, _LONGEST_PAUSE, first=_FIRST_PAUSE))
        tries += 1
