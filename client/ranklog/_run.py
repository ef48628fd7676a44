"""The handle that training code holds."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Mapping
from types import TracebackType
from typing import Any, get_args

import msgspec

from . import _exit, _handover, _launch, _settings, _values
from ._errors import RanklogError, UnreachableError, warn_once
from ._home import Home
from ._mappings import Config, Summary
from ._member import COMMIT_WAIT, Member, Ticket, member_of, members
from ._protocol import Ending, Latest, RequestStop
from ._records import Aggregate, Define, Reducer, Value


class Run:
    """One run, as this process sees it. Get one from `init()` or `attach()`.

    It is a small value with no secret in it, so it can be pickled, copied, and passed to spawned or
    forked processes. Each of them finds its own role at first use.
    """

    __module__ = "ranklog"  # checkpoints keep this name

    def __init__(self, ticket: Ticket) -> None:
        self._ticket = ticket
        self._key = ticket.key

    @property
    def id(self) -> str:
        return self._ticket.spec.id

    @property
    def name(self) -> str:
        return self._ticket.spec.name

    @property
    def project(self) -> str:
        return self._ticket.spec.project

    @property
    def rank(self) -> int:
        return self._member().seat.rank

    @property
    def world_size(self) -> int:
        """1 until the launcher or a process group tells more."""
        return self._member().world_size

    @property
    def config(self) -> Config:
        return Config(self._member)

    @property
    def summary(self) -> Summary:
        return Summary(self._member)

    @property
    def should_stop(self) -> bool:
        """Whether any process has called `request_stop()`. Reading it costs no round trip."""
        return self._member().stop_requested

    def log(self, data: Mapping[str, Any], step: int | None = None, *, weight: float = 1.0) -> None:
        """Record numbers, one-element arrays and tensors, strings and nested dicts.

        It never waits, and once it returns, host-side values survive the death of the process.
        With no step, each key counts up by itself. `weight` is this rank's share in the mean.
        """
        if self._ticket.disabled:
            return
        member = members.get(self._key)
        if member is None:
            try:
                member = self._member()
            except RanklogError as error:
                warn_once(self._key, f"this process cannot log: {error}")
                return
        member.encoder.log(data, step, weight)

    def define_metric(
        self,
        pattern: str,
        *,
        reduce: Reducer | None = None,
        per_rank: bool | None = None,
        summary: Aggregate | None = None,
    ) -> None:
        """Set how the keys that match a pattern, in which `*` is any text, are reduced and summarised."""
        if not isinstance(pattern, str) or not 0 < len(pattern) <= 1024 or not pattern.isprintable():
            raise RanklogError(f"the pattern must be a key, with * for any text, not {pattern!r}")
        for name, value, kind in (("reduce", reduce, Reducer), ("summary", summary, Aggregate)):
            if value is not None and value not in get_args(kind):
                raise RanklogError(f"{name}={value!r} is unknown; choose from {', '.join(get_args(kind))}")
        if not self._ticket.disabled:
            encoder = self._member().encoder
            encoder.write(
                Define(*encoder.stamp(), pattern, reduce, None if per_rank is None else bool(per_rank), summary)
            )

    def flush(self, timeout: float = 30.0) -> bool:
        """Return True once the daemon has committed all that this process logged."""
        return self._member().flush(timeout)

    def finish(self, exit_code: int = 0, *, wait: bool = False) -> None:
        """End this process's part, waiting up to five seconds for the daemon.

        With `wait`, also wait up to RANKLOG_EXIT_WAIT seconds for the whole run to reach the vendors.
        """
        if exit_code:
            error = sys.exc_info()[1]
            message = _exit.ending_of(error).message or f"finish(exit_code={exit_code})"
            ending = Ending("failed", time.time(), int(exit_code) % 256 or 1, message)
        else:
            ending = Ending("finished", time.time())
        member = self._member()
        member.finish(ending)
        if wait and not self._ticket.disabled:
            _handover.wait_for_delivery(member.link, self.id, _settings.exit_wait())

    def latest(self) -> dict[str, Value]:
        """Each key's reduced value at its last step."""
        member = self._caught_up()
        return member.link.ask(Latest(self.id), dict[str, Value]) if member else {}

    def history(self, key: str, rank: int | None = None) -> list[tuple[int, Value]]:
        """A key's reduced values, or one rank's own, by step."""
        member = self._caught_up()
        return [(row.step, row.value) for row in member.link.history(self.id, key, rank)] if member else []

    def request_stop(self) -> None:
        """Make `should_stop` true in every process of the run's current attempt."""
        if member := self._caught_up():
            member.link.ask(RequestStop(self.id), bool)
            member.flush(COMMIT_WAIT)

    def __enter__(self) -> Run:
        self._member()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._member().finish(_exit.ending_of(error))

    def __repr__(self) -> str:
        return f"<ranklog.Run {self.project}/{self.name} ({self.id})>"

    def __getstate__(self) -> bytes:
        member = members.get(self._key)
        config = {}
        for key, value in (member.config if member else self._ticket.config).items():
            with contextlib.suppress(Exception):  # counted when it was set
                config[key] = _values.to_setting(value, _settings.Limits())
        rank = member.seat.rank if member else _launch.current_rank()
        return msgspec.msgpack.encode(msgspec.structs.replace(self._ticket, config=config, rank=rank, home=""))

    def __setstate__(self, state: bytes) -> None:
        self._ticket = msgspec.msgpack.decode(state, type=Ticket)
        self._ticket.home = str(Home.find().path)  # it may be another machine by now
        self._key = self._ticket.key

    def _member(self) -> Member:
        member = members.get(self._key)
        if member is None:
            member = member_of(self._ticket)
            member.try_open()
        return member

    def _caught_up(self) -> Member | None:
        """Get the daemon up to date for a read. A disabled run has nothing to read."""
        if self._ticket.disabled:
            return None
        member = self._member()
        if not member.flush(30.0):
            raise UnreachableError(f"cannot read the run {self.id}: the daemon has not taken this process's values")
        member.link.collect_orphans(self.id)
        return member
