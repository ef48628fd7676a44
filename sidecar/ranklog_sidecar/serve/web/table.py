"""The page's table of runs. The daemon filters, sorts and groups, so a browser gets only the rows that it shows."""

import difflib
import functools
import itertools
import os
import pwd
import re
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from msgspec import Struct

from ranklog._base import RefusedError

from ...model.detect.alerts import duration
from ...model.jsonable import exact
from ...model.selecting import Filter, meanings, sortable, value_of
from ...store import LOCAL
from ...store.listing import Listed
from . import filters
from .values import Values

_FIELDS: dict[str, Callable[[Listed], Any]] = {
    "name": lambda each: each.run.name,
    "state": lambda each: each.run.state,
    "step": lambda each: each.run.step,
    "duration": lambda each: each.run.duration,
    "active": lambda each: each.active or None,
    "owner": lambda each: owner_name(each.run.user),
    "project": lambda each: each.run.project or None,
    "cause": lambda each: each.run.cause,
    "started": lambda each: each.run.started or None,
    "ranks": lambda each: each.run.world_size or None,
    "attempts": lambda each: each.run.attempts or None,
    "group": lambda each: each.run.group,
    "id": lambda each: each.run.id,
}
_ALWAYS = ("name", "state")
_USUAL = ("step", "duration", "active", "owner")
_MENUS = "state", "project", "owner"
_MOST_COMPARED = 500
_MOST_DIFFERENCES = 4
_MOST_OFFERED = 200
_ROWS_A_GROUP = 50
_ROOM_A_GROUP = 10
"""A group shows as many runs as can be compared. It counts as fewer, so that a page still holds ten groups."""
_TAGS = "tag", "tags"
_VALIDATION = re.compile(r"(?i)(?<![a-z])(val|valid|validation|eval|test|dev)(?![a-z])")
_HEADLINE = re.compile(r"(?i)loss|acc|f1|auc|bleu|rouge|perplexity|ppl|reward|score|error")


class TableQuery(NamedTuple):
    """What the page's address says of the table."""

    search: str = ""
    menus: tuple[str, ...] = ("", "", "")
    where: Sequence[str] = ()
    sort: str = ""
    group: str = ""
    columns: Sequence[str] = ()
    most: int = 100
    offset: int = 0
    """Of the viewer's clock from UTC, in minutes."""

    @property
    def filters(self) -> list[Filter]:
        chosen = [Filter(name, "=", value) for name, value in zip(_MENUS, self.menus, strict=True) if value]
        return chosen + [Filter.parse(text, "A filter") for text in self.where]

    @property
    def keys(self) -> set[str]:
        """The config and summary keys that it names."""
        named = {self.sort.removeprefix("-"), self.group, *self.columns, *(test.key for test in self.filters)}
        return named - {"", *_FIELDS, *_TAGS}


class TableRow(Struct):
    """One run."""

    user: str
    id: str
    name: str
    state: str
    trouble: list[str]
    tags: tuple[str, ...]
    cells: list[tuple[str, str]]
    """Each as it is shown, and exactly."""


class Group(Struct):
    """The rows that share a value. With no grouping, there is one."""

    value: str | None
    count: int
    rows: list[TableRow]


class Table(Struct):
    """The rows that are shown, and what the controls offer."""

    total: int
    matched: int
    menus: dict[str, list[str]]
    columns: list[str]
    groups: list[Group]
    more: int
    """How many runs follow the last one, or the last group."""
    unread: int = 0


def owner_name(user: str) -> str:
    return _home_owner() if user == LOCAL.name else user


@functools.cache
def _home_owner() -> str:
    """Marked, since an account may have the same name."""
    try:
        return f"{pwd.getpwuid(os.geteuid()).pw_name} (local)"
    except KeyError:  # a container's user may have no name
        return "(local)"


class ListedRun(NamedTuple):
    """A run with its values."""

    listed: Listed
    values: Values

    def get(self, column: str) -> Any:
        if field := _FIELDS.get(column):
            return field(self.listed)
        return value_of(column, self.values)

    def cell(self, column: str, offset: int) -> tuple[str, str]:
        """The column's text as it is shown, and exactly."""
        if column not in _FIELDS and len(choices := meanings(column, self.values)) > 1:
            text = ", ".join(f"{name}: {exact(value)}" for name, value in choices.items())
            return text, text
        if (value := self.get(column)) is None:
            return "", ""
        if column in ("active", "started"):
            moment = time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(value + 60 * offset))
            to_the_minute, _, _ = moment.rpartition(":")
            return to_the_minute, moment
        if column == "duration":
            return duration(value), f"{value:.3f} s"
        text = exact(value)
        is_measured = type(value) is float and text[-1].isdigit() and not column.startswith("config.")
        shown = f"{value:.5g}" if is_measured else text
        return shown, text


def table(runs: Sequence[ListedRun], query: TableQuery, *, is_whole: bool = True) -> Table:
    """Filter, sort and group the runs. `is_whole` is False while some runs' values are still to be read."""
    if is_whole:
        _check_keys(runs, query)
    menus = {name: sorted({value for run in runs if (value := run.get(name))}, key=sortable) for name in _MENUS}
    found = _filtered(runs, query)
    columns = [name for name in dict.fromkeys(query.columns or _usual_columns(found, query)) if name not in _ALWAYS]
    if words := set(query.search.casefold().split()):
        found = _searched(found, words, columns, query.offset)
    found = _sorted(found, query.sort)
    groups: list[Group] = []
    room = query.most
    if found:
        for members in _grouped(found, query.group):
            if room > 0:
                shown = members[: _ROWS_A_GROUP if query.group else room]
                value = _group_value(members[0], query)
                groups.append(Group(value, len(members), [_row(run, columns, query.offset) for run in shown]))
                room -= min(len(shown), _ROOM_A_GROUP) if query.group else len(shown)
    more = len(found) - sum(group.count if query.group else len(group.rows) for group in groups)
    return Table(len(runs), len(found), menus, columns, groups, more)


def offered(runs: Sequence[ListedRun], query: TableQuery) -> list[tuple[str, bool]]:
    """The columns whose names hold the search, each with whether the runs differ in it. Those come first."""
    found = _filtered(runs, query)
    wanted = query.search.casefold()
    differing = _differing(found)
    keys = sorted(set().union(*(run.values for run in found)).difference(differing), key=sortable)
    names = (name for name in (*differing, *_FIELDS, *keys) if wanted in name.casefold() and name not in _ALWAYS)
    return [(name, name in differing) for name in itertools.islice(names, _MOST_OFFERED)]


def _filtered(runs: Iterable[ListedRun], query: TableQuery) -> list[ListedRun]:
    """The newest first. Live runs go by their start, or they would change places with every value."""
    for test in query.filters:
        runs = list(filter(_passing(test, query.offset), runs))
    return sorted(runs, key=_recency, reverse=True)


def _passing(test: Filter, offset: int) -> Callable[[ListedRun], bool]:
    if test.key in _TAGS:
        has_it = filters.on_tags(test)
        return lambda run: has_it(run.listed.run.tags)
    passes: Callable[[Any], bool] = test.passes
    if test.key == "duration":
        passes = filters.on_duration(test)
    elif test.key in ("started", "active"):
        passes = filters.on_time(test, offset)
    return lambda run: passes(run.get(test.key))


def _check_keys(runs: Sequence[ListedRun], query: TableQuery) -> None:
    """A filter on a key that no run has would match nothing, in silence."""
    for test in query.filters:
        if test.key not in (*_FIELDS, *_TAGS) and runs and not any(meanings(test.key, run.values) for run in runs):
            known = {key.partition(".")[2] for run in runs[:_MOST_COMPARED] for key in run.values}
            closest = difflib.get_close_matches(test.key, [*_FIELDS, "tag", *known], 1)
            raise RefusedError(
                f"No run has a key {test.key!r}." + (f" Did you mean {closest[0]!r}?" if closest else "")
            )


def _recency(run: ListedRun) -> tuple[bool, float]:
    is_live = run.listed.run.state == "running"
    return is_live, run.listed.resumed if is_live else run.listed.active


def _differing(runs: Sequence[ListedRun]) -> dict[str, None]:
    """The keys in which the newest runs differ.

    First come the keys that most runs have, and last the labels: texts that are different in every run.
    """
    compared = runs[:_MOST_COMPARED]
    seen: defaultdict[str, set[Any]] = defaultdict(set)
    for key, value in set().union(*(run.values.items() for run in compared)):
        seen[key].add(value if value == value else "NaN")
    counts = Counter(itertools.chain.from_iterable(run.values for run in compared))

    def place(key: str) -> tuple[Any, ...]:
        is_label = len(seen[key]) == counts[key] > 2 and all(isinstance(value, str) for value in seen[key])
        return not key.startswith("config."), is_label, -counts[key], sortable(key)

    return dict.fromkeys(sorted((key for key in seen if len(seen[key]) > 1), key=place))


def _usual_columns(runs: Sequence[ListedRun], query: TableQuery) -> list[str]:
    keys = list(_differing(runs)) or [key for run in runs[:1] for key in run.values if key.startswith("summary.")]
    config = [key for key in keys if key.startswith("config.")][:_MOST_DIFFERENCES]
    summary = _most_telling([key for key in keys if key.startswith("summary.")])
    columns = [*config, *summary, *_USUAL, "project"]
    if any(run.listed.run.cause for run in runs):
        columns.append("cause")
    if sorted_by := query.sort.removeprefix("-"):
        columns.append(sorted_by)
    return columns


def _most_telling(keys: list[str]) -> list[str]:
    """Validation first, but with room for one key of the training's own."""
    keys = sorted(keys, key=lambda key: not _HEADLINE.search(key))
    validation = [key for key in keys if _VALIDATION.search(key.removeprefix("summary."))]
    others = [key for key in keys if key not in validation]
    kept = _MOST_DIFFERENCES - 1
    return [*validation[:kept], *others, *validation[kept:]][:_MOST_DIFFERENCES]


def _searched(runs: list[ListedRun], words: set[str], columns: Sequence[str], offset: int) -> list[ListedRun]:
    def holds(run: ListedRun, word: str) -> bool:
        info = run.listed.run
        labels = " ".join((info.name, info.id, info.state, *info.tags, *run.listed.trouble))
        return word in labels.casefold() or any(
            word in "\n".join(run.cell(name, offset)).casefold() for name in columns
        )

    return [run for run in runs if all(holds(run, word) for word in words)]


def _sorted(runs: list[ListedRun], sort: str) -> list[ListedRun]:
    """Runs with no value come last, in either direction."""
    if not sort:
        return runs
    pairs = [(run.get(sort.removeprefix("-")), run) for run in runs]
    known = [(sortable(value), run) for value, run in pairs if value is not None and value == value]
    known.sort(key=lambda pair: pair[0], reverse=sort.startswith("-"))
    return [run for _, run in known] + [run for value, run in pairs if value is None or value != value]


def _grouped(runs: list[ListedRun], column: str) -> Iterable[list[ListedRun]]:
    """In the order of their first runs, so that sorting puts the best group first."""
    if not column:
        return [runs]
    groups: defaultdict[str, list[ListedRun]] = defaultdict(list)
    for run in runs:
        groups[repr(run.get(column))].append(run)
    return groups.values()


def _group_value(member: ListedRun, query: TableQuery) -> str | None:
    if member.get(query.group) is None:
        return None
    _, exactly = member.cell(query.group, query.offset)
    return exactly


def _row(run: ListedRun, columns: Sequence[str], offset: int) -> TableRow:
    info = run.listed.run
    cells = [run.cell(name, offset) for name in columns]
    return TableRow(info.user, info.id, info.name, info.state, run.listed.trouble, info.tags, cells)
