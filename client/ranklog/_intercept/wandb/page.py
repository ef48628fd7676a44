"""Tells where the run is on W&B, when that was not known at `init()`."""

import threading
import time
from typing import Any
from urllib.parse import unquote

from ..._base import RanklogError, say, suppress
from ..._contract.queries import ShowRun
from ..._contract.views import RunDetail
from ..._run.handle import Run

_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 60.0


def learn_later(run: Run, settings: Any) -> None:
    if "wandb" in run._ref.spec.backends:
        threading.Thread(target=_learn, args=(run, settings), name="ranklog-page", daemon=True).start()


def _learn(run: Run, settings: Any) -> None:
    member, pause = run._member(), _FIRST_PAUSE
    while not member.finished:
        with suppress(RanklogError, OSError):
            view = member.link.ask(ShowRun(run.id), RunDetail).backends.get("wandb")
            if view and view.url and not view.offline:
                settings.entity = unquote(view.url.split("/")[-4])  # it ends in ENTITY/PROJECT/runs/ID
                if not settings.silent:
                    say(f"{run.name} is at {view.url}")
                return
        time.sleep(pause)
        pause = min(1.5 * pause, _LONGEST_PAUSE)
