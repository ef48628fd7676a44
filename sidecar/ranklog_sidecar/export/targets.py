"""Tells a backend's code which run it has before it."""

import contextlib
from collections.abc import Generator
from pathlib import Path

from ..backends import Target
from ..read.reader import Reader
from ..store import RunDir
from ..store.journal import Entry, Journal, StoredFiles
from ..store.progress import Progress
from .rows import filled_in, without_originals
from .withholding import Withholding


def target_of(
    run: RunDir, journal: Journal, progress: Progress, work: Path, *, key: str | None, timeout: float
) -> Target:
    def entries(after: int = 0) -> Generator[Entry]:
        with journal.transaction(), contextlib.closing(journal.entries_after(after)) as log:
            is_its_own = state.spec.written_for in (None, progress.backend)
            yield from filled_in(journal, log if is_its_own else map(without_originals, log))

    def saves(name: str) -> list[StoredFiles]:
        with run.reading() as own:  # it is called from other threads
            return own.files_named(name)

    with journal.transaction():
        state = journal.state()
        environment = Withholding.of(journal, progress.backend).environment(Reader(journal).environment())
    return Target(
        spec=state.spec,
        destination=progress.destination,
        user=run.user,
        journal=state.uid,
        environment=environment,
        blobs=run.blobs,
        directory=work,
        timeout=timeout,
        ends=state.settled or not state.snapshot,
        key=key,
        known_url=progress.url,
        begun=progress.position > 0,
        ancestors={each.uid: each.entries for each in state.ancestors},
        entries=entries,
        started=state.started,
        saves=saves,
    )
