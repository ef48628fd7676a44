"""The W&B run, online and offline. Online, the server's last row says which entry comes next."""

import contextlib
import itertools
import json
import os
import re
import shutil
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

import wandb

from ranklog._backends.wandb import Wandb
from ranklog._backends.wandb_questions import BRANCH, SHARED
from ranklog._base import suppress, until
from ranklog._contract.protocol import RunSpec

from ...store.journal import Entry, StoredFiles
from .. import interface
from ..interface import BackendError, BusyError, Description, Outcome, RejectedError, StuckError, Target, how_to_move
from ..owner import is_owners
from . import names, originals, resuming, server
from .base import Base, exit_code_of
from .folder import JobFolder
from .mark import MARK, Mark
from .reading import WandbRun
from .sdk_log import SdkLog, tells_of_deletion
from .server import RemoteRun, Server
from .steps import FROM_THE_START, WandbSteps

_UPLOAD_EVERY = 2  # while rows keep coming. Whole seconds only: the SDK reads 0.2 as its default of 15
_ASK_AFTER = 120.0
_COPY_EVERY = 2.0


class Offline(Base):
    """Offline directories cannot be resumed, and two of one run would overlap: each build starts over."""

    def __init__(self, target: Target) -> None:
        super().__init__(target, mode="offline")
        self._folder: JobFolder | None = None
        self._copied_at = 0.0

    def open(self, known: int) -> int:
        self._start(name=self.target.spec.name, **_branch_of(self.target))
        self._follow_script(self.target.spec)
        return 0

    def describe(self, description: Description) -> None:
        self._follow_script(description.spec)
        super().describe(description)

    def _configure(self, config: dict[str, Any]) -> None:
        super()._configure(config)
        self._interface.publish_run(self._run)  # an older `wandb sync` takes the config only from the run's record

    def check(self) -> None:
        while self._arrivals.one_arrived():
            self.confirmed = self._arrivals.confirmed
        if self._folder and time.monotonic() - self._copied_at > _COPY_EVERY:
            self._folder.update()
            self._copied_at = time.monotonic()

    def _follow_script(self, spec: RunSpec) -> None:
        """Each attempt has its own folder. An account never chooses where the daemon writes."""
        path = Wandb().offline_folder(spec) if is_owners(self.target) else None
        if path and os.path.isdir(path) and (self._folder is None or self._folder.path != Path(path)):
            self._folder = JobFolder(
                Path(path), Path(self._run.dir).parent, self.target.id, self.target.directory.parent
            )

    def _log_original(self, item: StoredFiles) -> None:
        """The record names its files by their paths, so they lie where the run will stay."""
        place = self._folder.path if self._folder else self.target.directory.parent
        request = originals.artifact_request(self.target, item, self._run, place / "artifacts")
        self._interface._publish_artifact(request.artifact)

    def close(self, outcome: Outcome | None) -> None:
        built = Path(self._run.dir).parent
        self._finish(outcome)
        wandb.teardown()
        if self._folder:
            self._folder.update()
        shelf = self.target.directory.parent
        earlier_build = re.compile(rf"offline-run-\d{{8}}_\d{{6}}-{re.escape(self.target.id)}")
        for old in shelf.iterdir():
            if earlier_build.fullmatch(old.name):
                shutil.rmtree(old)
        self.url = str(built.rename(shelf / built.name))
        if self._folder and self._folder.path.is_dir():
            self.url = str(self._folder.path)


class Online(Base):
    """Resumes the run on a W&B server, from the step at which the server stands."""

    read_back = WandbRun

    def __init__(self, target: Target) -> None:
        url = {"base_url": target.destination.url.rstrip("/")} if target.destination.url else {}
        settings = {"mode": "online", "x_update_finish_state": target.ends} | _shared_mode_of(target)
        super().__init__(
            target,
            api_key=target.key,
            init_timeout=target.timeout / 2,
            stop_fn=(target.directory.parent / interface.STOP_MARK).touch,  # the default raises KeyboardInterrupt here
            x_file_stream_transmit_interval=_UPLOAD_EVERY,
            x_file_stream_timeout_seconds=target.timeout / 2,
            **settings,
            **url,
        )
        self._has_steps = not self._settings._shared
        self._server = Server(self._settings.base_url, target)
        self._aside = ThreadPoolExecutor(1)
        self._finishing: Future[None] | None = None
        self._counted = 0
        self._opened_at: int | None = None
        """The server's next step then. None once the first entry is placed."""
        self._attempt = 0
        self._heard = time.monotonic()

    @staticmethod
    def check_key(url: str | None, key: str) -> bool:
        server.check_key(url or wandb.Settings().base_url, key)
        return True

    def open(self, known: int) -> int:
        remote = self._server.remote_run()
        if not self._has_steps:
            return self._open_shared(known, remote)
        branch = self._branch_to_make(remote)
        self._mark = Mark(remote.mark, remote.next_step)
        stretches = self._mark.stretches(self.target)
        if stretches is None:  # whatever was confirmed here went to a run that is gone
            stretches = list(FROM_THE_START)
            known = 0
        if remote.is_exact:
            stretches = [each for each in stretches if each.floor <= remote.next_step] or list(FROM_THE_START)
        self._steps = WandbSteps(stretches, own=self._steps.own)
        mark = self._mark.text_with(self.target.journal, stretches)
        self._resume(remote, config={MARK: mark}, **(branch or {"resume": "allow"}))
        # Only after a log() is run.step the first that the server lacks. The SDK drops this one; step 0 would be a row.
        self._run.log({}, step=-1, commit=False)
        if branch or (self._run.step > remote.next_step == 0 and _branch_of(self.target)):
            remote = remote._replace(next_step=self._run.step, last_time=None)
        if remote.is_exact and self._run.step != remote.next_step:
            raise BackendError(
                f"W&B's last step moved from {remote.next_step} to {self._run.step}; "
                "is something else logging to this id?"
            )
        # The SDK may have found a step in the summary, and would drop the rows before it.
        self._opened_at = max(remote.next_step, self._run.step)
        if mark != remote.mark:
            self._await_mark(mark)
        self.confirmed = self._arrivals.confirmed = self._catch_up(known, remote._replace(next_step=self._opened_at))
        return self.confirmed

    def _open_shared(self, known: int, remote: RemoteRun) -> int:
        self._resume(remote, resume="allow" if self._settings.x_primary else None)
        held = resuming.find_shared(self._steps, self.target.entries, known, remote, self._row_times)
        with contextlib.closing(self.target.entries(known)) as entries:
            self._replay(entries, known, held)
        self.confirmed = self._arrivals.confirmed = held
        return held

    def _branch_to_make(self, remote: RemoteRun) -> dict[str, str]:
        """A run is forked or rewound once, before anything of this journal has gone to it."""
        is_new_to_it = Mark(remote.mark, remote.next_step).stretches(self.target) is None
        branch = _branch_of(self.target)
        return branch if is_new_to_it and remote.exists == ("resume_from" in branch) else {}

    def _catch_up(self, known: int, remote: RemoteRun) -> int:
        """Return the last entry that the server holds, and report what those up to it lack."""

        def row_times(steps: Sequence[int]) -> Mapping[int, float | None]:
            times = self._row_times(steps)
            has_only_its_count = not (times or remote.is_exact or known) and remote.mark is not None
            return dict.fromkeys(steps) if has_only_its_count else times

        held, replay_after = resuming.find(self._steps, self.target.entries, known, remote, row_times)
        with contextlib.closing(self.target.entries(replay_after)) as entries:
            self._replay(entries, known, held)
        return held

    def _replay(self, entries: Iterable[Entry], known: int, held: int) -> None:
        for entry in itertools.takewhile(lambda each: each.number <= held, entries):
            if (reason := self._steps.place(entry)) and entry.number > known:
                self.leave_out(entry, reason)

    def _row_times(self, steps: Sequence[int]) -> Mapping[int, float | None]:
        try:
            return self._server.row_times(steps)
        except BusyError:
            raise
        except BackendError:  # not every server gives rows back. A row in doubt is then sent again.
            return {}

    def screen(self, entries: Sequence[Entry]) -> None:
        if self._opened_at is not None:
            self._make_way(entries[0], self._opened_at)
            self._opened_at = None
        elif entries[-1].attempt > self._attempt and self._has_steps and self._has_others_rows():
            raise BackendError("another job has logged to the run between two attempts, so it is opened again")
        self._attempt = max(self._attempt, entries[-1].attempt)
        super().screen(entries)

    def _has_others_rows(self) -> bool:
        return self._server.remote_run().next_step > self._steps.next_step

    def _make_way(self, first: Entry, next_step: int) -> None:
        """Not in `open`: to a snapshot with nothing more to send, a newer one's rows would look like another job's."""
        step = self._steps.of(first)
        if not self.target.ends and step < next_step:
            times = self._server.row_times([step])
            if step in times and resuming.is_same_time(times[step], self._steps.time_of(first)):
                raise BackendError("another machine has sent more of this run, so it is opened again")
        if self._steps.make_way(first, held=self.confirmed, next_step=next_step):
            mark = self._mark.text_with(self.target.journal, self._steps.stretches)
            self._run.config.update({MARK: mark}, allow_val_change=True)
            self._await_mark(mark)

    def _await_mark(self, mark: str) -> None:
        """No row may go before the mark is stored with the run, or a crash would lose at which steps they are."""

        def is_stored() -> bool:
            with suppress(BusyError):
                return self._server.remote_run().mark == mark
            return False

        if not until(is_stored, self.target.timeout / 4, pause=2):
            raise BackendError("W&B has not stored the run's config")

    def _resume(self, remote: RemoteRun, **arguments: Any) -> None:
        """A name or a group that ranklog has made up never replaces the one that the run has there."""
        target = self.target
        spec = self.target.spec
        name = spec.name if spec.named or not remote.exists else None
        keeps_group = remote.has_group and spec.has_engines_group
        starting = self._aside.submit(self._start, name=name, keeps_group=keeps_group, **arguments)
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
        self._log = SdkLog(Path(self._run.settings.log_internal), self.leave_out)
        self._server.entity = self._run.entity
        self._server.project = self._run.project
        self.url = self._run.url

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
            self._counted = self._counted + 1
            self._heard = time.monotonic()
        if not self._arrivals.awaits_rows:
            self._heard = time.monotonic()
        elif time.monotonic() - self._heard > _ASK_AFTER and self._has_steps:
            self._heard = time.monotonic()
            with suppress(BackendError):  # the upload itself reports any trouble
                self._arrivals.arrived_before(self._server.remote_run().next_step)
        self.confirmed = self._arrivals.confirmed

    def close(self, outcome: Outcome | None) -> None:
        """finish() retries for days, so it runs aside while its trouble is reported."""
        self._finishing = self._finishing or self._aside.submit(self._finish, outcome)
        while not wait([self._finishing], 0.2).done:
            self.check()
        with suppress(BusyError):
            self.check()  # finish() succeeds even when the upload has stopped for good
        self._finishing.result()
        if self.held_up:  # the next exporter sends the files again
            raise BackendError(self.held_up)
        if outcome and self._has_steps:
            self._correct_runtime(outcome)

    def _correct_runtime(self, outcome: Outcome) -> None:
        """The SDK ends a run with its own running time in the summary, and takes no other."""
        with suppress(FileNotFoundError):
            summary = json.loads((Path(self._run.dir) / "wandb-summary.json").read_bytes())
            summary |= {"_runtime": outcome.runtime, "_wandb": summary.get("_wandb", {}) | {"runtime": outcome.runtime}}
            self._server.end_with(summary, exit_code_of(outcome))

    def _alert(self, title: str, text: str, level: str, wait: float) -> None:
        """Not through the SDK, which holds up every row while it retries an alert."""
        try:
            self._server.alert(title, text, level, wait)
        except BusyError:
            raise
        except BackendError:  # not every server has alerts, and the console gets the text
            pass

    def upload(self, item: StoredFiles) -> str | None:
        id = super().upload(item)
        if not (item.record.type and item.record.original and self._is_its_own):  # that has a digest of its own
            for blob in (blob for blob in item.record.files if blob.is_large):
                self.target.blobs.md5(blob.sha256)
        return id

    def holds(self, item: StoredFiles) -> bool:
        """An artifact's upload is waited for. A plain file's is not, and a newer version may have overtaken it."""
        if item.record.type is not None:
            return True
        name = names.file_name(item, own_steps=self._steps.own)
        blobs = self.target.blobs
        saves = self.target.saves(item.record.name)
        hashes = {
            save.number: save.record.files[0].sha256
            for save in saves
            if save.record.type is None and names.file_name(save, own_steps=self._steps.own) == name
        }
        changes = [sha256 for sha256, _ in itertools.groupby(hashes.values())]
        if len(set(changes)) < len(changes):  # it has gone back to earlier content, so a digest names no one version
            return False
        held = self._server.md5_of(name)
        versions = [sha256 for number, sha256 in hashes.items() if number >= item.number]
        arrived = next((sha256 for sha256 in versions if blobs.has(sha256) and blobs.md5(sha256) == held), None)
        link = Path(self._run.dir) / name  # it would keep evicted content on the disk
        if arrived and link.exists() and link.samefile(blobs.path(arrived)):
            link.unlink()
        return arrived is not None

    def fetch(self, item: StoredFiles) -> Iterable[bytes]:
        return self._server.content_of(names.file_name(item, own_steps=self._steps.own))

    def stream_file(self, name: str, size: int, chunks: Iterator[bytes]) -> None:
        self._server.stream_file(name, size, chunks)

    def _log_original(self, item: StoredFiles) -> str | None:
        request = originals.artifact_request(self.target, item, self._run, self.target.directory / "staging")
        id = self._await(item, self._interface._deliver_artifact(request))
        return None if request.artifact.type == "run_table" else id  # no script waits for a table's

    def _await(self, item: StoredFiles, handle: Any) -> str | None:
        response = handle.wait_or(timeout=None).response.log_artifact_response
        if message := response.error_message:
            why = f"W&B did not take an artifact: {message[:300]}"
            if not re.search(r"\b(400|409|413|422)\b", message):
                raise BackendError(why)
            self.leave_out(item, "W&B refused the artifact", detail=f"{item.record.name}: {message}")
        return response.artifact_id or None


def _branch_of(target: Target) -> dict[str, Any]:
    argument, _, moment = target.spec.options.get(BRANCH, "").partition(" ")
    return {argument: moment} if argument in ("fork_from", "resume_from") else {}


def _shared_mode_of(target: Target) -> dict[str, Any]:
    if SHARED not in target.spec.options:
        return {}
    given = json.loads(target.spec.options[SHARED])
    return {
        "mode": "shared",
        "x_label": str(given.get("x_label") or "ranklog"),
        "x_primary": bool(given.get("x_primary")),
        "x_update_finish_state": target.ends and bool(given.get("x_update_finish_state")),
    }
