"""What one backend will never get, counted by reason. It is stored with that backend's progress."""

from msgspec import Struct, field, structs

from ranklog._base import digest
from ranklog._contract.views import LeftOut

THINNED = "dense curves were thinned while the backend throttled"
_MOST_REASONS = 30
_FURTHER_REASONS = "further reasons"


class Tally(Struct, omit_defaults=True):
    """All that is left out for one reason."""

    values: int = 0
    first: int = 0
    last: int = 0
    """The values lie in these entries, or between them."""
    files: set[int] = field(default_factory=set)
    """By their numbers in the journal."""
    others: set[str] = field(default_factory=set)
    """All else, by `fingerprint` of its name."""
    example: str = ""

    def add_values(self, count: int, *, first: int, last: int) -> None:
        self.first = min(self.first, first) if self.first else first
        self.last = max(self.last, last)
        self.values += count

    @property
    def total(self) -> int:
        return self.values + len(self.files) + len(self.others)


class EntrySpan(Struct, array_like=True):
    """Consecutive entries, of which each lacks the same number of values."""

    first: int
    last: int
    each: int


class Ledger(Struct, omit_defaults=True):
    """An entry's omissions count once the backend is proven to have passed it, since until then it may be resent."""

    tallies: dict[str, Tally] = {}
    rows_counted: int = 0
    media_counted: int = 0
    """The tallies cover the entries up to these. Media has its own mark where it travels apart from its rows."""
    unconfirmed: dict[str, list[EntrySpan]] = {}
    """By reason, what the entries on their way lack. The next exporter counts it for those that have arrived."""

    def tally(self, reason: str) -> Tally:
        if reason not in self.tallies and len(self.tallies) >= _MOST_REASONS:
            reason = _FURTHER_REASONS
        return self.tallies.setdefault(reason, Tally())

    @property
    def files(self) -> set[int]:
        return {number for tally in self.tallies.values() for number in tally.files}

    def views(self) -> list[LeftOut]:
        return [
            LeftOut(
                reason, values=tally.values, files=len(tally.files), others=len(tally.others), example=tally.example
            )
            for reason, tally in self.tallies.items()
            if tally.total
        ]

    def up_to(self, *, entries: int, files: int) -> "Ledger":
        """For a journal that goes on from a copy with so many entries and files."""
        tallies = {}
        for reason, tally in self.tallies.items():
            kept_files = {number for number in tally.files if number <= files}
            values = tally.values if tally.first <= entries else 0
            tallies[reason] = structs.replace(tally, values=values, last=min(tally.last, entries), files=kept_files)
        unconfirmed = {
            reason: [
                EntrySpan(span.first, min(span.last, entries), span.each) for span in spans if span.first <= entries
            ]
            for reason, spans in self.unconfirmed.items()
        }
        return Ledger(
            tallies=tallies,
            rows_counted=min(self.rows_counted, entries),
            media_counted=min(self.media_counted, entries),
            unconfirmed=unconfirmed,
        )


def fingerprint(name: str) -> str:
    return digest(name.encode(errors="replace")).hex()[:12]
