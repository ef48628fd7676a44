"""What the page is told about runs, beyond what the CLI is."""

from typing import Any

from msgspec import Struct

from ranklog._contract.queries import PageQuery, ShowOverview
from ranklog._contract.records import RowValue
from ranklog._contract.views import RunDetail

from ...model.jsonable import to_json
from ...read import curves, reader
from ...store import RunDir


class Key(Struct):
    """One logged key, with its last value."""

    name: str
    kind: str
    """number, text or media."""
    step: int
    value: Any
    partial: bool


class Overview(Struct):
    """What a run's page shows at first."""

    run: RunDetail
    headline: str | None
    keys: list[Key]
    revision: int


def answer(run: RunDir, query: PageQuery) -> bytes:
    """As JSON. The machine that holds a live run knows more than its copy."""
    if (live := run.ask_live(query, bytes)) is not None:
        return live
    if isinstance(query, ShowOverview):
        return to_json(overview(run))
    with run.reading() as journal:
        return to_json(curves.curve(journal, query.key, query.first, query.last, query.ranks))


def overview(run: RunDir) -> Overview:
    with run.reading() as journal:
        facts = reader.Reader(journal)
        detail = facts.detail(run)
        keys = []
        for name, value in facts.latest.items():
            shown = None if isinstance(value, list) else facts.last_whole.get(name)
            keys.append(Key(name, _kind(value), facts.series[name].step, shown, name in detail.partial))
        return Overview(detail, detail.failure.headline if detail.failure else None, keys, journal.state().revision)


def media(run: RunDir, key: str, upto: int) -> tuple[int, RowValue] | None:
    """The key's newest media at or before a step."""
    with run.reading() as journal:
        facts = reader.Reader(journal)
        if (series := facts.series.get(key)) is None:
            return None
        step = min(upto, series.step)
        row = facts.open_cells(journal.open_at([step]), key).get((step, key))
        return (step, row.value) if row and isinstance(row.value, list) else journal.last_media(series.id, step)


def _kind(value: RowValue) -> str:
    return "media" if isinstance(value, list) else "text" if isinstance(value, str) else "number"
