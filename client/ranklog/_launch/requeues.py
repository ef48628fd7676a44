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
        self._requeues = schedulers.requeues()

    def propose(self, opening: str, fingerprint: str) -> str:
        """After a requeue, the opening of an earlier start that this one continues, or a new one."""
        work = _work(fingerprint)

        # The same work was done in this position.
        if self._store.look_up(f"{opening}/did/{work}") and self._take(opening, by=opening):
            return opening

        # The same work was done in another position.
        same = self._store.look_up(f"first to do/{work}")
        if same and self._take(same, by=opening):
            if same != opening:
                self._note_shift()
            return same

        # The work has changed, as by a new `--resume` flag, but the position still tells which run it is.
        if self._may_keep_position(opening) and self._take(opening, by=opening):
            return opening

        return claims.name_of(opening, self._requeues)[:12]

    def note_opened(self, opening: str, fingerprint: str, id: str) -> None:
        work = _work(fingerprint)
        self._store.agree(f"{opening}/id", id)
        self._store.agree(f"{opening}/did/{work}", "yes")
        self._store.agree(f"first to do/{work}", opening)

    def note_finished(self, id: str) -> None:
        self._store.agree(f"finished/{id}", "yes")

    def _may_keep_position(self, opening: str) -> bool:
        """No, once any launch since this requeue has found its position's run finished, or its work elsewhere.

        If this launch is the first to find that, it notes it for the later ones.
        """
        if (id := self._store.look_up(f"{opening}/id")) is None:  # no earlier start came this far, so it is free
            return True
        if self._store.look_up(f"finished/{id}"):
            self._note_shift()
        return self._store.look_up(f"{self._requeues}/has shifted") is None

    def _note_shift(self) -> None:
        self._store.agree(f"{self._requeues}/has shifted", "yes")

    def _take(self, earlier: str, *, by: str) -> bool:
        """Only one launch continues an earlier run, though several may have the same work."""
        return self._store.agree(f"{self._requeues}/taken/{earlier}", by) == by


def _work(fingerprint: str) -> str:
    """A digest of the script's arguments and of the run's name, project and config."""
    return claims.name_of(sys.argv, fingerprint)
