"""What a list shows of each run. It is kept in one file, so that only the journals that have changed are opened."""

import os
import time
from pathlib import Path

import msgspec

from ranklog._base import suppress, write_private
from ranklog._contract import records
from ranklog._contract.views import RunInfo

from ..model.roster import Roster
from ..model.runtime import Runtime
from . import cards, deliveries, publishing
from .journal import DamageError, JournalError, RunState
from .runs import RunDir

_SETTLING = 2 * 10**9  # nanoseconds. A file system's clock may tick too slowly to tell two changes apart.


class Listed(msgspec.Struct):
    """One run."""

    run: RunInfo
    version: str
    """Changes with the run's config and summary, once the run has ended."""
    active: float = 0.0
    """When the run last logged, began or ended."""
    resumed: float = 0.0
    """When its newest attempt began."""
    trouble: list[str] = []
    needs_a_daemon: bool = False
    """The run is unended, undelivered or unpublished."""
    error: str | None = None


class _Stamp(msgspec.Struct, array_like=True, forbid_unknown_fields=True, gc=False):
    """Tells whether a run has changed on disk. Times are in nanoseconds."""

    directory_changed: int
    """Whoever opens the journal makes a file in its directory."""
    journal_changed: int
    journal_size: int

    def has_same_journal(self, other: "_Stamp") -> bool:
        return self.journal_changed == other.journal_changed and self.journal_size == other.journal_size


class _Kept(msgspec.Struct, array_like=True, forbid_unknown_fields=True):
    """One run in the listing's file. It is current for as long as the run has this stamp."""

    stamp: _Stamp
    listed: Listed


_decode = msgspec.msgpack.Decoder(dict[str, _Kept]).decode
_decode_one = msgspec.msgpack.Decoder(Listed).decode


def info_of(run: RunDir, state: RunState, roster: Roster) -> RunInfo:
    spec = state.spec
    steps = (writer.step for writer in (roster.current or roster.writers).values() if writer.step is not None)
    return RunInfo(
        id=spec.id,
        name=spec.name,
        project=spec.project,
        state=state.state,
        world_size=state.world_size,
        attempts=state.attempts,
        user=run.user,
        started=state.started,
        job=spec.job,
        tags=spec.tags,
        group=spec.group,
        step=max(steps, default=None),
        duration=Runtime(roster).total,
        cause=state.failure.headline if state.failure else None,
        only_watches=spec.only_watches,
        is_superseded=spec.only_watches and roster.is_superseded,
    )


def read(run: RunDir) -> Listed:
    try:
        with run.reading() as journal:
            state = journal.state()
            roster = Roster(journal.writers())
    except JournalError as error:
        kind = "damaged" if isinstance(error, DamageError) else "unreadable"
        return Listed(RunInfo(run.id, run.id, "", kind, 0, 0, run.user, 0.0), kind, error=str(error))
    spans = Runtime(roster).spans or [(state.started, state.started)]
    resumed, ended = spans[-1]
    active = max([resumed, ended, *(writer.last_time for writer in roster.writers.values())])
    version = f"{state.uid}/{state.counts.revision}/{state.counts.config_version}/{state.settled}"
    copy = publishing.view(run, state)
    is_unpublished = copy is not None and not copy.current
    is_open = bool(deliveries.undelivered(run, state)) or not state.is_final or is_unpublished or run.holds_keys()
    return Listed(info_of(run, state, roster), version, active, resumed, state.health.trouble, is_open)


class Listing:
    """The runs under one directory, by USER/NAME. Any reader may write the file, and none needs it."""

    def __init__(self, root: Path, file: Path, kind: type[RunDir]) -> None:
        self._root = root
        self._file = file
        self._kind = kind
        self._known: dict[str, _Kept] | None = None

    def of(self, user: str | None) -> dict[str, Listed]:
        """The runs of one user, or of all users for None."""
        before = self._known if self._known is not None else self._load()
        known = {name: each for name, each in before.items() if user and not name.startswith(f"{user}/")}
        found = {}
        root = str(self._root)
        has_news = False
        users = [user] if user else _names(root)
        names = (f"{each}/{run}" for each in users for run in _names(f"{root}/{each}"))
        for name in names:
            path = f"{root}/{name}"
            if (stamp := _stamp(path)) is None:
                continue
            if (kept := before.get(name)) and kept.stamp == stamp:
                known[name] = kept
                found[name] = kept.listed
                continue
            if listed := _on_its_card(path):
                found[name] = listed
                known[name] = _Kept(stamp, listed)
                has_news = True
                continue
            listed = read(self._kind(Path(path)))
            after = _stamp(path)  # reading has made and removed a write-ahead log there
            if after is None:  # the run has been deleted meanwhile, and is not damaged
                continue
            found[name] = listed
            is_quiet = after.has_same_journal(stamp) and time.time_ns() - stamp.journal_changed > _SETTLING
            is_open = listed.run.state == "running" or os.path.exists(f"{path}/journal.db-wal")
            if is_quiet and not (is_open or listed.error):
                known[name] = _Kept(after, listed)
                has_news = True
        if has_news or len(known) < len(before):
            with suppress(OSError):
                write_private(self._file, records.frame(msgspec.msgpack.encode(known)))
        self._known = known
        return found

    def _load(self) -> dict[str, _Kept]:
        try:
            return _decode(records.payload_at(self._file.read_bytes()) or b"")
        except (OSError, msgspec.DecodeError, UnicodeDecodeError):
            return {}


def _on_its_card(directory: str) -> Listed | None:
    with suppress(msgspec.DecodeError):  # another release has written the card
        card = cards.read(directory, "listed")
        return _decode_one(card) if card else None
    return None


def _names(directory: str) -> list[str]:
    try:
        return sorted(name for name in os.listdir(directory) if not name.startswith("."))
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return []


def _stamp(path: str) -> _Stamp | None:
    try:
        journal = os.stat(f"{path}/journal.db")
        return _Stamp(os.stat(path).st_mtime_ns, journal.st_mtime_ns, journal.st_size)
    except OSError:
        return None
