"""A run's name, tags and notes. The latest change stands, and a job that only repeats itself changes nothing."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Struct

from .roster import Roster, StoredSetting
from .spec import Start, began, deciding_spec

FIELDS = "name", "tags", "notes"
_MOST_TAGS = 1024


class Edited(Struct, frozen=True):
    """What a person last gave one label, on the page or with `ranklog edit`."""

    time: float
    value: Any


class _Change(NamedTuple):
    time: float
    source: Literal["init", "requeue", "script", "person"]
    value: Any


def current(
    roster: Roster, starts: Sequence[Start], assigned: Sequence[StoredSetting], edited: Mapping[str, Edited]
) -> dict[str, Any]:
    """Each label by its field. `assigned` is what the scripts have set through their handles."""

    def changes(field: str) -> list[_Change]:
        found = [*_from_init(starts, field), *_from_scripts(roster, [each for each in assigned if each.key == field])]
        if edit := edited.get(field):
            found.append(_Change(edit.time, "person", edit.value))
        return sorted(found, key=lambda change: change.time)

    chosen_name = _text(changes("name"))
    return {
        "name": chosen_name or deciding_spec(starts[0]).name,
        "named": bool(chosen_name),
        "tags": _tags(changes("tags")),
        "notes": _text(changes("notes")),
    }


def _from_init(starts: Iterable[Start], field: str) -> Iterator[_Change]:
    for start in starts:
        runs = [writer.hello.run for writer in start]
        value: Any
        if field == "name":
            value = next((run.name for run in runs if run.named), None)
        elif field == "notes":
            value = next((run.notes for run in runs if run.notes), None)
        else:
            value = [tag for run in runs for tag in run.tags]
        slurm = start[0].hello.slurm
        if value:
            yield _Change(began(start), "requeue" if slurm and slurm.requeues else "init", value)


def _from_scripts(roster: Roster, settings: Sequence[StoredSetting]) -> Iterator[_Change]:
    """Where several ranks of an attempt set a label, the lowest one's stands."""
    lowest: dict[int, int] = {}
    for setting in settings:
        attempt = roster.attempt_of(setting)
        rank = roster.sources[setting.writer].rank
        lowest[attempt] = min(rank, lowest.get(attempt, rank))
    for setting in sorted(settings, key=lambda each: roster.sources[each.writer].writer):
        source: Literal["person", "script"] = "script"
        if roster.writers[setting.writer].hello.role == "guest":
            source = "person"
        elif roster.sources[setting.writer].rank != lowest[roster.attempt_of(setting)]:
            continue
        yield _Change(setting.time, source, msgspec.msgpack.decode(setting.value))


def _text(changes: Iterable[_Change]) -> str | None:
    text = from_init = from_script = None
    for _, source, value in changes:
        if source == "person":
            text = value
        elif source == "script":
            if value != from_script:
                text = from_script = value
        else:
            # A name with the time in it differs at each requeue, though nobody has chosen another.
            is_overruled = source == "requeue" and text != from_init
            if value not in (from_init, from_script) and not is_overruled:
                text = value
                from_script = None
            from_init = value
    return text


def _tags(changes: Iterable[_Change]) -> tuple[str, ...]:
    tags: list[str] = []
    from_script = None
    offered: set[str] = set()
    """The job has given these before, so one that is missing now was taken off."""
    for _, source, value in changes:
        if source == "person":
            tags = list(value)
        elif source == "script":
            if value != from_script:
                tags = list(value)
                from_script = value
            offered.update(value)
        else:
            tags += [tag for tag in value if tag not in offered]
            offered.update(value)
    return tuple(dict.fromkeys(tags))[:_MOST_TAGS]
