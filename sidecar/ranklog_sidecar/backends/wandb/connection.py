"""The W&B run, online and offline.

W&B drops a step below the current one, so its step follows the export log's entry number and the training
step is the column `global_step`. That also makes delivery exact: the server's last row says which
entry comes next. A script that was written for W&B keeps its own steps, since its rows come in order.
"""

import contextlib
import errno
import glob
import itertools
import json
import re
import shutil
import time
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any, NamedTuple

import wandb

from ranklog._backends.wandb import fit
from ranklog._base import until
from ranklog._contract.records import Media
from ranklog._contract.step_metrics import Axes

from ...store.journal import DamageError, Entry, Note, StoredFiles
from .. import content, interface
from ..interface import BackendError, BusyError, Description, Outcome, RejectedError, StuckError, Target, how_to_move
from . import details, job, media, names, resuming, server
from .arrivals import Arrivals
from .history import History, as_texts, too_long
from .mark import MARK, Mark
from .names import STEP
from .reading import WandbRun
from .sdk_log import SdkLog, tells_of_deletion
from .server import RemoteRun, Server
from .steps import FROM_THE_START, Steps

_UNREADABLE = "W&B's SDK could not read it"
_UPLOAD_EVERY = 2  # while rows keep coming. Whole seconds only: the SDK reads 0.2 as its default of 15
_ASK_AFTER = 120.0


class _Row(NamedTuple):
    """An entry, ready for the SDK."""

    number: int
    step: int
    texts: dict[str, str] | None
    """None if W&B would drop it."""


class _Base(interface.Connection):
    """What is the same online and offline: how entries, files and the description become the SDK's calls."""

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
            name=spec.name,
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
                self._run.define_metric(pattern, step_metric=next(iter(self._renamed({axis: None}))))
        self._axes = Axes(description.axes)
        details.send_changes(self._run, before.details if before else {}, description.details, self.leave_out)
        if spec != (before.spec if before else self.target.spec):
            self._run.name, self._run.tags = spec.name, fit(spec).tags
            self._run.notes = spec.notes
        # W&B's own summary is whatever arrived last, which after a late value is not the last step.
        if summary := self._renamed(description.latest | description.summary):
            self._history.set_summary(summary)
        self._described = description

    def _finish(self, outcome: Outcome | None) -> None:
        failure = outcome and outcome.failure
        if failure:
            self._run.write_logs(f"ranklog: {failure.headline}\n{failure.message}")
        self._run.finish(exit_code=failure.exit_code if failure else 0)


class Offline(_Base):
    """Offline directories cannot be resumed, and two of one run would overlap: each build starts over."""

    def __init__(self, target: Target) -> None:
        super().__init__(target, mode="offline")

    def open(self, known: int) -> int:
        self._start()
        return 0

    def check(self) -> None:
        while self._arrivals.one_arrived():
            self.confirmed = self._arrivals.confirmed

    def close(self, outcome: Outcome | None) -> None:
        built = Path(self._run.dir).parent
        self._finish(outcome)
        wandb.teardown()
        shelf = self.target.directory.parent
        earlier_build = re.compile(rf"offline-run-\d{{8}}_\d{{6}}-{re.escape(self.target.id)}")
        for old in shelf.iterdir():
            if earlier_build.fullmatch(old.name):
                shutil.rmtree(old)
        self.url = str(built.rename(shelf / built.name))


class Online(_Base):
    """Resumes the run on a W&B server, from the step at which the server stands."""

    read_back = WandbRun

    def __init__(self, target: Target) -> None:
        url = {"base_url": target.destination.url.rstrip("/")} if target.destination.url else {}
        super().__init__(
            target,
            mode="online",
            api_key=target.key,
            init_timeout=target.timeout / 2,
            stop_fn=(target.directory.parent / interface.STOP_MARK).touch,  # the default raises KeyboardInterrupt here
            x_file_stream_transmit_interval=_UPLOAD_EVERY,
            x_file_stream_timeout_seconds=target.timeout / 2,
            x_update_finish_state=target.ends,
            **url,
        )
        self._server = Server(self._settings.base_url, target)
        self._aside = ThreadPoolExecutor(1)
        self._finishing: Future[None] | None = None
        self._counted = 0
        self._opened_at: int | None = None
        """The server's next step then. None once the first entry is placed."""
        self._heard = time.monotonic()

    @staticmethod
    def check_key(url: str | None, key: str) -> bool:
        server.check_key(url or wandb.Settings().base_url, key)
        return True

    def open(self, known: int) -> int:
        remote = self._server.remote_run()
        self._mark = Mark(remote.mark, remote.next_step)
        stretches = self._mark.stretches(self.target)
        if stretches is None:  # whatever was confirmed here went to a run that is gone
            stretches, known = list(FROM_THE_START), 0
        if remote.is_exact:
            stretches = [each for each in stretches if each.floor <= remote.next_step] or list(FROM_THE_START)
        self._steps = Steps(stretches, own=self._steps.own)
        mark = self._mark.text_with(self.target.journal, stretches)
        self._resume(mark)
        # Only after a log() is run.step the first that the server lacks. The SDK drops this one; step 0 would be a row.
        self._run.log({}, step=-1, commit=False)
        if remote.is_exact and self._run.step != remote.next_step:
            raise BackendError(
                f"W&B's last step moved from {remote.next_step} to {self._run.step}; "
                "is something else logging to this id?"
            )
        # The SDK may have found a step in the summary, and would drop the rows before it.
        self._opened_at = max(remote.next_step, self._run.step)
        self._log = SdkLog(Path(self._run.settings.log_internal), self.leave_out)
        self._server.entity, self._server.project, self.url = self._run.entity, self._run.project, self._run.url
        if mark != remote.mark:
            self._await_mark(mark)
        self.confirmed = self._arrivals.confirmed = self._catch_up(known, remote._replace(next_step=self._opened_at))
        return self.confirmed

    def _catch_up(self, known: int, remote: RemoteRun) -> int:
        """Return the last entry that the server holds, and report what those up to it lack."""

        def row_times(steps: Sequence[int]) -> Mapping[int, float | None]:
            try:
                times = self._server.row_times(steps)
            except BusyError:
                raise
            except BackendError:  # not every server gives rows back. A row in doubt is then sent again.
                times = {}
            has_only_its_count = not (times or remote.is_exact or known) and remote.mark is not None
            return dict.fromkeys(steps) if has_only_its_count else times

        held, replay_after = resuming.find(self._steps, self.target.entries, known, remote, row_times)
        with contextlib.closing(self.target.entries(replay_after)) as entries:
            for entry in itertools.takewhile(lambda each: each.number <= held, entries):
                if (reason := self._steps.place(entry)) and entry.number > known:
                    self.leave_out(entry, reason)
        return held

    def screen(self, entries: Sequence[Entry]) -> None:
        if self._opened_at is not None:
            self._make_way(entries[0], self._opened_at)
            self._opened_at = None
        super().screen(entries)

    def _make_way(self, first: Entry, next_step: int) -> None:
        """Not in `open`: to a snapshot with nothing more to send, a newer one's rows would look like another job's."""
        step = self._steps.of(first)
        if not self.target.ends and step < next_step:
            times = self._server.row_times([step])
            if step in times and resuming.is_same_time(times[step], first.time):
                raise BackendError("another machine has sent more of this run, so it is opened again")
        if self._steps.make_way(held=self.confirmed, next_step=next_step):
            mark = self._mark.text_with(self.target.journal, self._steps.stretches)
            self._run.config.update({MARK: mark}, allow_val_change=True)
            self._await_mark(mark)

    def _await_mark(self, mark: str) -> None:
        """No row may go before the mark is stored with the run, or a crash would lose at which steps they are."""

        def is_stored() -> bool:
            with contextlib.suppress(BusyError):
                return self._server.remote_run().mark == mark
            return False

        if not until(is_stored, self.target.timeout / 4, pause=2):
            raise BackendError("W&B has not stored the run's config")

    def _resume(self, mark: str) -> None:
        target = self.target
        starting = self._aside.submit(self._start, resume="allow", config={MARK: mark})
        while not (wait([starting], 0.1).done or tells_of_deletion(target.directory)):
            pass
        if tells_of_deletion(target.directory):
            advice = how_to_move(target.user, target.spec.id, "wandb", "--id NEW")
            raise StuckError(f"the run {target.id!r} was deleted on W&B, which takes no id twice. {advice}")
        try:
            starting.result()
        except wandb.Error as error:
            cause = str(error).partition("\n")[0][:300]
            message = f"W&B did not open the run: {cause}"
            if "409" in cause or not cause.startswith("Timed out"):
                message += f". {how_to_move(target.user, target.spec.id, 'wandb')}"
            raise BackendError(message) from None

    def check(self) -> None:
        try:
            trouble = self._log.read()
        except RejectedError as error:
            if not self._server.takes_uploads():  # a refusal of everything is no fault of these entries
                raise BackendError(str(error)) from None
            raise
        finally:
            self._count_arrivals()
        if trouble:
            raise trouble

    def _count_arrivals(self) -> None:
        """The log costs no query. The server is asked only if the log stays silent, as another SDK's might."""
        self.held_up = self._log.file_trouble
        while self._counted < self._log.rows and self._arrivals.one_arrived():
            self._counted, self._heard = self._counted + 1, time.monotonic()
        if not self._arrivals.awaits_rows:
            self._heard = time.monotonic()
        elif time.monotonic() - self._heard > _ASK_AFTER:
            self._heard = time.monotonic()
            with contextlib.suppress(BackendError):  # the upload itself reports any trouble
                self._arrivals.arrived_before(self._server.remote_run().next_step)
        self.confirmed = self._arrivals.confirmed

    def close(self, outcome: Outcome | None) -> None:
        """finish() retries for days, so it runs aside while its trouble is reported."""
        self._finishing = self._finishing or self._aside.submit(self._finish, outcome)
        while not wait([self._finishing], 0.2).done:
            self.check()
        with contextlib.suppress(BusyError):
            self.check()  # finish() succeeds even when the upload has stopped for good
        self._finishing.result()
        if self.held_up:  # the next exporter sends the files again
            raise BackendError(self.held_up)
        if outcome:
            self._correct_runtime(outcome)

    def _correct_runtime(self, outcome: Outcome) -> None:
        """The SDK ends a run with its own running time in the summary, and takes no other."""
        with contextlib.suppress(FileNotFoundError):
            summary = json.loads((Path(self._run.dir) / "wandb-summary.json").read_bytes())
            summary |= {"_runtime": outcome.runtime, "_wandb": summary.get("_wandb", {}) | {"runtime": outcome.runtime}}
            self._server.end_with(summary, outcome.failure.exit_code if outcome.failure else 0)

    def _alert(self, title: str, text: str, level: str) -> None:
        """Not through the SDK, which holds up every row while it retries an alert."""
        try:
            self._server.alert(title, text, level)
        except BusyError:
            raise
        except BackendError:  # not every server has alerts, and the console gets the text
            pass

    def _await(self, item: StoredFiles, artifact: Any) -> None:
        if message := artifact._save_handle.wait_or(timeout=None).response.log_artifact_response.error_message:
            why = f"W&B did not take an artifact: {message[:300]}"
            if not re.search(r"\b(400|409|413|422)\b", message):
                raise BackendError(why)
            self.leave_out(item, "W&B refused the artifact", detail=f"{item.record.name}: {message}")


def _as_plain_text(value: Any) -> Any:
    """The SDK would fetch an artifact for such a string, or raise."""
    if isinstance(value, dict):
        return {key: _as_plain_text(item) for key, item in value.items() if (key, item) != ("_type", "artifactVersion")}
    return f"<{value}>" if isinstance(value, str) and value.startswith("wandb-artifact://") else value
