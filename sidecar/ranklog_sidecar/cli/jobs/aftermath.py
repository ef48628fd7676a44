"""What `run` does once its job has ended: it records the exit, waits for delivery, and says what went wrong."""

import time
from functools import partial

from ranklog._backends import choice
from ranklog._base import RefusedError, containers, suppress, until
from ranklog._contract.protocol import Ending, Remove, ReportExit
from ranklog._contract.queries import Explain
from ranklog._contract.views import MISTAKES, RunDetail, RunInfo, Why
from ranklog._launch.wrapper import Wrapper
from ranklog._link import undelivered

from ..console import tell
from ..delivering.waiting import wait_for
from ..reading.why import evidence
from ..source import Source, reference_of

_MOST_EXPLAINED = 3
_FOR_REMOVAL = 5.0


def see_to(source: Source, job: str, code: int, timeout: float, launches: Wrapper) -> None:
    source.collect_orphans()
    runs = [run for run in source.runs() if run.job == job]
    superseded = source.superseded(job)
    references = [each for each in source.references(job) if each not in map(reference_of, superseded)]
    # The exit code of a sweep does not tell which of its launches has failed.
    is_one_launch = len(references) == 1 or not launches.has_several_launches
    for reference in references:
        if code and is_one_launch:
            # Some exits cannot be seen from inside a process, such as a crash while Python shuts down.
            ending = Ending("failed", time.time(), code, f"the job exited with code {code}")
            _report(source, reference, _failure_in_set_up(source, reference, superseded) or ending)
        elif not code and len(references) == 1 and any(run.only_watches and not run.is_superseded for run in runs):
            _report(source, reference, Ending("finished", time.time()))
    if is_one_launch and references:
        for run in superseded:
            until(partial(_remove, source, run), _FOR_REMOVAL, pause=0.1)

    is_delivered = not references or wait_for(source, lambda: references, timeout)
    details = _details(source, references)
    for reference, run in details.items():
        _say_where(run)
        for alert in run.alerts:
            if alert.kind in MISTAKES and alert.active and not (code and run.failure):  # which lists them itself
                tell(f"{run.name} ({run.id}) had the alert {alert.kind}: {alert.message}")
        if source.is_local and run.undelivered and not is_delivered:
            undelivered.leave_snapshot(source.link, reference)
        elif source.is_local and containers.loses(source.link.home):
            undelivered.rescue_only_copy(source.link, reference, 0.0)
    failed = [reference for reference, run in details.items() if run.failure] if code else []
    for reference in failed[-_MOST_EXPLAINED:]:
        run = details[reference]
        why = source.ask(Explain(reference), Why)
        tell("\n".join([f"{run.name} ({run.id}) has {why.state}: {why.cause}", *evidence(why)]))


def _report(source: Source, reference: str, ending: Ending) -> None:
    for run in _details(source, [reference]).values():
        found = choice.all_own_settings(run.backends)
        keys = choice.keys_for_account(found.keys) if source.link.account else found.keys
        source.link.ask(ReportExit(reference, ending, found.destinations, keys), bool)


def _failure_in_set_up(source: Source, reference: str, superseded: list[RunInfo]) -> Ending | None:
    """That of a rank which died before it could join the run that the others had opened."""
    joined = {view.rank for run in _details(source, [reference]).values() for view in run.ranks}
    for watched in _details(source, list(map(reference_of, superseded))).values():
        if (failure := watched.failure) and failure.rank is not None and failure.rank not in joined:
            message = f"{failure.headline}\n\n{failure.message}"
            return Ending("failed", time.time(), failure.exit_code, message, blames=failure.rank, imposed=True)
    return None


def _remove(source: Source, run: RunInfo) -> bool:
    try:
        return source.link.ask(Remove(reference_of(run)), bool)
    except RefusedError as error:
        return error.code != "conflict"


def _details(source: Source, references: list[str]) -> dict[str, RunDetail]:
    """Without those that have been superseded since."""
    found = {}
    for reference in references:
        with suppress(RefusedError):
            run = source.detail(reference)
            if not run.is_superseded or run.failure:
                found[reference] = run
    return found


def _say_where(run: RunDetail) -> None:
    """A short job may have ended before its vendor had the run."""
    for view in run.backends.values():
        if view.url and not view.offline:
            tell(f"{run.name} is at {view.url}")
    if run.only_watches and not run.failure:
        tell(f"watched {run.world_size} rank{'s' if run.world_size > 1 else ''} as {run.name} ({run.id})")
