"""What the page is told about one run, beyond what the CLI is."""

import re
import threading
import time
from typing import Any

from cachetools import LRUCache
from msgspec import Struct, structs

from ranklog._base.nesting import dotted
from ranklog._contract.queries import PageQuery, ShowBrief, ShowCurve, ShowHeat, ShowMachines, ShowOverview
from ranklog._contract.records import Media
from ranklog._contract.views import Alert, AttemptView, RunDetail, Why

from ...model.detect.alerts import duration
from ...model.jsonable import exact, to_json
from ...read import curves, reader, system
from ...store import RunDir
from ...store.journal import Journal
from . import values

_MOST_KEPT_BYTES = 32 * 2**20
_HOW_LONG = re.compile(r"\b(waited|no progress for|each other for) [\d.]+ (?:ms|s|min|h)\b")
_LOOKED_FOR_FIGURES = 100_000
_MOST_FACTS = 5000
_LONGEST_FACT = 10_000

Facts = list[tuple[str, str]]

_kept = LRUCache[object, bytes](_MOST_KEPT_BYTES, lambda drawn: max(len(drawn), _MOST_KEPT_BYTES // 1024))
_lock = threading.Lock()


class Key(Struct):
    """One logged key, with its last number."""

    name: str
    kinds: list[str]
    """What it has held, of number, text and media."""
    step: int
    value: int | float | None
    partial: bool
    axis: str | None
    """Its step metric."""


class Attempt(Struct):
    """One start of the job."""

    number: int
    state: str
    started: float
    step: int | None
    cause: str | None
    details: str
    changes: Facts


class Overview(Struct):
    """What a run's page shows at first. Users' values are text, so that no digit is lost."""

    run: RunDetail
    config: Facts
    summary: Facts
    attempts: list[Attempt]
    why: Why | None
    keys: list[Key]
    revision: int
    lines: int
    """Grows with the console."""
    has_waiting: bool
    has_system: bool
    has_time: bool
    stop_requested: bool


class Brief(Struct):
    """A run among others."""

    name: str
    state: str
    revision: int
    keys: list[Key]
    config: dict[str, str]


class Gallery(Struct):
    """A key's media or text at one of the steps that have any."""

    count: int
    index: int = 0
    step: int | None = None
    items: list[Media] = []


def answer(run: RunDir, query: PageQuery) -> bytes:
    """As JSON. The machine that holds a live run knows more than its copy."""
    if (live := run.ask_live(query, bytes)) is not None:
        return live
    with run.reading() as journal:
        if isinstance(query, ShowOverview):
            return to_json(_overview(run, journal))
        return to_json(_brief(journal)) if isinstance(query, ShowBrief) else _drawing(journal, query)


def gallery(run: RunDir, key: str, index: int | None) -> Gallery:
    """With no index, the newest."""
    with run.reading() as journal:
        facts = reader.Reader(journal)
        if (series := facts.series.get(key)) is None:
            return Gallery(0)
        newest = facts.open_cells(journal.open_at([series.step]), key).get((series.step, key))
        waiting = {series.step: newest} if newest and isinstance(newest.value, list | str) else {}
        if not (steps := sorted({*journal.media_steps(series.id), *waiting})):
            return Gallery(0)
        index = len(steps) - 1 if index is None else min(index, len(steps) - 1)
        row = waiting.get(steps[index]) or journal.row(series.id, steps[index])
        value = row.value if row else []
        if isinstance(value, str):
            value = [Media("text", text=value)]
        items = value if isinstance(value, list) else []
        return Gallery(len(steps), index, steps[index], items)


def _overview(run: RunDir, journal: Journal) -> Overview:
    facts = reader.Reader(journal)
    state = journal.state()
    detail = facts.detail(run)
    is_hung = any(alert.active and alert.kind == "stalled" for alert in detail.alerts)
    files = [structs.replace(file, metadata=dict(_facts(file.metadata))) for file in detail.files]
    why = facts.why() if detail.failure or is_hung else None
    if why and state.state == "running" and not state.snapshot:
        current = {alert.message: _as_of_now(alert) for alert in detail.alerts if alert.active and alert.since}
        detail.alerts = [current.get(alert.message, alert) if alert.active else alert for alert in detail.alerts]
        why.cause = current[why.cause].message if why.cause in current else why.cause
    return Overview(
        structs.replace(detail, config={}, summary={}, environment={}, attempt_list=[], system={}, files=files),
        _facts(detail.config),
        _facts(values.without_media(detail.summary)),
        [_attempt(each) for each in detail.attempt_list] if detail.attempts > 1 else [],
        why,
        _keys(journal, facts),
        state.counts.revision,
        state.counts.observations,
        any(writer.waiting for writer in facts.roster.current.values()),
        bool(detail.system) or bool(journal.system_numbers(0, _LOOKED_FOR_FIGURES, 1)),
        journal.has_settings("time"),
        state.stop_attempt >= state.attempts,
    )


def _as_of_now(stall: Alert) -> Alert:
    """It has lasted longer by now than its alert said."""
    lasted = duration(max(0.0, time.time() - (stall.since or 0.0)))
    return structs.replace(stall, message=_HOW_LONG.sub(lambda found: f"{found[1]} {lasted}", stall.message, count=1))


def _brief(journal: Journal) -> Brief:
    facts = reader.Reader(journal)
    state = journal.state()
    keys = [key for key in _keys(journal, facts) if "number" in key.kinds]
    config = {key: exact(value) for key, value in values.flat(facts.config()).items()}
    return Brief(state.spec.name, state.state, state.counts.revision, keys, config)


def _keys(journal: Journal, facts: reader.Reader) -> list[Key]:
    keys = []
    for name, row in facts.newest.items():
        series = facts.series[name]
        last = facts.last_whole.get(name)
        kinds = {"number"}
        if not isinstance(row.value, int | float):
            kinds = {"media" if isinstance(row.value, list) else "text", *journal.kinds_of_rows(series.id)}
        number = last if isinstance(last, int | float) else None
        keys.append(Key(name, sorted(kinds), series.step, number, row.partial, facts.rules.axes[name]))
    return keys


def _attempt(view: AttemptView) -> Attempt:
    changes = [(name, f"{exact(old)} \u2192 {exact(new)}"[:_LONGEST_FACT]) for name, (old, new) in view.changes.items()]
    cause, message = (view.failure.headline, view.failure.message) if view.failure else (None, "")
    return Attempt(view.number, view.state, view.started, view.step, cause, message if "\n" in message else "", changes)


def _facts(nested: dict[str, Any]) -> Facts:
    facts = [(key, exact(value)) for key, value in dotted(nested)]
    shown = [(key, _shortened(text)) for key, text in facts[:_MOST_FACTS]]
    if len(facts) > len(shown):
        shown.append(("\u2026", f"{len(facts) - len(shown)} more are in `ranklog show`"))
    return shown


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_FACT else f"{text[:_LONGEST_FACT]}\u2026"


def _drawing(journal: Journal, query: ShowCurve | ShowHeat | ShowMachines) -> bytes:
    """Those of a run that has ended are kept, since several people and reloads ask for the same."""
    state = journal.state()
    name = journal.path, state.uid, state.counts.revision, state.changed, query
    with _lock:
        if state.settled and (known := _kept.get(name)):
            return known
    if isinstance(query, ShowCurve):
        drawn = to_json(curves.curve(journal, query))
    elif isinstance(query, ShowMachines):
        drawn = to_json(system.machines(journal, reader.Reader(journal), query))
    else:
        from ...read import heat  # it needs NumPy, which a daemon loads only once it must

        drawn = to_json(heat.heat(journal, query))
    with _lock:
        if state.settled and len(drawn) <= _MOST_KEPT_BYTES:
            _kept[name] = drawn
    return drawn
