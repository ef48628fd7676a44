"""Enters what is left out into the ledger, each thing once, however often it is reported and whenever a kill comes."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection

from ..backends.interface import Connection, Direct, Omission
from ..store.journal import Entry, StoredFiles
from ..store.ledger import THINNED, EntrySpan, fingerprint
from ..store.progress import Progress

_LONGEST_REASON = 300

Reasons = dict[str, str]
"""Why each of an entry's keys is left out."""


class Accountant:
    """Holds an entry's omissions back until the backend has passed that entry. Only the exporter's thread calls it."""

    def __init__(self, connection: Connection, progress: Progress, mask: Callable[[str], str]) -> None:
        self._connection = connection
        self._progress = progress
        self._ledger = progress.ledger
        self._mask = mask
        self._media_goes_apart = isinstance(connection, Direct)
        self._rows: defaultdict[int, Reasons] = defaultdict(dict)
        self._media: defaultdict[int, Reasons] = defaultdict(dict)
        self._has_news = False

    @property
    def thinned(self) -> int:
        """With what is on its way."""
        return self._progress.thinned + sum(list(reasons.values()).count(THINNED) for reasons in self._rows.values())

    def resume_at(self, held: int) -> None:
        """The backend holds the entries up to this one. What an earlier exporter left out of them now counts."""
        self.collect()
        for reason, spans in self._ledger.unconfirmed.items():
            for span in spans:
                last = min(span.last, held)
                if span.first <= last:
                    count = span.each * (last - span.first + 1)
                    self._ledger.tally(reason).add_values(count, first=span.first, last=last)
                for number in range(span.first, last + 1):
                    self._rows.pop(number, None)  # `open` may have reported it again
        self.forget_after(held)
        self.settle(rows=held, media=0)

    def leave_out(self, entry: Entry, keys: Collection[str], reason: str, detail: str = "") -> None:
        is_news = False
        for key in keys:
            if self._media_goes_apart and isinstance(entry.data.get(key), list):
                waiting = self._media
                counted = self._ledger.media_counted
            else:
                waiting = self._rows
                counted = self._ledger.rows_counted
            if entry.number > counted:
                waiting[entry.number].setdefault(key, reason)
                is_news = self._has_news = True
        if is_news and detail:
            self._note(reason, detail)

    def collect(self) -> None:
        """Take what the connection has reported."""
        while self._connection.omissions:
            self._enter(self._connection.omissions.popleft())
        while self._connection.refusals:
            text = self._connection.refusals.popleft()
            self._enter(Omission(what="", reason=text))

    def collect_refusals(self, last: Entry) -> None:
        """A connection's plain `refusals` name no entry, so those from a `send` count when its last entry does."""
        for number in range(len(self._connection.refusals)):
            self._progress.last_refusal = reason = self._tidy(self._connection.refusals.popleft())
            self.leave_out(last, [f"\0{number}"], reason)  # a key that no entry has
            self._ledger.tally(reason).first = 1  # they may lie in any entry so far

    def forget_after(self, number: int) -> None:
        """The entries after this one will be sent anew, and may fare otherwise."""
        self.collect()
        for later in [each for each in self._rows if each > number]:
            del self._rows[later]
        self._has_news = True

    def settle(self, *, rows: int, media: int) -> None:
        """Count the omissions up to these entries, and bring the ledger's list of the others up to date."""
        self.collect()
        ledger = self._ledger
        if rows > ledger.rows_counted:
            self._count(self._rows, rows)
            ledger.rows_counted = rows
            self._has_news = True
        if media > ledger.media_counted:
            self._count(self._media, media)
            ledger.media_counted = media
        if self._has_news:
            ledger.unconfirmed = _as_spans(self._rows)
            self._has_news = False

    def _count(self, waiting: dict[int, Reasons], last: int) -> None:
        for number in [each for each in waiting if each <= last]:
            for reason, count in Counter(waiting.pop(number).values()).items():
                self._ledger.tally(reason).add_values(count, first=number, last=number)

    def _enter(self, omission: Omission) -> None:
        what = omission.what
        reason = self._tidy(omission.reason)
        if isinstance(what, Entry):
            keys = what.data if omission.keys is None else omission.keys
            self.leave_out(what, keys, reason, omission.detail or f"step {what.step}")
        elif isinstance(what, StoredFiles):
            self._ledger.tally(reason).files.add(what.number)
            self._note(reason, omission.detail or what.record.name)
        else:
            self._ledger.tally(reason).others.add(fingerprint(what))
            self._note(reason, omission.detail or what)

    def _note(self, reason: str, detail: str) -> None:
        self._ledger.tally(reason).example = detail = self._tidy(detail)
        self._progress.last_refusal = f"{detail}: {reason}" if detail else reason

    def _tidy(self, text: str) -> str:
        return self._mask(text)[:_LONGEST_REASON]


def _as_spans(rows: dict[int, Reasons]) -> dict[str, list[EntrySpan]]:
    found: dict[str, list[EntrySpan]] = {}
    for number in sorted(rows):
        for reason, count in Counter(rows[number].values()).items():
            spans = found.setdefault(reason, [])
            if spans and (spans[-1].last, spans[-1].each) == (number - 1, count):
                spans[-1].last = number
            else:
                spans.append(EntrySpan(first=number, last=number, each=count))
    return found
