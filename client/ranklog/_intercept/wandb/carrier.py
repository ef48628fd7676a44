"""One W&B run's way into ranklog: it takes the records that the SDK would have sent to its service."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec import Struct, structs

from ..._base import RanklogError
from ..._capture import tensorboard
from ..._contract import records
from ..._contract.records import NESTED, Console, UserAlert
from ..._contract.step_metrics import Axes
from ..._log.following import SavedFiles
from ..._run.access import key_of, member_of
from ..._run.handle import Run
from ..._run.member import Member
from ..._run.registry import members
from .. import runs
from . import summary, values
from .artifacts import Artifacts
from .events import EventFiles
from .rows import RowCounter
from .settings import SettingsSoFar, carry, proto
from .summary import ShownSummary
from .values import FILLED_IN, KeyPath

_are_floats = frozenset([float]).issuperset
_POLICIES = {proto.FilesItem.NOW: "now", proto.FilesItem.END: "end", proto.FilesItem.LIVE: "live"}

_forks = 0


def _count_fork() -> None:
    global _forks
    _forks += 1


os.register_at_fork(after_in_parent=_count_fork, after_in_child=_count_fork)


class Start(Struct, kw_only=True, omit_defaults=True):
    """How a process takes the run up. It is pickled with the run: never rename or remove a field."""

    step: int = 0
    resumed: bool = False
    axes: dict[str, str] = {}
    settings: dict[str, Any] = {}
    """Those of the SDK that say where the run is."""


class Carrier:
    """It takes no lock on the path of `log()`."""

    def __init__(self, run: Run, start: Start) -> None:
        self.run = run
        self.start = start
        self.is_finished = False
        self.is_shared = False
        """Another process may have it too."""
        self.has_own_time = False
        """The call that the SDK is converting gives a `_timestamp`."""
        self.folder = Path()
        """The SDK's `run.dir` in this process."""
        self.ignores_steps = start.settings.get("mode") == "shared"
        self.api: Any = None
        """The SDK's client for the run's own questions."""
        self.settings = SettingsSoFar()
        self._paths: dict[str, KeyPath] = {}
        self._flat_keys: set[str] = set()
        """Those that are not nested, and that have passed the encoder's checks."""
        self.summary = ShownSummary(self._paths)
        self.rows = RowCounter(start.step, self.summary.values)
        self.rows.axes = Axes(dict(start.axes))
        self._key = key_of(run)
        self._forks = _forks
        self._used: Member | None = None
        self._unclaimed: set[str] = set()
        """Media that the SDK has written, and that no row has referred to yet."""

    @property
    def member(self) -> Member:
        member = members.get(self._key)
        return member if member is self._used and member is not None else self._use()

    def start_elsewhere(self) -> Start:
        self.is_shared = True
        return structs.replace(self.start, step=self.rows.step, axes=dict(self.rows.axes.patterns))

    def log_plain(self, data: Any, step: int | None, commit: bool | None) -> bool:
        """The quick path. Return False if the call holds anything that the SDK must convert."""
        if (member := members.get(self._key)) is not self._used or member is None:
            member = self._use()
        if not (_are_floats(map(type, data.values())) and self._flat_keys.issuperset(data)):
            return self._log_leaves(member, data, step, commit)
        if data and step is None and commit is None and not self.rows.axes.patterns:
            self.rows.log_next(member, data)
            self.summary.values.update(data)
        else:
            self._log_row(member, data, step, commit)
        return True

    def _log_leaves(self, member: Member, data: Any, step: int | None, commit: bool | None) -> bool:
        """For new or nested keys, and for values that are plain but no floats."""
        if (leaves := values.plain_leaves(data, member.output.limits)) is None:
            return False
        self._log_row(member, {self._key_of(path): value for path, value in leaves.items()}, step, commit)
        self._flat_keys |= {path[0] for path in leaves if len(path) == 1} & member.encoder.row_keys
        return True

    def _log_row(self, member: Member, row: dict[str, Any], step: int | None, commit: bool | None) -> None:
        if self.rows.log(member, row, None if self.ignores_steps else step, commit):
            self.summary.values.update(row)

    def take(self, record: Any) -> None:
        """The kinds that are not named here only steer the SDK's service, or describe what ranklog captures itself."""
        member = self.member
        kind = record.WhichOneof("record_type")
        match kind:
            case "request" if record.request.HasField("partial_history"):
                self._log(record.request.partial_history)
            case "history":
                whole = proto.PartialHistoryRequest(item=record.history.item, action={"flush": True})
                if record.history.HasField("step"):
                    whole.step.num = record.history.step.num
                self._log(whole)
            case "summary":
                self._summarise(record.summary)
            case "files":
                for item in record.files.files:
                    self._save(item.path, _POLICIES[item.policy])
            case "artifact":
                request = proto.LogArtifactRequest(artifact=record.artifact, history_step=self.rows.step)
                self.artifacts.log(request, self.rows.filled)
            case "tbrecord":
                self._events.add(record.tbrecord)
            case _:
                self._describe(member, kind, record)

    def _describe(self, member: Member, kind: str, record: Any) -> None:
        """The records that hold neither a value nor a file."""
        match kind:
            case "config":
                self.settings.configure(self.run, member, record.config)
            case "run":
                self.settings.relabel(self.run, record.run)
            case "metric":
                self.rows.axes = self.settings.define(member, record, self.rows.axes)
            case "alert":
                alert = record.alert
                member.output.write(
                    UserAlert(*member.output.stamp(), alert.title, alert.text, alert.level, alert.wait_duration / 1000)
                )
            case "output" | "output_logger":
                said = getattr(record, kind)
                is_error = kind == "output" and said.output_type == proto.OutputRecord.STDERR
                for line in said.line.splitlines():
                    member.output.write(Console(*member.output.stamp(), line, is_error))
            case "telemetry":
                carry(member, kind, record)
            case "preempting":
                carry(member, f"{kind}/{os.getpid()}", record)

    def read_summary(self) -> dict[str, Any]:
        """The daemon is asked only for what this process cannot know."""
        stored: Mapping[str, Any] = {}
        has_others = self.is_shared or _forks != self._forks or (self._used and self._used.world_size > 1)
        if not self.is_finished and (has_others or self.settings.has_aggregates):
            try:
                stored = summary.of_journal(self.member.reads.detail())
            except (RanklogError, OSError):
                stored = {}
        last_step = {"_step": self.rows.step - 1} if self.rows.step else {}
        return self.summary.as_tree(stored) | last_step

    def hear_tensorboard(self) -> None:
        if self._hear not in tensorboard.listeners:
            tensorboard.listen(self._hear)

    def finish(self, exit_code: int) -> None:
        if self.is_finished:
            return
        self.member.speak_up()
        self.is_finished = True
        if self._hear in tensorboard.listeners:
            tensorboard.listeners.remove(self._hear)
        self.run.finish(exit_code)
        runs.close(self.run)
        self.artifacts.wait_for_all()

    def _use(self) -> Member:
        """At first use in each process, since a fork leaves the parent's threads and files behind."""
        member = member_of(self.run)
        member.speak_up()
        self.artifacts = Artifacts(member)
        self.saved = SavedFiles(member.encoder)
        self._events = EventFiles(self.saved)
        self._unclaimed = set()
        self._tensorboard_step: int | None = None
        self.api = None
        member.before_closing.append(self._send_the_rest)
        self._used = member
        return member

    def _log(self, request: Any) -> None:
        member = self.member
        row = {}
        parsed = {}
        for item in request.item:
            path = tuple(item.nested_key) or (item.key,)
            for inner, value in values.leaves(path, _value_of(item)):
                parsed[self._key_of(inner)] = value
        for key, value in parsed.items():
            if key not in FILLED_IN or (key == "_timestamp" and self.has_own_time):
                row[key] = values.loggable(value, self.folder, self.artifacts.tables, member.output.limits)
                self._unclaimed.difference_update(values.files_in(value, self.folder) if self._unclaimed else ())
        self.artifacts.tables.clear()
        step = request.step.num if request.HasField("step") and not self.ignores_steps else None
        if self.rows.log(member, row, step, request.action.flush if request.HasField("action") else None):
            self.summary.values.update((key, parsed[key]) for key in row)

    def _summarise(self, record: Any) -> None:
        changes: dict[str, Any] = {}
        for item in (*record.remove, *record.update):
            key = self._key_of(tuple(item.nested_key) or (item.key,))
            changes |= dict.fromkeys(self.summary.forget_below(key))
            changes[key] = json.loads(item.value_json) if item.value_json else None
        for key, value in changes.items():
            if value is None:
                self.summary.values.pop(key, None)
                self.summary.removed.add(key)
            else:
                self.summary.values[key] = value
        self._send_unclaimed()
        self.member.encoder.write_settings(records.Summary, changes)

    def _key_of(self, path: KeyPath) -> str:
        """W&B shows a nested key with dots."""
        key = ".".join(path)
        if self._paths.get(key, (key,)) != path:
            self._paths[key] = path
            self.member.encoder.write_details(NESTED, key, path)
        return key

    def _save(self, name: str, policy: str) -> None:
        if name.startswith("media/") and policy == "now":
            self._unclaimed.add(name)
        else:
            self.saved.add(name, self.folder / name, policy)

    def _send_unclaimed(self) -> None:
        while self._unclaimed:
            name = self._unclaimed.pop()
            self.saved.add(name, self.folder / name, "now")

    def _send_the_rest(self) -> None:
        self._send_unclaimed()
        self._events.look()
        self.saved.close()

    def _hear(self, written: tensorboard.Written) -> None:
        """As in W&B, the values that follow each other at one TensorBoard step share a row."""
        member = self.member
        step = written.step or 0
        if written.hparams:
            self.run.config.update(written.hparams)
        if written.values:
            if self._tensorboard_step not in (None, step):
                self.rows.log(member, {}, None, commit=True)
            if self._tensorboard_step is None:
                self._events.look()
            self._tensorboard_step = step
            self.rows.log(member, written.values | {"global_step": step}, None, commit=False)
            self.summary.values.update((key, value) for key, value in written.values.items() if type(value) is float)


def _value_of(item: Any) -> Any:
    """A setting makes a newer SDK give the value its type, and no JSON."""
    if item.value_json:
        return json.loads(item.value_json)
    kind = item.WhichOneof("value")
    if kind == "none":
        return None
    return json.loads(item.json) if kind == "json" else getattr(item, kind)
