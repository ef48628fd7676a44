"""`wait` and `snapshot`: what is done with a run once its job has ended."""

from pathlib import Path
from typing import Annotated

import typer

from ranklog._base import RanklogError, as_text, suppress, until
from ranklog._link.background import ensure_daemon

from ...store import LOCAL, Copy, disk_bytes, snapshots
from ...store.journal import DamageError
from ..console import bytes_bar, tell
from ..source import RunArgument, Source
from .waiting import send_foreign_orphans, wait_for

TimeoutOption = Annotated[float | None, typer.Option(min=0, metavar="SECONDS", help="Give up, with exit code 1.")]


def wait(
    run: Annotated[str | None, typer.Argument(metavar="[RUN]", help="Default: every run.", parser=as_text)] = None,
    timeout: TimeoutOption = None,
) -> None:
    """Wait until spools are drained and the run has ended and is delivered."""
    source = Source()
    send_foreign_orphans(source)
    if not wait_for(source, (lambda: [run]) if run else source.references, timeout):
        raise typer.Exit(1)


def snapshot(run: RunArgument, file: Path) -> None:
    """Save a run, live or ended, as one file for `ranklog sync` elsewhere."""
    source = Source()
    source.require_local("snapshot")
    directory = source.collect_orphans().store.find(LOCAL, run)
    if not file.parent.is_dir() or file.is_dir():
        raise RanklogError(f"cannot write {file}; name a file in a directory that exists")
    state = directory.state()
    if not (state.settled or state.snapshot or isinstance(directory, Copy) or source.link.spools(state.spec.id)):
        # Its processes have gone, so the verdict is moments away, and the file should hold it.
        with suppress(RanklogError, OSError):  # a full disk may let no daemon start
            ensure_daemon(source.link.home)
            until(lambda: directory.state().settled, 15 if state.state != "running" else 2, pause=0.1)
    total = disk_bytes(directory.blobs.directory)
    try:
        with bytes_bar(str(file)) as advance:
            snapshots.save(directory, file, lambda size: advance(size, total))
    except DamageError as error:
        raise RanklogError(f"{error}. Nothing was saved; `ranklog history` prints what can still be read.") from None
    tell(f"saved {directory.id} as {file}")
    if evicted := sum(not directory.blobs.has(sha256) for sha256 in directory.blobs.confirmed()):
        tell(f"it lacks the content of {evicted} of the run's files, which is now only at the run's backends")
