"""How entries, files and the description become the SDK's calls, online and offline.

W&B drops a step below the current one, so its step follows the export log's entry number and the training
step is the column `global_step`. A script that was written for W&B keeps its own steps, since its rows come in order.
"""

import contextlib
import errno
import glob
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import wandb

from ranklog._backends.wandb import fit
from ranklog._contract.protocol import RunSpec
from ranklog._contract.records import Media
from ranklog._contract.step_metrics import Axes

from ...store.journal import DamageError, Entry, Note, StoredFiles
from .. import content, interface
from ..interface import Description, Outcome, Target
from . import details, job, media, names
from .arrivals import Arrivals
from .history import History, as_texts, too_long
from .mark import MARK
from .names import STEP
from .steps import Steps

_UNREADABLE = "W&B's SDK could not read it"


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
        self._steps = Steps(own=target.spec.whole_rows)
        self._arrivals = Arrivals()
        self._page: list[_Row] = []
        self._described: Description | None = None
        self._axes = Axes({})
        self._last_axes: dict[str, Any] = {}
        self._settings = wandb.Settings(
            root_dir=str(target.directory),
            silent=True,
            console="off",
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
            **settings,
        )
        # In a sweep the SDK takes the run's place from here, and ignores the arguments of init().
        place = {"run_id": target.id, "project": target.project, "entity": target.destination.owner}
        self._settings.update_from_dict(place if target.spec.sweep else {})
        wandb.setup(self._settings)

    def _start(self, **arguments: Any) -> None:
        spec = fit(self.target.spec)
        self._run: Any = wandb.init(
            id=self.target.id,
            project=self.target.project,
            entity=self.target.destination.owner,
            tags=spec.tags or None,
            group=spec.group,
            notes=spec.notes,
            job_type=spec.job_type,
            settings=self._settings,
            **arguments,
        )
        if not self._steps.own:
            self._run.define_metric(STEP, hidden=True)
            self._run.define_metric("*", step_metric=STEP)  # a resume forgets it
        self._history = History(self._run)

    def screen(self, entries: Sequence[Entry]) -> None:
        self._page = [self._prepare(entry) for entry in entries]

    def send(self, entries: Sequence[Entry]) -> None:
        for number, step, texts in self._page:
            if texts is None:
                self._arrivals.passed_over(number)
            else:
                self._history.add(texts, step)
                self._arrivals.sent(number, step)
        self._page = []
        self._history.summarise(self._described.keeps_last if self._described else bool)

    def _prepare(self, entry: Entry) -> _Row:
        step, values = self._steps.of(entry), self._with_axes(entry)
        if reason := self._steps.place(entry):
            self.leave_out(entry, reason)
            return _Row(entry.number, step, texts=None)
        row = self._renamed({key: value for key, value in values.items() if type(value) is not list})
        for key, items in entry.data.items():
            if type(items) is list:
                row |= self._media_columns(entry, key, items)
        row |= {} if self._steps.own else {STEP: entry.step}
        texts = as_texts(row | {"_timestamp": entry.time, "_runtime": entry.runtime, "_step": step})
        for key in too_long(texts):
            del texts[key]
            self.leave_out(entry, "W&B takes no row of over 10 MB", keys=[key])
        return _Row(entry.number, step, texts)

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

    def send_notes(self, notes: Sequence[Note]) -> None:
        for note in notes:
            job.send_note(self._run, note)

    def send_alert(self, news: interface.AlertMessage) -> None:
        """The console gets it too, since W&B delivers alerts only to accounts that have switched them on."""
        level = news.level or {"dead": "ERROR", "config_conflict": "INFO"}.get(news.kind, "WARN")
        title = news.title or f"ranklog: {news.kind}"
        self._alert(title, news.text[:4000], level)
        self._run.write_logs(f"{title}: {news.text}")

    def _alert(self, title: str, text: str, level: str) -> None:
        self._run.alert(title, text, level, wait_duration=1)

    def upload(self, item: StoredFiles) -> None:
        record = item.record
        try:
            if record.type is None:
                path = content.link(self.target, record.files[0], Path(self._run.dir) / names.file_name(item))
                self._run.save(glob.escape(str(path)), base_path=self._run.dir, policy="now")
                return
            metadata = record.metadata if self._steps.own else {"rank": item.rank} | record.metadata
            artifact = wandb.Artifact(content.artifact_name(record.name), record.type, record.description, metadata)
            for blob in record.files:
                source = str(self.target.blobs.checked(blob.sha256))
                artifact.add_file(source, content.safe_path(blob.name), skip_cache=True, policy="immutable")
            self._run.log_artifact(artifact, aliases=list(record.aliases))
        except (ValueError, FileNotFoundError, NotADirectoryError, IsADirectoryError, FileExistsError) as error:
            self.leave_out(item, _UNREADABLE, detail=f"{record.name}: {error}")
        else:
            self._await(item, artifact)

    def repair(self, entries: Iterable[Entry], files: Iterable[StoredFiles]) -> None:
        """Media travels apart from its row. Its file names follow from key, step and hash, so this is no repeat."""
        for entry in entries:
            self._bind_media(entry)
        for stored in files:
            if stored.record.type is None:
                with contextlib.suppress(DamageError):  # counted the first time
                    self.upload(stored)

    def _bind_media(self, entry: Entry) -> None:
        for key, items in self._renamed(entry.data).items():
            with contextlib.suppress(Exception):  # counted the first time
                if type(items) is list:
                    media.bind(self._run, media.columns(self.target, key, items), self._steps.of(entry))

    def _await(self, item: StoredFiles, artifact: Any) -> None:
        """Offline, there is nothing to wait for."""

    def describe(self, description: Description) -> None:
        before, spec = self._described, description.spec
        if before is None or before.config != description.config:
            config = {key: value for key, value in description.config.items() if key not in ("_wandb", MARK)}
            self._run.config.update(_as_plain_text(config), allow_val_change=True)
        if description.environment and (before is None or before.environment != description.environment):
            job.publish(self._run, description.environment)
        for pattern, axis in description.axes.items() - (before.axes.items() if before else ()):
            if "*" not in pattern[:-1]:  # W&B takes a star at the end only
                self._run.define_metric(pattern, step_metric=names.key_name(axis, own_steps=self._steps.own))
        self._axes = Axes(description.axes)
        details.send_changes(self._run, before.details if before else {}, description.details, self.leave_out)
        self._relabel(before.spec if before else self.target.spec, spec)
        # W&B's own summary is whatever arrived last, which after a late value is not the last step.
        if summary := self._renamed(description.latest | description.summary):
            self._history.set_summary(summary)
        self._described = description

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
        if failure:
            self._run.write_logs(f"ranklog: {failure.headline}\n{failure.message}")
        self._run.finish(exit_code=failure.exit_code if failure else 0)


def _as_plain_text(value: Any) -> Any:
    """The SDK would fetch an artifact for such a string, or raise."""
    if isinstance(value, dict):
        return {key: _as_plain_text(item) for key, item in value.items() if (key, item) != ("_type", "artifactVersion")}
    return f"<{value}>" if isinstance(value, str) and value.startswith("wandb-artifact://") else value
