"""`runs`: the list of runs, filtered and sorted."""

import time
from functools import cached_property
from typing import Annotated, Any

import msgspec
import typer

from ranklog._base import RanklogError, as_text
from ranklog._base.nesting import dotted
from ranklog._contract.views import RunInfo

from ...model.detect.alerts import duration
from ...model.selecting import Filter, meanings, sortable, value_of
from ..console import JsonOption, print_json, state, tell
from ..source import Source, reference_of
from ..tables import print_table

_FIELDS = "id", "name", "project", "state", "group", "step", "duration", "started"
_MOST_COMPARED = 50
_MOST_DIFFERENCES = 3


def _option(help: str, metavar: str = "TEXT") -> Any:
    return typer.Option(help=help, metavar=metavar)


class _ListedRun:
    """Its journal is opened only for a config or summary key."""

    def __init__(self, source: Source, info: RunInfo) -> None:
        self.info = info
        self._source = source

    @cached_property
    def values(self) -> dict[str, Any]:
        if self.info.state in ("damaged", "unreadable"):
            return {}
        detail = self._source.detail(reference_of(self.info))
        return dict(dotted({"config": detail.config, "summary": detail.summary}))

    def __getitem__(self, key: str) -> Any:
        if key in _FIELDS:
            return getattr(self.info, key)
        return value_of(key, self.values)


def runs(
    json: JsonOption = False,
    project: Annotated[str | None, _option("Only this project's.")] = None,
    state: Annotated[str | None, _option("Only those in this state, such as failed.")] = None,
    tag: Annotated[str | None, _option("Only those with this tag.")] = None,
    group: Annotated[str | None, _option("Only this group's.")] = None,
    where: Annotated[list[str] | None, _option("Such as lr=0.1 or 'val/acc>0.9'. Repeatable.", "TEST")] = None,
    column: Annotated[list[str] | None, _option("Also show this config or summary key. Repeatable.", "KEY")] = None,
    sort: Annotated[str | None, _option("By this key or column; with a leading minus, largest first.", "KEY")] = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Only the first so many.")] = None,
) -> None:
    """List the runs, oldest first."""
    source = Source().collect_orphans()
    every = source.runs()
    tests = [Filter.parse(as_text(each), "--where") for each in where or ()]
    labels = {"project": project, "state": state, "group": group}
    tests = [*(Filter(key, "=", as_text(text)) for key, text in labels.items() if text), *tests]
    found = [_ListedRun(source, info) for info in every if tag is None or as_text(tag) in info.tags]
    found = [run for run in found if all(test.passes(run[test.key]) for test in tests)]
    order = sort and as_text(sort).removeprefix("-")
    named = [*map(as_text, column or ()), *filter(None, [order])]
    for key in named:
        if found and key not in _FIELDS and not any(meanings(key, run.values) for run in found):
            raise RanklogError(f"none of these runs has a config or summary key {key!r}")
    if order:
        known = [run for run in found if run[order] is not None and run[order] == run[order]]
        known.sort(key=lambda run: sortable(run[order]), reverse=bool(sort and sort.startswith("-")))
        found = list(dict.fromkeys([*known, *found]))
    found = found[:limit]
    implied = [*(_differences(found) if project or group else ()), *(test.key for test in tests)]
    keys = _columns([key if key in named else _shortened(key, found) for key in implied] + named, found)
    if json:
        print_json(
            [
                msgspec.structs.asdict(run.info) | {"values": {key: run[key] for key in keys}} if keys else run.info
                for run in found
            ]
        )
    elif not found:
        tell("no run matches" if every else "there are no runs yet; try `ranklog demo`")
    else:
        _print(found, keys)


def _differences(found: list[_ListedRun]) -> list[str]:
    """The config keys that tell a sweep's runs apart."""
    if len(found) > _MOST_COMPARED:
        return []
    keys = sorted({key for run in found for key in run.values if key.startswith("config.")})
    return [key for key in keys if len({repr(run[key]) for run in found}) > 1][:_MOST_DIFFERENCES]


def _shortened(key: str, found: list[_ListedRun]) -> str:
    """Without `config.`, unless that would show another value."""
    short = key.removeprefix("config.")
    if short == key or short in _FIELDS:
        return key
    is_same = all(meanings(short, run.values).keys() == meanings(key, run.values).keys() for run in found)
    return short if is_same else key


def _columns(keys: list[str], found: list[_ListedRun]) -> list[str]:
    """A key that could mean several things gets a column for each."""
    columns: list[str] = []
    for key in keys:
        if key not in _FIELDS:
            choices = [meanings(key, run.values) for run in found]
            is_clear = all(len(each) <= 1 for each in choices)
            columns += [key] if is_clear else [name for each in choices for name in each]
    return list(dict.fromkeys(columns))


def _print(found: list[_ListedRun], keys: list[str]) -> None:
    has_causes = any(run.info.cause for run in found)
    rows = (
        (
            *(reference_of(info), info.name, info.project, state(info.state), info.world_size, info.attempts),
            time.strftime("%Y-%m-%d %H:%M", time.localtime(info.started)) if info.started else None,
            *(info.duration and duration(info.duration), info.step),
            *(run[key] for key in keys),
            *([info.cause and info.cause[:100]] if has_causes else []),
        )
        for run in found
        for info in [run.info]
    )
    headers = "id", "name", "project", "state", "ranks", "attempts", "started", "duration", "step"
    print_table((*headers, *keys, *(["cause"] if has_causes else [])), rows)
