"""How entries, files and the description become the SDK's calls, online and offline.

W&B drops a step below the current one, so its step follows the export log's entry number and the training
step is the column `global_step`. A script that was written for W&B keeps its own steps, since its rows come in order.
"""

import errno
import signal
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import wandb
from google.protobuf.message import DecodeError

from ranklog._backends.wandb import fit
from ranklog._base import suppress
from ranklog._contract.protocol import RunSpec
from ranklog._contract.records import NESTED, Console, Media
from ranklog._contract.step_metrics import Axes

from ...store.journal import DamageError, Entry, Observation, StoredFiles
from .. import content, interface
from ..interface import Description, Outcome, Target
from . import details, job, media, names, originals, sdk
from .arrivals import Arrivals
from .history import HistoryWriter, as_texts, too_long
from .mark import MARK
from .names import STEP
from .steps import WandbSteps

_CTRL_C = 255
_UNREADABLE = "W&B's SDK could not read it"
_BAD_CONTENT = (
    ValueError, RecursionError, DecodeError, FileNotFoundError, NotADirectoryError, IsADirectoryError, FileExistsError,
)  # fmt: skip


class _Row(NamedTuple):
    """An entry, ready for the SDK."""

    number: int
    step: int
    texts: dict[str, str] | None
    """None if W&B would drop it."""


class Base(interface.Connection):
    """What is the same online and offline."""

    window = 20_000
    longest_pause = 30.0  # the SDK uploads a page's first row at once and the rest later, so this is its own rate

    def __init__(self, target: Target, **settings: Any) -> None:
        super().__init__(target)
        self._steps = WandbSteps(own=target.spec.whole_rows)
        self._arrivals = Arrivals()
        self._page: list[_Row] = []
        self._described: Description | None = None
        self._axes = Axes({})
        self._last_axes: dict[str, Any] = {}
        self._is_its_own = target.spec.written_for == "wandb"
        self._has_steps = True
        self._first_host: str | None = None
        self._settings = wandb.Settings(
            root_dir=str(target.directory),
            silent=True,
            console="wrap",  # or its service takes no lines. The exporter's own output is not wrapped for long
            symlink=False,
            # All of these would describe the exporter, and not the job.
            disable_git=True,
            disable_code=True,
            save_code=False,
            x_disable_meta=True,
            x_disable_stats=True,
            x_save_requirements=False,
            sweep_id=target.spec.sweep,
            **job.settings(target.environment),
            **sdk.known_settings(**settings),
        )
        # In a sweep the SDK takes the run's place from here, and ignores the arguments of init().
        place = {"run_id": target.id, "project": target.project, "entity": target.destination.owner}
        self._settings.update_from_dict(place if target.spec.sweep else {})
        wandb.setup(self._settings)

    def _start(self, *, keeps_group: bool = False, **arguments: Any) -> None:
        spec = fit(self.target.spec)
        self._run: Any = wandb.init(
            id=self.target.id,
            project=self.target.project,
            entity=self.target.destination.owner,
            tags=spec.tags or None,
            group=None if keeps_group else spec.group,
            notes=spec.notes,
            job_type=spec.job_type,
            settings=self._settings,
            **arguments,
        )
        self._run._console_stop()
        sdk.keep_to_its_server(self._run)
        self._interface = sdk.interface_of(self._run)
        if not self._steps.own:
            self._run.define_metric(STEP, hidden=True)
            self._run.define_metric("*", step_metric=STEP)  # a resume forgets it
        self._history = HistoryWriter(self._run)

    def screen(self, entries: Sequence[Entry]) -> None:
        self._page = [self._prepare(entry) for entry in entries]

    def send(self, entries: Sequence[Entry]) -> None:
        for number, step, texts in self._page:
            if texts is None:
                self._arrivals.passed_over(number)
            else:
                self._history.add(texts, step if self._has_steps else None)
                self._arrivals.sent(number, step)
        self._page = []
        self._history.summarise(self._described.keeps_last if self._described else bool)

    def _prepare(self, entry: Entry) -> _Row:
        step = self._steps.of(entry)
        values = self._with_axes(entry)
        if reason := self._steps.place(entry):
            self.leave_out(entry, reason)
            return _Row(entry.number, step, texts=None)
        row = self._renamed({key: value for key, value in values.items() if type(value) is not list})
        carried: dict[str, str] = {}
        for key, items in entry.data.items():
            if type(items) is list and self._is_its_own and items[0].original:
                carried |= self._original_columns(entry, key, items)
            elif type(items) is list:
                row |= self._media_columns(entry, key, items)
        row |= {} if self._steps.own else {STEP: entry.step}
        row |= {"_step": step} if self._has_steps else {}
        texts = carried | as_texts(row | {names.TIME: self._steps.time_of(entry), "_runtime": entry.runtime})
        for key in too_long(texts):
            del texts[key]
            self.leave_out(entry, "W&B takes no row of over 10 MB", keys=[key])
        return _Row(entry.number, step, texts)

    def _original_columns(self, entry: Entry, key: str, items: list[Media]) -> dict[str, str]:
        try:
            columns = originals.columns(names.key_name(key, own_steps=True), items)
            self._upload_media(columns.values())
            return {name: originals.text_of(item) for name, item in columns.items()}
        except (DamageError, *_BAD_CONTENT) as error:
            reason = interface.DAMAGED if isinstance(error, DamageError) else _UNREADABLE
            self.leave_out(entry, reason, keys=[key], detail=f"{key} at step {entry.step}: {error}")
            return {}

    def _upload_media(self, items: Iterable[Media]) -> None:
        files = {name: blob for item in items for name, blob in originals.files_of(item).items()}
        for name, blob in files.items():
            content.link(self.target, blob, Path(self._run.dir) / name)
        if files:
            sdk.upload_now(self._run, list(files))

    def _media_columns(self, entry: Entry, key: str, items: list[Media]) -> dict[str, Any]:
        place = f"{key} at step {entry.step}"
        try:
            columns = media.columns(self.target, names.key_name(key, own_steps=self._steps.own), items)
            cut = media.what_is_cut(columns)
            columns = self._history.media(columns, self._steps.of(entry))
        except Exception as error:  # content that the SDK cannot read must not block the rows behind it
            if getattr(error, "errno", None) in (errno.ENOSPC, errno.EPIPE, errno.ECONNRESET):
                raise
            reason = interface.DAMAGED if isinstance(error, DamageError) else _UNREADABLE
            self.leave_out(entry, reason, keys=[key], detail=f"{place}: {error}")
            return {}
        if cut:
            self.leave_out(entry, cut, keys=[key], detail=place)
        return columns

    def _renamed(self, values: dict[str, Any]) -> dict[str, Any]:
        return names.renamed(values, own_steps=self._steps.own)

    def _with_axes(self, entry: Entry) -> dict[str, Any]:
        """W&B plots a value against the step metric in its own row. Where the journal has none, the last serves."""
        if not self._axes.patterns:
            return (entry.axes or {}) | entry.data
        self._last_axes |= {axis: entry.data[axis] for axis in self._axes.patterns.values() if axis in entry.data}
        known = {axis: self._last_axes[axis] for axis in self._axes.lacking(entry.data) if axis in self._last_axes}
        return known | (entry.axes or {}) | entry.data

    def send_observations(self, observations: Sequence[Observation]) -> None:
        for observation in observations:
            if isinstance(observation.record, Console):
                is_plain = self._is_its_own and observation.rank == 0
            else:
                is_plain = observation.host == self._host_of_the_panels(observation)
            job.send_observation(self._run, observation, is_plain=is_plain)

    def _host_of_the_panels(self, observation: Observation) -> str:
        """One node's figures have W&B's own names, and the others' a label."""
        self._first_host = self._first_host or self.target.environment.get("host") or observation.host
        return self._first_host

    def send_alert(self, news: interface.AlertMessage) -> None:
        """The console gets it too, since W&B delivers alerts only to accounts that have switched them on."""
        level = news.level or {"dead": "ERROR", "config_conflict": "INFO"}.get(news.kind, "WARN")
        title = news.title or f"ranklog: {news.kind}"
        self._alert(title, news.text[:4096], level, news.wait or 1)
        if not (self._is_its_own and news.title):
            sdk.write_line(self._run, f"{title}: {news.text}")

    def _alert(self, title: str, text: str, level: str, wait: float) -> None:
        self._run.alert(title, text, level, wait_duration=wait)

    def upload(self, item: StoredFiles) -> str | None:
        record = item.record
        try:
            if record.type is None:
                name = names.file_name(item, own_steps=self._steps.own)
                content.link(self.target, record.files[0], Path(self._run.dir) / name)
                sdk.upload_now(self._run, [name])
                return None
            if record.original and self._is_its_own:
                return self._log_original(item)
            metadata = record.metadata if self._steps.own else {"rank": item.rank} | record.metadata
            artifact = wandb.Artifact(content.artifact_name(record.name), record.type, record.description, metadata)
            for blob in record.files:
                source = str(self.target.blobs.checked(blob.sha256))
                artifact.add_file(source, content.safe_path(blob.name), skip_cache=True, policy="immutable")
            self._run.log_artifact(artifact, aliases=list(record.aliases))
        except _BAD_CONTENT as error:
            self.leave_out(item, _UNREADABLE, detail=f"{record.name}: {error}")
        else:
            self._await(item, artifact._save_handle)
        return None

    def _log_original(self, item: StoredFiles) -> str | None:
        raise NotImplementedError

    def repair(self, entries: Iterable[Entry], files: Iterable[StoredFiles]) -> None:
        """Media travels apart from its row. Its file names follow from key, step and hash, so this is no repeat."""
        for entry in entries:
            self._bind_media(entry)
        for stored in files:
            if stored.record.type is None:
                with suppress(DamageError):  # counted the first time
                    self.upload(stored)

    def _bind_media(self, entry: Entry) -> None:
        for key, items in self._renamed(entry.data).items():
            with suppress(Exception):  # counted the first time
                if type(items) is list and self._is_its_own and items[0].original:
                    self._upload_media(originals.columns(key, items).values())
                elif type(items) is list:
                    media.bind(self._run, media.columns(self.target, key, items), self._steps.of(entry))

    def _await(self, item: StoredFiles, handle: Any) -> str | None:
        """Return the artifact's id. Offline, there is nothing to wait for."""

    def describe(self, description: Description) -> None:
        before = self._described
        spec = description.spec
        self._relabel(before.spec if before else self.target.spec, spec)
        # The SDK sends its own copy of the config with a new label, and that copy lacks what was carried.
        is_stale = before is None or before.config != description.config or before.spec != spec
        if is_stale:
            self._configure({key: value for key, value in description.config.items() if key not in ("_wandb", MARK)})
        self._send_carried(description.carried, before.carried if before else {}, with_config=is_stale)
        nested = description.details.get(NESTED, {}).items()
        self._history.paths = {key: list(map(str, path)) for key, path in nested if isinstance(path, list) and path}
        if description.environment and (before is None or before.environment != description.environment):
            job.publish(self._run, description.environment)
        for pattern, axis in description.axes.items() - (before.axes.items() if before else ()):
            if "*" not in pattern[:-1]:  # W&B takes a star at the end only
                self._run.define_metric(pattern, step_metric=names.key_name(axis, own_steps=self._steps.own))
        self._axes = Axes(description.axes)
        details.send_changes(self._run, before.details if before else {}, description.details, self.leave_out)
        # W&B's own summary is whatever arrived last, which after a late value is not the last step.
        if summary := self._renamed(self._history.unambiguous(description.latest) | description.summary):
            removed = [key for key, value in summary.items() if value is None and self._is_its_own]
            self._history.set_summary({key: summary[key] for key in summary.keys() - removed}, removed)
        self._described = description

    def _configure(self, config: dict[str, Any]) -> None:
        """Not through `Run.config`, which would fetch an artifact for a value that names one."""
        self._run.config._items.update(config)
        self._interface.publish_config(data=config)

    def _send_carried(self, now: dict[str, bytes], before: dict[str, bytes], *, with_config: bool) -> None:
        for name, data in now.items():
            if data != before.get(name) or (with_config and name.startswith("config/")):
                try:
                    self._interface._publish(originals.record(data))
                except (ValueError, DecodeError) as error:
                    self.leave_out(f"the record {name}", _UNREADABLE, detail=f"the record {name}: {error}")

    def _relabel(self, before: RunSpec, spec: RunSpec) -> None:
        """Only what has changed, since the run may have other labels from before this journal."""
        if spec.named and (before.name != spec.name or not before.named):
            self._run.name = spec.name
        if before.tags != spec.tags:
            self._run.tags = fit(spec).tags
        if before.notes != spec.notes:
            self._run.notes = spec.notes

    def _finish(self, outcome: Outcome | None) -> None:
        failure = outcome and outcome.failure
        if failure and self._settings.x_update_finish_state:  # or else its end is not the run's
            sdk.write_line(self._run, f"ranklog: {failure.headline}\n{failure.message}")
        self._run.finish(exit_code=exit_code_of(outcome))


def exit_code_of(outcome: Outcome | None) -> int:
    """W&B shows a run as killed, and not as failed, by the code that its SDK gives for Ctrl-C."""
    if outcome is None or outcome.failure is None:
        return 0
    failure = outcome.failure
    is_interrupted = failure.exit_code == 128 + signal.SIGINT or failure.message.endswith("KeyboardInterrupt")
    return _CTRL_C if is_interrupted else failure.exit_code
