"""The handle that training code holds."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from collections.abc import Iterable, Mapping
from types import TracebackType
from typing import Any, get_args

import msgspec

from .._base import Home, RanklogError, suppress, wandb_compat, warn_once
from .._base.torch_compile import untraced
from .._contract.limits import Limits
from .._contract.protocol import Ending
from .._contract.queries import History
from .._contract.records import Aggregate, Define, Reducer, RowValue
from .._launch import launchers
from .._log import files, wandb_objects
from . import carried_config, endings
from .mappings import Config, Summary
from .member import Member
from .registry import enrol, members
from .roles import RunRef
from .wandb_calls import WandbCalls


class Run(WandbCalls):
    """One run, as this process sees it. Get one from `init()` or `attach()`.

    It is a small value with no secret in it, so it can be pickled, copied, and passed to spawned or
    forked processes. Each of them finds its own role at first use.
    """

    def __init__(self, ref: RunRef) -> None:
        self._ref = ref
        self._key = ref.key

    @property
    def id(self) -> str:
        return self._ref.spec.id

    @property
    def name(self) -> str:
        return self._ref.spec.name

    @name.setter
    def name(self, name: str) -> None:
        self._relabel("name", name)

    @property
    def tags(self) -> tuple[str, ...]:
        return self._ref.spec.tags

    @tags.setter
    def tags(self, tags: Iterable[str]) -> None:
        self._relabel("tags", tags)

    @property
    def notes(self) -> str | None:
        return self._ref.spec.notes

    @notes.setter
    def notes(self, notes: str | None) -> None:
        self._relabel("notes", notes)

    @property
    def project(self) -> str:
        return self._ref.spec.project

    @property
    def rank(self) -> int:
        return self._member().rank

    @property
    def world_size(self) -> int:
        """1 until the launcher or a process group tells more."""
        return self._member().world_size

    @property
    def config(self) -> Config:
        return Config(self._member)

    @config.setter
    def config(self, fields: Any) -> None:
        self.config.update(fields)

    @property
    def summary(self) -> Summary:
        return Summary(self._member)

    @summary.setter
    def summary(self, fields: Any) -> None:
        self.summary.update(fields)

    @property
    def should_stop(self) -> bool:
        """Whether any process has called `request_stop()`. Reading it costs no round trip."""
        return self._member().stop_requested

    @untraced
    def log(
        self, data: Mapping[str, Any], step: int | None = None, *, weight: float = 1.0, commit: bool = True
    ) -> None:
        """Record numbers, one-element arrays and tensors, strings, media and nested dicts.

        It never waits, and once it returns, host-side values survive the death of the process.
        With no step, each key counts up by itself. `weight` is this rank's share in the mean.
        """
        if self._ref.disabled:
            return
        if (member := members.get(self._key)) is None:
            try:
                member = self._member()
            except (RanklogError, OSError) as error:
                warn_once(self._key, f"this process cannot log: {error}")
                return
        member.encoder.log(data, step, weight, commit is not False)

    def log_file(self, path: str | os.PathLike[str], name: str | None = None) -> None:
        """Save a file, or a directory's files, with the run. The content is copied before the call returns."""
        if not self._ref.disabled:
            files.log_files(self._member().encoder, path, name, None)

    def log_artifact(
        self,
        path: Any,
        name: str | None = None,
        type: str | None = None,
        *,
        aliases: Iterable[str] = (),
        metadata: Mapping[str, Any] | None = None,
    ) -> Any:
        """Save a file, a directory or a `wandb.Artifact` as a new version of an artifact.

        The content is copied before the call returns. A `wandb.Artifact` is given back.
        """
        if "Artifact" in wandb_objects.kinds_of(path):
            wandb_objects.mark_logged(path) if self._ref.disabled else self._log_wandb_artifact(path, aliases)
            return path
        if not self._ref.disabled:
            files.log_files(self._member().encoder, path, name, str(type or "unspecified"), aliases, metadata)
        return None

    def define_metric(
        self,
        pattern: str,
        *,
        reduce: Reducer | None = None,
        per_rank: bool | None = None,
        summary: Aggregate | str | None = None,
        step_metric: str | None = None,
        **unsupported: Any,
    ) -> None:
        """Set how the keys that match a pattern, in which `*` is any text, are reduced and summarised."""
        wandb_compat.ignore("define_metric", unsupported)
        if not isinstance(pattern, str) or not 0 < len(pattern) <= 1024 or not pattern.isprintable():
            raise RanklogError(f"the pattern must be a key, with * for any text, not {pattern!r}")
        several = [each.strip() for each in summary.split(",")] if isinstance(summary, str) and "," in summary else []
        summaries: list[Any] = [*several] or [summary]
        for name, value, kind in (("reduce", reduce, Reducer), *(("summary", each, Aggregate) for each in summaries)):
            if value is not None and value not in get_args(kind):
                raise RanklogError(f"{name}={value!r} is unknown; choose from {', '.join(get_args(kind))}")
        if self._ref.disabled:
            return
        member = self._member()
        per_rank = None if per_rank is None else bool(per_rank)
        given = {
            "reduce": reduce,
            "per_rank": per_rank,
            "summary": None if several else summary,
            "summaries": several or None,
            "step_metric": step_metric and str(step_metric),
        }
        options: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
        member.definitions[str(pattern)] = member.definitions.get(pattern, {}) | options
        if step_metric:
            member.encoder.set_axes(member.definitions)
        member.output.write(Define(*member.output.stamp(), pattern, **options))

    def timer(self, name: str) -> contextlib.AbstractContextManager[None]:
        """Time a section of each step, such as data loading, so that a rank that is slow in it is named.

        It reads the host's clock, and never waits for the GPU.
        """
        if not isinstance(name, str) or not 0 < len(name) <= 64 or not name.isprintable():
            raise RanklogError(f"a timer's name must be 1 to 64 printable characters, not {name!r}")
        with suppress(RanklogError, OSError):  # log() says why this process cannot take part
            if not self._ref.disabled and (writer := self._member().output.writer):
                return writer.vitals.timers.timing(str.__str__(name))
        return contextlib.nullcontext()

    def flush(self, timeout: float = 30.0) -> bool:
        """Return True once the daemon has committed all that this process logged."""
        return self._member().flush(timeout)

    def finish(self, exit_code: int = 0, *, wait: bool = False, **unsupported: Any) -> None:
        """End this process's part, waiting up to five seconds for the daemon.

        With `wait`, also wait up to RANKLOG_EXIT_WAIT seconds for the whole run to reach the vendors.
        """
        wandb_compat.ignore("finish", unsupported)
        if exit_code:
            error = sys.exc_info()[1]
            message = endings.ending_of(error).message or f"finish(exit_code={exit_code})"
            ending = Ending("failed", time.time(), int(exit_code) % 256 or 1, message)
        else:
            ending = Ending("finished", time.time())
        self._member().finish(ending, wait=wait)

    def latest(self) -> dict[str, Any]:
        """Each key's reduced value at its last step."""
        return (
            {} if self._ref.disabled else {key: _plain(value) for key, value in self._member().reads.latest().items()}
        )

    def history(self, key: str, rank: int | None = None, *, attempt: int | None = None) -> list[tuple[int, Any]]:
        """A key's reduced values, or one rank's own, by step. With `attempt`, all that this attempt logged."""
        rows = [] if self._ref.disabled else self._member().reads.history(History(self.id, key, rank, attempt=attempt))
        return [(row.step, _plain(row.value)) for row in rows]

    def request_stop(self) -> None:
        """Make `should_stop` true in every process of the run's current attempt."""
        if not self._ref.disabled:
            self._member().reads.request_stop()

    def __enter__(self) -> Run:
        self._member()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._member().finish(endings.ending_of(error))

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("group", "job_type"):
            warn_once(("assigned", name), f"assigning run.{name} records nothing; pass {name}= to init()")
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        return f"<ranklog.Run {self.project}/{self.name} ({self.id})>"

    def __getstate__(self) -> bytes:
        member = members.get(self._key)
        limits = member.output.limits if member else Limits()
        config = carried_config.plain_entries(member.config if member else self._ref.config, limits)
        config = carried_config.for_pickle(config)
        rank = member.rank if member else launchers.current_rank()
        definitions = (member or self._ref).definitions
        ref = msgspec.structs.replace(self._ref, config=config, definitions=definitions, rank=rank, home="")
        return msgspec.msgpack.encode(ref)

    def __setstate__(self, state: bytes) -> None:
        self._ref = msgspec.msgpack.decode(state, type=RunRef)
        self._ref.home = str(Home.find().path)  # it may be another machine by now
        self._key = self._ref.key
        member = members.get(self._key)
        if member and member.quiet and self._ref.spec.written_for is None:  # it has joined only to be watched
            member.config |= carried_config.restored(self._ref.config)
            member.definitions |= self._ref.definitions
            member.encoder.set_axes(member.definitions)
            member.encoder.on_next_use(member.speak_up)

    def _member(self) -> Member:
        member = members.get(self._key)
        if member is None:
            self._ref.config = carried_config.restored(self._ref.config)
            member = enrol(self._ref)
            member.try_open()
        return member


def _plain(value: RowValue) -> Any:
    return msgspec.to_builtins(value) if isinstance(value, list) else value
