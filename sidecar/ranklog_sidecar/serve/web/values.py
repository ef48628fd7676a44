"""Every run's config and summary, flat, for the page's table. They are kept in a file, which is rebuilt if lost."""

import itertools
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from ranklog._base import digest, suppress, write_private
from ranklog._base.nesting import dotted
from ranklog._contract import integers, records
from ranklog._contract.records import Media

from ...model.jsonable import exact
from ...model.selecting import meanings
from ...read.reader import Reader
from ...store import RunDir, Store, cards, listing
from ...store.journal import Journal, JournalError
from ...store.listing import Listed

Values = dict[str, Any]
"""Numbers, texts, booleans and None."""

_MOST_KEYS = 1000
_LONGEST_TEXT = 200
_READING_TIME = 0.5


class _Kept(msgspec.Struct, array_like=True, forbid_unknown_fields=True):
    """The values of a run that has ended, as they stand in the file and on the run's card."""

    version: str
    values: Values


class _Live(NamedTuple):
    """The values of a running run, which are kept in memory only."""

    read_at: float
    values: Values


_decode: Callable[[bytes], dict[str, _Kept]] = integers.decoder(dict[str, _Kept])
_decode_card: Callable[[bytes], _Kept] = integers.decoder(_Kept)


def without_media(summary: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in summary.items() if not (isinstance(value, list) and Media in map(type, value))}


def flat(nested: Mapping[str, Any], prefix: str = "") -> Values:
    return {key: _short(value) for key, value in itertools.islice(dotted(nested, prefix), _MOST_KEYS)}


def _short(value: Any) -> Any:
    """A long text is cut and given a hash, so that texts that differ only after the cut still differ."""
    if value is None or isinstance(value, int | float):
        return value
    text = exact(value)
    return text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}\u2026 ({digest(text.encode()).hex()[:6]})"


def _config_and_summary(journal: Journal) -> tuple[dict[str, Any], dict[str, Any]]:
    reader = Reader(journal)
    return reader.config(), without_media(reader.summary())


def write_card(run: RunDir) -> None:
    """Write the card of a run that needs no daemon any more.

    A run with very many keys has no values on its card. They are read when they are asked for.
    """
    if (stamp := cards.stamp_of(str(run.path))) is None:
        return
    listed = listing.read(run)
    if listed.error or listed.needs_a_daemon or listed.run.state == "running":
        return
    parts: dict[str, object] = {"listed": listed}
    with suppress(JournalError), run.reading() as journal:
        if len(journal.series()) < _MOST_KEYS:
            config, summary = _config_and_summary(journal)
            values = flat(config, "config.") | flat(summary, "summary.")
            if len(values) < _MOST_KEYS:
                parts["values"] = _Kept(listed.version, values)
    cards.write(run, stamp, **parts)


class KnownValues:
    """A cache of the runs' values, which opens only the journals that have changed."""

    def __init__(self, store: Store, file: Path) -> None:
        self._store = store
        self._file = file
        self._known: dict[str, _Kept] | None = None
        self._live: dict[str, _Live] = {}
        self._sought: defaultdict[str, set[str]] = defaultdict(set)
        """For each run with more keys than are kept, those that were looked for among the rest."""
        self._is_saved = True
        self._lock = threading.Lock()

    def of(self, runs: Mapping[str, Listed], keys: Collection[str] = ()) -> tuple[dict[str, Values], int]:
        """Return each run's values, and how many runs there was no time to read. The next call goes on with them.

        Of a run with very many keys, only the first are kept, and those that are asked for.
        """
        with self._lock:
            if self._known is None:
                self._known = self._load()
            known = self._known
            for name in runs:
                if name in known and self._may_lack(name, known[name].values, keys):
                    del known[name]
            for name in runs.keys() - known.keys() - self._live.keys():
                self._take_card(name, runs[name], known)
            due = [name for name, each in runs.items() if name not in known or known[name].version != each.version]
            due.sort(key=lambda name: (self._read_at(name), -runs[name].active))
            deadline = time.monotonic() + _READING_TIME
            for name in itertools.takewhile(lambda _: time.monotonic() < deadline, due):
                values = self._read(name, keys)
                if runs[name].run.state == "running":
                    known.pop(name, None)
                    self._live[name] = _Live(time.monotonic(), values)
                else:
                    self._live.pop(name, None)
                    known[name] = _Kept(runs[name].version, values)
                    self._is_saved = False
            found = {name: each.values for name in runs if (each := known.get(name) or self._live.get(name))}
            if len(found) == len(runs) and not self._is_saved:
                self._save({name: each for name, each in known.items() if name in runs or self._exists(name)})
            return found, len(runs) - len(found)

    def _read_at(self, name: str) -> float:
        live = self._live.get(name)
        return live.read_at if live else 0.0

    def _take_card(self, name: str, run: Listed, known: dict[str, _Kept]) -> None:
        if card := self._store.card(name, "values"):
            kept = _decode_card(card)
            if kept.version == run.version:
                known[name] = kept
                self._is_saved = False

    def _may_lack(self, name: str, values: Values, keys: Collection[str]) -> bool:
        return len(values) >= _MOST_KEYS and any(key not in values and key not in self._sought[name] for key in keys)

    def _read(self, name: str, keys: Collection[str]) -> Values:
        try:
            with self._store.directory(name).reading() as journal:
                config, summary = _config_and_summary(journal)
        except JournalError:  # the list says so
            return {}
        values = flat(config, "config.") | flat(summary, "summary.")
        if len(values) >= _MOST_KEYS:
            every = dict(dotted(config, "config.")) | dict(dotted(summary, "summary."))
            sought = self._sought[name]
            if len(sought) > _MOST_KEYS:
                sought.clear()
            sought.update(keys)
            values |= {found: _short(value) for key in sought for found, value in meanings(key, every).items()}
        return values

    def _exists(self, name: str) -> bool:
        return self._store.directory(name).exists()

    def _load(self) -> dict[str, _Kept]:
        try:
            return _decode(records.payload_at(self._file.read_bytes()) or b"")
        except (OSError, msgspec.DecodeError, UnicodeDecodeError):
            return {}

    def _save(self, known: dict[str, _Kept]) -> None:
        self._known = known
        self._is_saved = True
        with suppress(OSError):
            write_private(self._file, records.frame(integers.encode(known)))
