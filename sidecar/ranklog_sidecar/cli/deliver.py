"""`wait`, `export`, `sync` and `gc`."""

from __future__ import annotations

import os
import time
from pathlib import Path
from typing import Annotated

import typer
from msgspec import structs

from ranklog import _settings, _vendors
from ranklog._background import ensure_daemon
from ranklog._errors import RanklogError
from ranklog._protocol import BackendName, Destination, Sync
from ranklog._sender import until

from .. import retention, snapshots
from ..accounts import LOCAL
from ..export import progress
from ..journal import JournalError
from ..store import RunDir
from .console import safe, tell
from .read import RunArgument
from .source import Source
from .waiting import send_foreign_orphans, wait_for

_SYNC_PATIENCE = 60.0

TimeoutOption = Annotated[float | None, typer.Option(min=0, metavar="SECONDS", help="Give up, with exit code 1.")]


def wait(
    run: Annotated[str | None, typer.Argument(metavar="[RUN]", help="Default: every run.")] = None,
    timeout: TimeoutOption = None,
) -> None:
    """Wait until spools are drained and the run has ended and is delivered."""
    source = Source()
    send_foreign_orphans(source)
    if not wait_for(source, (lambda: [run]) if run else source.references, timeout):
        raise typer.Exit(1)


def export(run: RunArgument, file: Path) -> None:
    """Save a run, live or ended, as one file for `ranklog sync` elsewhere."""
    source = Source()
    source.require_local("export")
    directory = source.collect_orphans().store.find(LOCAL, run)
    if not file.parent.is_dir() or file.is_dir():
        raise RanklogError(f"cannot write {file}; name a file in a directory that exists")
    state = directory.state()
    if not state.settled and not state.snapshot and not source.link.spools(state.spec.id):
        # Its processes have gone, so the verdict is moments away, and the file should hold it.
        ensure_daemon(source.link.home)
        until(lambda: directory.state().settled, 15 if state.state != "running" else 2, pause=0.1)
    snapshots.export(directory, file)
    tell(f"saved {directory.id} as {file}")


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


def gc(
    older_than: Annotated[float, typer.Option(min=0, metavar="DAYS", help="Keep runs that changed since.")] = 0,
    local: Annotated[bool, typer.Option("--local", help="Also delete ended runs whose only copy is here.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list what would go.")] = False,
) -> None:
    """Delete the runs that every backend has whole. Undelivered runs always stay."""
    source = Source()
    source.require_local("gc")
    source.collect_orphans()
    freed, kept = retention.collect(source.link.home, time.time() - older_than * 86400, local=local, dry_run=dry_run)
    for id, _ in freed:
        print(safe(id))
    size = sum(size for _, size in freed) / 2**20
    tell(f"{'would free' if dry_run else 'freed'} {len(freed)} runs ({size:.1f} MiB)")
    for reason, count in kept.items():
        tell(f"kept {count}: {reason}")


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
