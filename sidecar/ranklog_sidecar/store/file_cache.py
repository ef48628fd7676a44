"""Large files that the backends hold are only a cache here. This says which they are, and keeps them within a bound."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from ranklog._backends import installed
from ranklog._base import suppress

from .blobs import Blobs, marking
from .journal import RunState, StoredFiles
from .progress import Progress
from .runs import RunDir


class Cached(NamedTuple):
    """One file in the cache."""

    since: int
    size: int
    directory: Path
    sha256: str


class Holdings(NamedTuple):
    """Which of a run's saves, by their numbers, one backend is done with."""

    confirmed: int
    left_out: set[int]
    keeps_file_versions: bool = False
    gives_files_back: bool = False

    @classmethod
    def of(cls, progress: Progress) -> "Holdings":
        """An offline backend builds its files anew each time, so it is never done with any."""
        if progress.destination.offline:
            return cls(confirmed=0, left_out=set())
        backend = installed.find(progress.backend)
        return cls(
            confirmed=progress.files_confirmed,
            left_out=progress.ledger.files,
            keeps_file_versions=backend is not None and backend.keeps_file_versions,
            gives_files_back=progress.gives_files_back,
        )

    def holds(self, save: int) -> bool:
        return save <= self.confirmed and save not in self.left_out

    def holds_as_a_version(self, save: int) -> bool:
        return self.keeps_file_versions and self.holds(save)


class FileCache:
    """Marks one run's confirmed content. Only the run's worker calls it."""

    def __init__(self, run: RunDir, most: int) -> None:
        self._run = run
        self._most = most
        self._journal = ""
        self._read = 0
        self._saves: defaultdict[str, list[int]] = defaultdict(list)
        """By the hash of large content, the saves that have it."""
        self._plain: dict[int, str] = {}
        """The names of the saves that are no artifacts."""
        self._first_content: dict[str, str] = {}
        self._written_over: set[str] = set()
        """The names that have been saved with more than one content."""
        self._seen: object = None

    def step(self, state: RunState, backends: Sequence[Progress]) -> None:
        self._read_new_saves(state)
        if not self._saves:
            return
        blobs = self._run.blobs
        holdings = list(map(Holdings.of, backends))
        with marking:
            awaited = blobs.awaited()
            if (seen := (self._read, holdings, awaited, blobs.changed_at())) == self._seen:
                return
            safe = {sha256 for sha256 in self._saves if self._may_go(sha256, holdings)} - awaited
            before = blobs.confirmed()
            for sha256 in filter(blobs.has, before - safe):
                blobs.keep(sha256)
            for sha256 in sorted(safe - before, key=lambda sha256: self._saves[sha256][-1]):
                blobs.confirm(sha256)
                if blobs.is_lent(sha256):
                    blobs.evict(sha256)
        if safe - before:
            trim(self._run.path.parents[1], self._most)
        self._seen = seen

    def _may_go(self, sha256: str, backends: Sequence[Holdings]) -> bool:
        saves = self._saves[sha256]
        if not is_safe_elsewhere(saves, backends):
            return False
        if self._run.blobs.is_lent(sha256):  # it is the user's file, and no copy
            return True
        return all(self._outlasts_later_saves(save, backends) for save in saves)

    def _outlasts_later_saves(self, save: int, backends: Sequence[Holdings]) -> bool:
        """Most backends keep only a plain file's newest content. An earlier one must be here by then."""
        if save not in self._plain:  # an artifact has versions everywhere
            return True
        if any(backend.holds_as_a_version(save) for backend in backends):
            return True
        can_be_fetched_back = any(backend.gives_files_back and backend.holds(save) for backend in backends)
        return can_be_fetched_back and self._plain[save] not in self._written_over

    def _read_new_saves(self, state: RunState) -> None:
        if state.uid != self._journal:
            self._journal = state.uid
            self._read = 0
            for known in (self._saves, self._plain, self._first_content, self._written_over):
                known.clear()
        if state.counts.files <= self._read:
            return
        with self._run.reading() as journal:
            for save in journal.files_after(self._read):
                self._read = save.number
                if save.record.type is None:
                    self._note_plain(save)
                for blob in save.record.files:
                    if blob.is_large:
                        self._saves[blob.sha256].append(save.number)

    def _note_plain(self, save: StoredFiles) -> None:
        name = self._plain[save.number] = save.record.name
        for blob in save.record.files:
            if self._first_content.setdefault(name, blob.sha256) != blob.sha256:
                self._written_over.add(name)


def is_safe_elsewhere(saves: Collection[int], backends: Collection[Holdings]) -> bool:
    """Whether each save is held by some backend, and awaited by none."""
    return all(
        any(backend.holds(save) for backend in backends)
        and all(backend.holds(save) or save in backend.left_out for backend in backends)
        for save in saves
    )


def is_kept_as_a_version(run: RunDir, save: int) -> bool:
    """Whether a backend holds this save of a plain file, and will keep it whatever is saved under its name later."""
    return any(Holdings.of(each).holds_as_a_version(save) for each in Progress.of_backends(run, run.state()))


def contents(runs: Path) -> list[Cached]:
    """Of all of a home's runs, oldest first."""
    found = []
    for mark in runs.glob("*/*/blobs/confirmed/*"):
        with suppress(FileNotFoundError):  # evicted
            size = (mark.parents[1] / mark.name).lstat().st_size
            found.append(Cached(since=mark.stat().st_mtime_ns, size=size, directory=mark.parents[1], sha256=mark.name))
    return sorted(found)


def trim(runs: Path, most: int) -> None:
    cached = contents(runs)
    excess = sum(each.size for each in cached) - most
    for each in cached:
        if excess <= 0:
            return
        Blobs(each.directory).evict(each.sha256)
        excess -= each.size
