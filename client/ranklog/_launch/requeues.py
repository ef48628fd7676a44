"""Finds the run that a launch continues after Slurm has requeued its job.

A launch's first guess at its id, its *opening*, goes by its position in the job, such as the number of its step. But a
requeued sweep skips its finished trials, so positions shift. So the job stores what each run did, and if it finished.
"""

import sys

from .._base import claims
from . import schedulers
from .stores import FileStore


class JobRuns:
    """The runs of one Slurm job, through all its starts."""

    def __init__(self) -> None:
        self._store = FileStore(f"runs of {schedulers.slurm_key()}")
        self._start = schedulers.requeues()

    def propose(self, opening: str, description: str) -> str:
        """The opening of an earlier start that this one continues, or a new one."""
        store = self._store
        work = _work(description)
        if not self._start or (store.look_up(f"{opening}/did/{work}") and self._take(opening, by=opening)):
            return opening
        if (same := store.look_up(f"first to do/{work}")) and self._take(same, by=opening):
            if same != opening:
                store.agree(f"{self._start}/has shifted", "yes")
            return same
        if self._is_changed_restart(opening) and self._take(opening, by=opening):
            return opening
        return claims.name_of(opening, self._start)[:12]

    def note_opened(self, opening: str, description: str, id: str) -> None:
        work = _work(description)
        self._store.agree(f"{opening}/id", id)
        self._store.agree(f"{opening}/did/{work}", "yes")
        self._store.agree(f"first to do/{work}", opening)

    def note_finished(self, id: str) -> None:
        self._store.agree(f"finished/{id}", "yes")

    def _is_changed_restart(self, opening: str) -> bool:
        """Whether to continue this position's run though its arguments have changed, as by a new `--resume` flag.

        Not once any launch has found a finished run in its position, which this notes for the later ones.
        """
        if (id := self._store.look_up(f"{opening}/id")) is None:  # no earlier start came this far
            return True
        if self._store.look_up(f"finished/{id}"):
            self._store.agree(f"{self._start}/has shifted", "yes")
        return self._store.look_up(f"{self._start}/has shifted") is None

    def _take(self, earlier: str, *, by: str) -> bool:
        return self._store.agree(f"{self._start}/taken/{earlier}", by) == by


def _work(description: str) -> str:
    return claims.name_of(sys.argv, description)
