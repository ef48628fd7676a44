"""When a run's notifications get a process."""

from collections.abc import Collection

from ranklog._backends import notify

from ...store import LOCAL, RunDir
from ...store.delivery import Delivery
from ...store.journal import RunState
from ..child import Program
from . import policy


class NotificationRules:
    """One starts when there is something to tell, and ends when that is told."""

    def __init__(self, run: RunDir, allowed_urls: Collection[str]) -> None:
        self._run = run
        self._allowed_urls = allowed_urls

    def lasting_objection(self, state: RunState) -> str | None:
        return None

    def is_due(self, state: RunState, progress: Delivery) -> bool:
        return progress.pending(state) > 0 or state.is_final

    def objection(self, state: RunState, key: str | None) -> str | None:
        is_own = self._run.user == LOCAL.name
        if key is None:
            return (
                f"its URLs are gone; set {notify.VARIABLE} and {'run `ranklog sync`' if is_own else 'resume the run'}"
            )
        return None if is_own else policy.objection(key, self._allowed_urls)

    def program(self, state: RunState) -> Program:
        return Program(module=f"{__package__}.process")
