"""`sync`: sends what is left over here, or an export file, to the vendors."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Annotated

import typer
from msgspec import structs

from ranklog import _settings, _vendors
from ranklog._protocol import BackendName, Destination, Sync

from .. import snapshots
from ..accounts import LOCAL
from ..export import progress
from ..journal import JournalError
from ..store import RunDir
from .console import tell
from .deliver import TimeoutOption
from .source import Source
from .waiting import send_foreign_orphans, wait_for

_SYNC_PATIENCE = 60.0


def sync(
    file: Annotated[
        str | None, typer.Argument(metavar="[FILE|RUN]", help="Default: all that is undelivered here.")
    ] = None,
    to: Annotated[
        list[str] | None, typer.Option(metavar="BACKEND", help="Send to this backend: wandb or comet.")
    ] = None,
    timeout: TimeoutOption = None,
) -> None:
    """Deliver what is left over, or an export file, with this shell's vendor keys. Safe to repeat."""
    source = Source()
    source.require_local("sync")
    send_foreign_orphans(source)
    source.collect_orphans()
    named = _vendors.find(",".join(to), None).destinations if to else {}
    requests = []
    if file and (Path(file).exists() or file.endswith(".ranklog")):
        home = source.link.home.prepare()
        _, state = snapshots.stage(source.store, Path(file), home.control / f"incoming-{os.getpid()}")
        stored = {name: structs.replace(old, url=None, offline=False) for name, old in state.spec.backends.items()}
        if not (backends := list(named or stored or _vendors.find(None, None).destinations)):
            tell("the run has no backend and no vendor key is set, so it is only copied here; --to names one")
        requests.append(_request(state.spec.id, stored, backends, []))
    else:
        for directory in [source.store.find(LOCAL, file)] if file else source.store.visible_to():
            if request := _leftovers(directory, list(named), chosen=bool(file)):
                requests.append(request)
    if not requests:
        tell("everything is delivered")
        return
    for request in requests:
        source.link.ask(request, bool)
    references = [request.run for request in requests]
    if not wait_for(source, lambda: references, timeout, ended=False, patience=_SYNC_PATIENCE):
        tell("nothing is lost: the daemon keeps trying, and `ranklog sync` is safe to repeat")
        raise typer.Exit(1)
    for reference in references:
        for name, view in source.detail(reference).backends.items():
            tell(f"{reference} -> {name}: {view.url or view.state}")


def _leftovers(directory: RunDir, named: list[BackendName], *, chosen: bool) -> Sync | None:
    try:
        state = directory.state()
    except JournalError as error:
        tell(str(error))
        return None
    stored = state.spec.backends
    undelivered = [name for name in stored if not progress.load(directory, state, name).is_done(state)]
    if directory.user != LOCAL.name:  # this shell's keys are not that user's
        return Sync(f"{directory.user}/{directory.id}") if undelivered else None
    if named and (chosen or state.state != "running"):
        return _request(directory.id, stored, named, [])
    undelivered = [name for name in undelivered if name in named or not named]
    offline = [name for name in undelivered if stored[name].offline]
    return _request(directory.id, stored, undelivered, offline) if undelivered else None


def _request(
    id: str, stored: dict[BackendName, Destination], names: list[BackendName], offline: list[BackendName]
) -> Sync:
    """This shell gives the key, and can correct the URL and the entity. The project stays the run's."""
    request = Sync(id)
    for name in names:
        old = stored.get(name, Destination())
        found = _vendors.find([name], _settings.text("RANKLOG_MODE"))
        if name in offline or (new := found.destinations.get(name)) is None:
            continue
        url = new.url or old.url
        request.backends[name] = Destination(new.offline, url, new.owner or old.owner, old.project)
        request.keys |= _vendors.find({name: {"base_url": url}}, _settings.text("RANKLOG_MODE")).keys
    return request
