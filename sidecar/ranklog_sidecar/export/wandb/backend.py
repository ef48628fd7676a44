"""The W&B run, online and offline.

W&B drops a step below the current one, so its step is the export log's entry number and the training
step is the column `global_step`. That also makes delivery exact: the server's last step says which
entry comes next.
"""

from __future__ import annotations

import contextlib
import errno
import glob
import json
import re
import shutil
import threading
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import httpx
import wandb

from ranklog._sender import until

from ...journal import Entry, Note, StoredFiles
from .. import content
from ..backend import (
    STOP_MARK,
    Announcement,
    BusyError,
    Description,
    FileRefusedError,
    Outcome,
    RejectedError,
    Target,
    VendorError,
    explain_status,
)
from . import job, media

_STEP = "global_step"
_RESERVED = {_STEP, "_step", "_timestamp", "_runtime", "_wandb"}
_RESERVED_FILES = re.compile(r"config\.yaml|output\.log|requirements\.txt|wandb-.*|media(/.*)?")
_MARK = "_ranklog"
_UPLOAD_EVERY = 2  # whole seconds only: the SDK reads 0.2 as its default of 15
_ASK_EVERY = 5.0

# The query by which the SDK itself resumes a run.
_STANDING = """query RunResumeStatus($project: String, $entity: String, $name: String!) {
    model(name: $project, entityName: $entity) { bucket(name: $name, missingOk: true) { config historyTail } }
}"""


def make(target: Target) -> Offline | Online:
    return Offline(target) if target.destination.offline else Online(target)


def check_key(url: str | None, key: str) -> None:
    url = url or wandb.Settings().base_url
    try:
        response = httpx.post(
            f"{url.rstrip('/')}/graphql", json={"query": "query Viewer { viewer { id } }"}, auth=("api", key)
        )
        status = response.status_code if not response.is_success else 200 if response.json()["data"]["viewer"] else 401
    except (httpx.HTTPError, ValueError, LookupError, TypeError) as error:
        raise VendorError(f"W&B does not answer at {url} ({error}); check WANDB_BASE_URL and any proxy") from None
    if status != 200:
        raise VendorError(explain_status("W&B", status))


class _Base:
    window = 20_000
    url: str | None = None

    def __init__(self, target: Target, **settings: Any) -> None:
        self._target = target
        self._base = 0
        self._sent = 0
        self._described: Description | None = None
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
            **job.settings(target.environment),
            **settings,
        )
        wandb.setup(self._settings)

    def _start(self, **arguments: Any) -> None:
        spec = self._target.spec
        self._run: Any = wandb.init(
            id=spec.id,
            name=spec.name,
            project=self._target.project,
            entity=self._target.destination.owner,
            tags=spec.tags or None,
            group=spec.group,
            notes=spec.notes,
            job_type=spec.job_type,
            settings=self._settings,
            **arguments,
        )
        self._run.define_metric(_STEP, hidden=True)
        self._run.define_metric("*", step_metric=_STEP)  # a resume forgets it

    def send(self, entries: Sequence[Entry]) -> list[str]:
        refusals = []
        for entry in entries:
            step, row = self._base + entry.number - 1, _renamed(entry.data)
            for key in [key for key, value in row.items() if type(value) is list]:
                items = row.pop(key)
                try:
                    self._run.log(media.columns(self._target, key, items), step=step, commit=False)
                except Exception as error:  # content that the SDK cannot read must not block the rows behind it
                    if getattr(error, "errno", None) in (errno.ENOSPC, errno.EPIPE, errno.ECONNRESET):
                        raise
                    refusals.append(f"{key} at step {entry.step}: {error}")
            self._run.log({**row, _STEP: entry.step, "_timestamp": entry.time}, step=step, commit=True)
            self._sent = entry.number
        return refusals

    def annotate(self, notes: Sequence[Note]) -> None:
        for note in notes:
            job.annotate(self._run, note)

    def announce(self, news: Announcement) -> None:
        """The console gets it too, since W&B delivers alerts only to accounts that have switched them on."""
        level = {"dead": "ERROR", "config_conflict": "INFO"}.get(news.kind, "WARN")
        self._run.alert(f"ranklog: {news.kind}", news.text[:4000], level, wait_duration=1)
        self._run.write_logs(f"ranklog: {news.kind}: {news.text}")

    def upload(self, item: StoredFiles) -> None:
        record = item.record
        try:
            if record.type is None:
                name = content.file_name(item)
                name = f"logged/{name}" if _RESERVED_FILES.fullmatch(name) else name
                path = content.link(self._target, record.files[0], Path(self._run.dir) / name)
                self._run.save(glob.escape(str(path)), base_path=self._run.dir, policy="now")
                return
            metadata = {"rank": item.rank} | record.metadata
            artifact = wandb.Artifact(content.artifact_name(record.name), record.type, metadata=metadata)
            for blob in record.files:
                source = str(self._target.blobs.path(blob.sha256))
                artifact.add_file(source, content.safe_path(blob.name), skip_cache=True, policy="immutable")
            self._run.log_artifact(artifact, aliases=list(record.aliases))
        except (ValueError, NotADirectoryError, IsADirectoryError, FileExistsError) as error:
            raise FileRefusedError(f"{record.name}: {error}") from error
        self._await(artifact)

    def repair(self, entries: Iterable[Entry], files: Iterable[StoredFiles]) -> None:
        """Media travels apart from its row. Its file names follow from key, step and hash, so this is no repeat."""
        for entry in entries:
            for key, items in _renamed(entry.data).items():
                with contextlib.suppress(Exception):  # counted the first time
                    if type(items) is list:
                        media.bind(self._run, media.columns(self._target, key, items), self._base + entry.number - 1)
        for stored in files:
            if stored.record.type is None:
                with contextlib.suppress(FileRefusedError):  # counted the first time
                    self.upload(stored)

    def _await(self, artifact: Any) -> None:
        """Offline, there is nothing to wait for."""

    def describe(self, description: Description) -> None:
        before, spec = self._described, description.spec
        if before is None or before.config != description.config:
            config = {key: value for key, value in description.config.items() if key not in ("_wandb", _MARK)}
            self._run.config.update(_defused(config), allow_val_change=True)
        if description.environment and (before is None or before.environment != description.environment):
            job.publish(self._run, description.environment)
        for pattern, axis in description.axes.items() - (before.axes.items() if before else ()):
            if "*" not in pattern[:-1]:  # W&B takes a star at the end only
                self._run.define_metric(pattern, step_metric=axis)
        if spec != (before.spec if before else self._target.spec):
            self._run.name, self._run.tags = spec.name, spec.tags
        # W&B's own summary is whatever arrived last, which after a late value is not the last step.
        if summary := _renamed(description.latest | description.summary):
            self._run.summary.update(summary)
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

    def confirmed(self, *, urgent: bool) -> int:
        return 0

    def close(self, outcome: Outcome | None) -> None:
        built = Path(self._run.dir).parent
        self._finish(outcome)
        wandb.teardown()
        shelf = self._target.directory.parent
        for old in shelf.glob("offline-run-*"):
            shutil.rmtree(old)
        self.url = str(built.rename(shelf / built.name))


class Online(_Base):
    def __init__(self, target: Target) -> None:
        url = {"base_url": target.destination.url.rstrip("/")} if target.destination.url else {}
        super().__init__(
            target,
            mode="online",
            api_key=target.key,
            init_timeout=target.timeout / 2,
            stop_fn=(target.directory.parent / STOP_MARK).touch,  # the default raises KeyboardInterrupt here
            x_file_stream_transmit_interval=_UPLOAD_EVERY,
            x_file_stream_timeout_seconds=target.timeout / 2,
            x_update_finish_state=target.ends,
            **url,
        )
        self._http = httpx.Client(
            base_url=self._settings.base_url, auth=("api", target.key or ""), timeout=target.timeout / 4
        )
        self._entity = target.destination.owner
        self._confirmed = 0
        self._asked = time.monotonic()
        self._log_offset = 0
        self._finishing: threading.Thread | None = None
        self._finish_error: BaseException | None = None

    def open(self, known: int) -> int:
        next_step, mark = self._standing()
        mark = _claim(mark, self._target.journal, next_step)
        self._base = mark["base"]
        self._start(resume="allow", config={_MARK: json.dumps(mark)})
        self._run.log({}, step=0, commit=False)  # only now is run.step the first that the server lacks
        if self._run.step != next_step:
            raise VendorError(
                f"W&B's last step moved from {next_step} to {self._run.step}; is something else logging to this id?"
            )
        self._log = Path(self._run.settings.log_internal)
        self._entity, self.url = self._run.entity, self._run.url
        # No row may go before the base is stored with the run, or a crash would lose which rows are ours.
        if not until(lambda: self._standing()[1] == mark, self._target.timeout / 4, pause=1.0):
            raise VendorError("W&B has not stored the run's config")
        self._confirmed = self._sent = max(0, next_step - self._base)
        return self._confirmed

    def confirmed(self, *, urgent: bool) -> int:
        if time.monotonic() - self._asked >= (1.0 if urgent else _ASK_EVERY):
            self._asked = time.monotonic()
            before = self._confirmed
            self._confirmed = max(before, min(self._sent, self._standing()[0] - self._base))
            if (trouble := self._read_log()) and self._confirmed == before:
                raise trouble
        return self._confirmed

    def close(self, outcome: Outcome | None) -> None:
        """finish() retries for days, so it runs aside while its trouble is reported."""
        if self._finishing is None:
            self._finishing = threading.Thread(target=self._finish_aside, args=(outcome,), daemon=True)
            self._finishing.start()
        while self._finishing.is_alive():
            self._finishing.join(0.2)
            if (trouble := self._read_log()) and self._finishing.is_alive():
                raise trouble
        self._read_log()  # finish() succeeds even when the upload has stopped for good
        if self._finish_error:
            raise self._finish_error

    def _await(self, artifact: Any) -> None:
        if message := artifact._save_handle.wait_or(timeout=None).response.log_artifact_response.error_message:
            refused = re.search(r"\b(400|409|413|422)\b", message)
            raise (FileRefusedError if refused else VendorError)(f"W&B did not take an artifact: {message[:300]}")

    def _finish_aside(self, outcome: Outcome | None) -> None:
        try:
            self._finish(outcome)
        except BaseException as error:  # raised again on the exporter's thread
            self._finish_error = error

    def _standing(self) -> tuple[int, Any]:
        """The first step that the server lacks, and the mark in the run's config."""
        variables = {"project": self._target.project, "entity": self._entity, "name": self._target.spec.id}
        try:
            response = self._http.post("/graphql", json={"query": _STANDING, "variables": variables})
        except httpx.HTTPError as error:
            raise BusyError(
                f"W&B cannot be reached at {self._settings.base_url}: {error or type(error).__name__}"
            ) from None
        if (status := response.status_code) != 200:
            message = explain_status("W&B", status)
            raise (
                BusyError(message, throttled=status == 429) if status == 429 or status >= 500 else VendorError(message)
            )
        reply = response.json()
        if reply.get("errors"):
            raise VendorError(f"W&B answered: {reply['errors'][0].get('message')}")
        bucket = (reply["data"].get("model") or {}).get("bucket") or {}
        tail = json.loads(bucket.get("historyTail") or "[]")
        next_step = json.loads(tail[-1])["_step"] + 1 if tail else 0
        mark = json.loads(bucket.get("config") or "{}").get(_MARK, {}).get("value")
        return next_step, json.loads(mark) if isinstance(mark, str) else None

    def _read_log(self) -> BusyError | None:
        """The SDK tells of a failing upload nowhere else. Raise what is fatal, and return what it retries."""
        with self._log.open("rb") as file:
            file.seek(self._log_offset)
            text = file.read().rpartition(b"\n")[0]
        self._log_offset += len(text)
        trouble = None
        for line in text.decode(errors="replace").splitlines():
            found = re.search(r'(?:"status":|failed to upload: )"?(\d{3})', line)
            status = int(found[1]) if found else None
            if "filestream: fatal error" in line:
                message = explain_status("W&B", status) if status else f"W&B's upload stopped: {line[:300]}"
                if status in (400, 413, 422) and self._takes_requests():
                    raise RejectedError(message, can_go_on=False)
                raise VendorError(message)
            if '"level":"ERROR' in line and "file transfer" in line and "upload" in line:
                raise VendorError(explain_status("W&B", status) if status else f"W&B refused a file: {line[:300]}")
            if "retrying" in line and "file_stream" in line:
                message = explain_status("W&B", status) if status else "W&B does not answer the upload"
                trouble = BusyError(message, throttled=status == 429, retry_after=0.5)
        return trouble

    def _takes_requests(self) -> bool:
        path = f"/files/{self._entity}/{self._target.project}/{self._target.spec.id}/file_stream"
        return self._http.post(path, json={}).is_success


def _claim(mark: Any, journal: str, next_step: int) -> dict[str, Any]:
    """Which W&B step holds this journal's first entry. The run may have history from elsewhere."""
    if not isinstance(mark, dict):
        return {"journal": journal, "base": next_step, "others": {}}
    if mark["journal"] == journal:
        return mark
    others = {**mark.get("others", {}), mark["journal"]: next_step - mark["base"]}
    return {"journal": journal, "base": next_step - others.pop(journal, 0), "others": others}


def _defused(value: Any) -> Any:
    """The SDK would fetch an artifact for such a string, or raise."""
    if isinstance(value, dict):
        return {key: _defused(item) for key, item in value.items() if (key, item) != ("_type", "artifactVersion")}
    return f"<{value}>" if isinstance(value, str) and value.startswith("wandb-artifact://") else value


def _renamed(values: dict[str, Any]) -> dict[str, Any]:
    if _RESERVED.isdisjoint(values):
        return dict(values)
    return {f"logged/{key}" if key in _RESERVED else key: value for key, value in values.items()}
