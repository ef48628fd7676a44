"""`sync`: sends what is left over here, or a snapshot, to the vendors."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, NamedTuple

import typer
from msgspec import structs

from ranklog._backends import choice, installed
from ranklog._base import RanklogError, as_text, suppress
from ranklog._contract.fields import BackendName
from ranklog._contract.protocol import Destination, RunSpec, Sync

from ...store import LOCAL, OwnStore, RunDir, deliveries, snapshots
from ...store.journal import JournalError
from ..console import tell
from ..source import Source
from .deliver import TimeoutOption
from .following import delivers_itself, keep_up
from .joining import join_parts
from .requests import as_online, request_for
from .waiting import send_foreign_orphans, wait_for

_SYNC_PATIENCE = 60.0


class _Move(NamedTuple):
    """Another place for a run at its vendor."""

    id: str | None
    project: str | None
    entity: str | None

    def check(self, run: str | None) -> None:
        for (option, value), most in zip(self._asdict().items(), (128, 1024, 1024), strict=True):
            if value is not None and not 0 < len(value) <= most:
                raise RanklogError(f"--{option} takes 1 to {most} characters")
            if value and not run:
                raise RanklogError(f"--{option} is for one run; name the run or its snapshot")

    def applied(self, spec: RunSpec, old: Destination) -> Destination:
        id = self.id or old.id or spec.id
        owner = self.entity or old.owner
        project = self.project or old.project
        if (id, owner, project or spec.project) == (old.id or spec.id, old.owner, old.project or spec.project):
            return old
        return structs.replace(old, id=id, owner=owner, project=project)


def sync(
    file: Annotated[
        str | None, typer.Argument(metavar="[FILE|RUN]", help="Default: all that is undelivered here.")
    ] = None,
    to: Annotated[
        list[str] | None, typer.Option(metavar="BACKEND", help="Send to this backend. `ranklog doctor` lists them.")
    ] = None,
    timeout: TimeoutOption = None,
    id: Annotated[str | None, typer.Option("--id", help="Send the run under this id.")] = None,
    project: Annotated[str | None, typer.Option(help="Send the run to this project.")] = None,
    entity: Annotated[str | None, typer.Option(help="Send the run to this entity or workspace.")] = None,
    follow: Annotated[
        bool, typer.Option("--follow", help="Keep sending what jobs with no internet publish in the shared home.")
    ] = False,
) -> None:
    """Deliver what is left over, or a snapshot, with this shell's vendor keys. Safe to repeat."""
    move = _Move(id, project, entity)
    move.check(file)
    source = Source()
    source.require_local("sync")
    if follow and (any(move) or (file and file.endswith(".ranklog"))):
        raise RanklogError("--follow is for runs in the shared home, under their own names")
    has_all_parts = join_parts(source, file and as_text(file))
    send_foreign_orphans(source)
    source.collect_orphans()
    named = _named_backends(to)
    reference = file and as_text(file)
    if follow:
        raise typer.Exit(not keep_up(source, reference, named, timeout))
    if file and (os.path.isfile(file) or file.endswith(".ranklog")):
        requests = [_for_snapshot(source, Path(file), named, move)]
    elif reference and any(move):
        requests = [_for_move(source.store.find(LOCAL, reference), named, move)]
    else:
        requests = _for_leftovers(source, reference, named, explains=has_all_parts)
    if requests:
        _deliver(source, requests, timeout)
    raise typer.Exit(not has_all_parts)


def _named_backends(to: list[str] | None) -> list[BackendName]:
    if not to:
        return []
    named = choice.find(",".join(to), None).destinations
    if disabled := [name for name in choice.named_backends(",".join(to)) or {} if name not in named]:
        switch = choice.switched_off(disabled[0])
        raise RanklogError(f"{switch} keeps runs from {disabled[0]}; change that, or leave out --to {disabled[0]}")
    return list(named)


def _for_snapshot(source: Source, file: Path, named: list[BackendName], move: _Move) -> Sync:
    home = source.link.home.prepare()
    run, state = snapshots.stage(source.store, file, home.control / f"incoming-{os.getpid()}")
    stored = as_online(state.spec.backends | _moved(run))
    if not (backends := list(named or stored or choice.find(None, None).destinations)):
        tell("the run has no backend and no vendor key is set, so it is only copied here; --to names one")
    request = request_for(state.spec.id, stored, backends, [])
    try:
        return _moving(request, state.spec, list(request.backends), move)
    except RanklogError:
        run.incoming.unlink()
        raise


def _for_move(run: RunDir, named: list[BackendName], move: _Move) -> Sync:
    spec = run.state().spec
    backends = list(named or spec.destinations)
    if run.user == LOCAL.name:
        offline = [name for name, old in spec.destinations.items() if old.offline and not named]
        request = request_for(run.id, spec.destinations, backends, offline)
    else:  # this shell's keys and URLs are not that user's
        request = Sync(f"{run.user}/{run.id}")
    return _moving(request, spec, backends, move)


def _for_leftovers(source: Source, reference: str | None, named: list[BackendName], *, explains: bool) -> list[Sync]:
    """With `explains`, it says why if there is nothing to send."""
    requests = []
    is_any_on_its_way = False
    all_whole = True
    for directory in _one_or_all(source, reference):
        left = _leftovers(directory, named, chosen=bool(reference))
        if left and delivers_itself(directory, left):
            tell(f"{left.run} is being delivered by its job's own daemon")
            is_any_on_its_way = True
        elif left:
            requests.append(left)
        elif _report_shortfalls(directory):
            all_whole = False
    if explains and not (requests or is_any_on_its_way):
        _explain_nothing_to_send(source, reference, all_whole=all_whole)
    return requests


def _one_or_all(source: Source, reference: str | None) -> Iterable[RunDir]:
    return [source.store.find(LOCAL, reference)] if reference else source.store.visible_to()


def _deliver(source: Source, requests: list[Sync], timeout: float | None) -> None:
    for name in dict.fromkeys(name for request in requests for name in request.backends):
        if switch := choice.switched_off(name):
            tell(f"{switch} keeps runs from {name}, so nothing is uploaded there; to upload, set RANKLOG_MODE=online")
    for request in requests:
        source.link.ask(request, bool)
    references = [request.run for request in requests]
    source.store = OwnStore(source.link.home)  # what is sent from here, and not what a live job's daemon says
    if not wait_for(source, lambda: references, timeout, ended=False, patience=_SYNC_PATIENCE):
        views = [view for reference in references for view in source.detail(reference).undelivered.values()]
        trying = "" if all(view.stuck for view in views) else "the daemon keeps trying, and "
        tell(f"nothing is lost: {trying}`ranklog sync` is safe to repeat")
        raise typer.Exit(1)
    for reference in references:
        for name, view in source.detail(reference).backends.items():
            for line in (*view.changes, view.url or view.shown_state):
                tell(f"{reference} -> {name}: {line}")


def _report_shortfalls(directory: RunDir) -> bool:
    """Say what is only in the journal of a run that has nothing left to send, and return whether there is any."""
    try:
        state = directory.state()
    except JournalError:  # reported already
        return False
    views = {name: delivery.view(state) for name, delivery in deliveries.load_all(directory, state).items()}
    shortfalls = [text for name, view in views.items() if (text := view.shortfall(name))]
    for shortfall in shortfalls:
        tell(f"{directory.id}: {shortfall}")
    return bool(shortfalls)


def _explain_nothing_to_send(source: Source, reference: str | None, *, all_whole: bool) -> None:
    """A run is not delivered just because it has nowhere to go."""
    places = []
    unread = False
    options = " or ".join(f"--to {name}" for name in installed.names())
    for directory in _one_or_all(source, reference):
        try:
            places.append(directory.state().spec.destinations.values())
        except JournalError:  # reported already
            unread |= directory.exists()
    if reference and unread:
        raise typer.Exit(1)
    if reference and not places[0]:
        raise RanklogError(f"{reference} has no backend, so it is only here; send it with {options}")
    counts = {
        "no backend": sum(not each for each in places),
        "only offline backends": sum(bool(each) and all(to.offline for to in each) for each in places),
    }
    if all_whole and not (unread or any(counts.values())):
        tell("everything is delivered" if places else "there are no runs here")
        return
    tell("nothing waits to be sent")
    for what, count in counts.items():
        if count:
            runs = "1 run has" if count == 1 else f"{count} runs have"
            tell(f"{runs} {what}; to upload one, run `ranklog sync RUN` with {options}")


def _moved(run: RunDir) -> dict[BackendName, Destination]:
    """Where an earlier sync has sent the run, which its snapshot does not know."""
    with suppress(JournalError):  # the file may be here to replace a damaged journal
        return {name: to for name, to in run.state().spec.backends.items() if to.id} if run.exists() else {}
    return {}


def _moving(request: Sync, spec: RunSpec, names: list[BackendName], move: _Move) -> Sync:
    if any(move):
        # With two, a run that one vendor has whole would be sent to it a second time.
        if len(names) != 1 or not (old := request.backends.get(names[0]) or spec.destinations.get(names[0])):
            raise RanklogError("--id, --project and --entity are for one backend of the run; name it with --to")
        request.backends[names[0]] = move.applied(spec, old)
    return request


def _leftovers(directory: RunDir, named: list[BackendName], *, chosen: bool) -> Sync | None:
    try:
        state = directory.state()
    except JournalError as error:
        if directory.exists():  # or else it has been deleted just now
            tell(str(error))
        return None
    stored = state.spec.destinations
    undelivered = deliveries.undelivered(directory, state)
    if directory.user != LOCAL.name:  # this shell's keys are not that user's
        return Sync(f"{directory.user}/{directory.id}") if undelivered else None
    if named and (chosen or state.state != "running"):
        return request_for(directory.id, stored, named, [])
    undelivered = [name for name in undelivered if name in named or not named]
    offline = [name for name in undelivered if stored[name].offline]
    return request_for(directory.id, stored, undelivered, offline) if undelivered else None
