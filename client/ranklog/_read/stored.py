"""`runs()`, and what it returns."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, get_args

from .._base import RanklogError, optional
from .._base.nesting import dotted
from .._contract.queries import Latest, ListRuns, ShowRun
from .._contract.records import Aggregate, RowValue
from .._contract.views import RunDetail, RunInfo, SystemPage
from .._link import downloads
from .._link.link import Link, system_samples
from .tables import History

_READABLE_STATES = "running", "finished", "failed", "crashed"
STATES = *_READABLE_STATES, "damaged", "unreadable"


def runs(
    project: str | None = None,
    *,
    state: str | None = None,
    tag: str | None = None,
    group: str | None = None,
    config: Mapping[str, Any] | None = None,
    address: str | None = None,
    token: str | None = None,
) -> Runs:
    """The runs that you may see, here or at RANKLOG_ADDRESS, oldest first. A key of `config` may be a dotted path."""
    if state not in (None, *STATES):
        raise RanklogError(f"state={state!r} is unknown; choose from {', '.join(STATES)}")
    link = Link.find(address, token)
    link.collect_orphans()
    found = (
        StoredRun(link, info)
        for info in link.ask(ListRuns(), list[RunInfo])
        if state in (None, info.state)
        and project in (None, info.project)
        and group in (None, info.group)
        and tag in (None, *info.tags)
    )
    wanted = dict(dotted(config or {})).items()
    if not wanted:
        return Runs(found)
    return Runs(run for run in found if run.state in _READABLE_STATES and _has(dict(dotted(run.config)), wanted))


def _has(config: Mapping[str, Any], wanted: Iterable[tuple[str, Any]]) -> bool:
    return all(
        key in config and config[key] == (list(value) if isinstance(value, tuple) else value) for key, value in wanted
    )


def _unwrapped(value: Any) -> Any:
    """W&B's `summary="max"` gives `{"max": 0.9}`, and ranklog's own 0.9. Runs of both kinds must compare."""
    if isinstance(value, dict) and len(value) == 1:
        ((how, number),) = value.items()
        if how in get_args(Aggregate):
            return number
    return value


class StoredRun:
    """One run, as it was when it was listed. Its config and summary are read at their first use."""

    def __init__(self, link: Link, info: RunInfo) -> None:
        self.id = info.id
        self.name = info.name
        self.project = info.project
        self.state = info.state
        self.tags = info.tags
        self.group = info.group
        self.user = info.user
        self.world_size = info.world_size
        self.started = info.started
        self.duration = info.duration
        self.step = info.step
        self.cause = info.cause
        self._link = link
        self._reference = f"{info.user}/{info.id}"

    @property
    def config(self) -> dict[str, Any]:
        return self._detail.config

    @cached_property
    def summary(self) -> dict[str, Any]:
        return {key: _unwrapped(value) for key, value in self._detail.summary.items()}

    def history(self, keys: str | Iterable[str] | None = None, *, per_rank: bool = False) -> History:
        """These keys' reduced values by step, or with `per_rank` each rank's own. The default is all but media."""
        latest = self._link.ask(Latest(self._reference), dict[str, RowValue])
        plain = [key for key, value in latest.items() if not isinstance(value, list)]
        if isinstance(keys, str):
            keys = [keys]
        chosen = plain if keys is None else list(dict.fromkeys(keys))
        if missing := [key for key in chosen if key not in latest]:
            raise RanklogError(
                f"the run has no key {missing[0]!r}; its keys are {', '.join(map(repr, list(latest)[:40]))}"
            )
        ranks = range(self._most_ranks) if per_rank else None
        return History(self._link, self._reference, chosen, ranks)

    def system(self) -> Any:
        """The hosts' and GPUs' figures as a pandas table: a row for each sample, with its time, step and host."""
        pandas = optional.load("pandas", "pandas")
        samples = system_samples(self._reference, lambda query: self._link.ask(query, SystemPage))
        rows = [{"time": each.time, "step": each.step, "host": each.host, **each.figures} for each in samples]
        return pandas.DataFrame(rows) if rows else pandas.DataFrame(columns=["time", "step", "host"])

    def download(self, name: str, to: str | os.PathLike[str] = ".", *, version: int | str | None = None) -> Path:
        """Save a file or an artifact in a directory. Return the file's path, or the directory if there are several."""
        return downloads.save(self._link.ask, self._reference, name, Path(to), version)

    def __repr__(self) -> str:
        return f"<ranklog.StoredRun {self.project}/{self.name} ({self.id}), {self.state}>"

    @property
    def _most_ranks(self) -> int:
        sizes = (size for each in self._detail.attempt_list for size in each.changes.get("world_size", ()))
        return max([self.world_size, *filter(None, sizes)])

    @cached_property
    def _detail(self) -> RunDetail:
        return self._link.ask(ShowRun(self._reference), RunDetail)


class Runs(list[StoredRun]):
    """A list of runs."""

    def to_pandas(self) -> Any:
        """A row for each run, with a column for each config and summary key."""
        fields = "id", "name", "project", "state", "group", "tags", "step", "duration", "cause"
        rows = [{field: getattr(run, field) for field in fields} for run in self]
        for kind in ("config", "summary"):
            for row, run in zip(rows, self, strict=True):
                if run.state in _READABLE_STATES:
                    row.update(dotted(getattr(run, kind), f"{kind}."))
        names = dict.fromkeys([*fields, *sorted({name for row in rows for name in row} - set(fields))])
        return optional.load("pandas", "pandas").DataFrame(rows, columns=list(names))
