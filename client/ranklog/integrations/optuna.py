"""For Optuna, with ranks that the objective spawns. The study can stay in memory, since only the parent touches it.

def objective(trial):
    with trial_run(trial, "val/loss", project="search") as run:
        ranklog.spawn(train, (run, trial.suggest_float("lr", 1e-4, 1e-1)), nprocs=2)
    return run.latest()["val/loss"]

In `train`, leave the loop when `should_stop(run)` is true.
"""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import optuna

from .._base import RanklogError, warn_once
from .._contract.queries import History
from .._run.access import member_of
from .._run.handle import Run
from .._run.opening import init
from ._fits import suffixed
from ._shared import stop_agreed as should_stop

__all__ = ["should_stop", "trial_run"]

_POLL = 0.2
_trials: dict[str, tuple[str, int]] = {}
"""The trial that was first given each `id`."""


@contextlib.contextmanager
def trial_run(trial: Any, metric: str, project: str | None = None, **kwargs: Any) -> Iterator[Run]:
    """Open the trial's own run, report `metric` to the pruner as it arrives, and end in TrialPruned if pruned.

    Further arguments go to `ranklog.init`. The summary's `optuna/state` is complete, pruned or failed.
    """
    this = trial.study.study_name, trial.number
    id = kwargs.get("id")
    if isinstance(id, str) and _trials.setdefault(id, this) != this:
        kwargs["id"] = suffixed(id, f"trial{trial.number}")
    run = init(project, **{"name": f"trial-{trial.number}", "group": trial.study.study_name} | kwargs)
    run.config.update(trial.params)  # now too, since the process may be killed in the trial
    reporter = _Reporter(trial, run, metric)
    state = "failed"
    with run:
        try:
            reporter.start()
            try:
                yield run
            finally:
                reporter.stop()
            state = "pruned" if reporter.pruned else "complete"
        except optuna.TrialPruned:
            state = "pruned"
        finally:
            run.config.update(trial.params)
            run.summary.update({"optuna/state": state, "optuna/number": trial.number})
    if state == "pruned":
        raise optuna.TrialPruned


class _Reporter(threading.Thread):
    """Reports the ranks' reduced metric to a trial, and stops them if it is pruned."""

    def __init__(self, trial: Any, run: Run, metric: str) -> None:
        super().__init__(name="ranklog-optuna", daemon=True)
        self.pruned = False
        self._trial = trial
        self._handle = run
        self._metric = metric
        self._reported: int | None = None
        self._stopping = threading.Event()

    def run(self) -> None:
        while not self.pruned and not self._stopping.wait(_POLL):
            self._report(final=False)

    def stop(self) -> None:
        self._stopping.set()
        self.join()
        if not self.pruned:
            self._report(final=True)

    def _report(self, *, final: bool) -> None:
        member = member_of(self._handle)
        try:
            # Until the end, a step counts only once its cell has closed: one rank's value is not the mean.
            query = History(member.ref.spec.id, self._metric, after=self._reported, closed=not final)
            rows = [] if member.ref.disabled else member.reads.history(query)
            for row in rows:
                self._reported = row.step
                if isinstance(row.value, int | float) and row.step >= 0:
                    self._trial.report(row.value, row.step)
                    if not final and self._trial.should_prune():
                        self._handle.request_stop()
                        self.pruned = True
                        return
        except RanklogError as error:
            warn_once("optuna", f"cannot read {self._metric!r} for the pruner: {error}")
