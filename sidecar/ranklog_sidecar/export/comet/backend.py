"""The Comet experiment, online and offline.

The SDK's public calls queue values and report success whatever becomes of them. So online, this
module uses the synchronous calls beneath them, which raise. They are undocumented: the version is
bounded in pyproject.toml, and the contract tests cover each one.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import re
import threading
import time
import uuid
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePath
from typing import Any

import comet_ml
import requests
from comet_ml.batch_utils import MessageBatchItem
from comet_ml.connection.connection_upload import send_file
from comet_ml.exceptions import CometException, InvalidAPIKey
from comet_ml.messages import InstalledPackagesMessage

from ...journal import Entry, Note, StoredFiles
from .. import content
from ..backend import (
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
from . import assets, messages
from .assets import Asset

_MARK_EVERY = 30.0


def make(target: Target) -> Offline | Online:
    return Offline(target) if target.destination.offline else Online(target)


def check_key(url: str | None, key: str) -> None:
    if url:
        os.environ["COMET_URL_OVERRIDE"] = url
    with _explaining(entries=False):
        comet_ml.API(api_key=key, cache=False).get_account_details()


class Offline:
    """Uploading an archive twice sends it twice, so each build starts over and replaces the last."""

    window = 20_000
    url: str | None = None

    def __init__(self, target: Target) -> None:
        self._target = target
        self._description: Description | None = None
        self._adding = threading.Lock()

    def open(self, known: int) -> int:
        self._experiment = _start(self._target)
        return 0

    def send(self, entries: Sequence[Entry]) -> list[str]:
        for message in messages.metrics(entries):
            self._experiment._enqueue_message(message)
        for asset in messages.media(self._target, entries):
            self._add(asset)
        return []

    def annotate(self, notes: Sequence[Note]) -> None:
        for message in (*messages.lines(notes), *messages.samples(notes)):
            self._experiment._enqueue_message(message)

    def announce(self, news: Announcement) -> None:
        self._experiment.add_tags([news.kind])
        self._add(assets.of_announcement(self._target, news))

    def upload(self, item: StoredFiles) -> None:
        """An archive cannot hold artifacts, so each version becomes a folder of assets."""
        for asset in assets.of_files(self._target, item, f"{item.record.name}/{item.number}"):
            self._add(asset)

    def repair(self, entries: Iterable[Entry], files: Iterable[StoredFiles]) -> None:
        pass

    def _add(self, asset: Asset) -> None:
        if asset.type == "html":
            self._experiment.log_html(asset.path.read_text(encoding="utf-8"))
            return
        with self._adding:  # the SDK keeps the step between calls
            self._experiment._log_asset(
                str(asset.path), asset.name, asset_type=asset.type, step=asset.step, metadata=asset.metadata
            )

    def confirmed(self, *, urgent: bool) -> int:
        return 0

    def describe(self, description: Description) -> None:
        self._description = description

    def close(self, outcome: Outcome | None) -> None:
        experiment, description = self._experiment, self._description
        assert description
        for message in messages.parameters(description.config):
            experiment._enqueue_message(message)
        experiment.log_others(messages.others(description))
        facts = dict(description.environment)
        if packages := facts.pop("packages", None):
            experiment._enqueue_message(InstalledPackagesMessage(packages))
        for name, value in facts.items():
            experiment.log_system_info(name, messages.as_value(value))
        tags = list(description.spec.tags)
        if outcome and outcome.failure:
            tags.append(outcome.state)  # uploading an archive loses the crashed flag
            experiment.log_other("ranklog/traceback", outcome.failure.message[-messages.LONGEST_TEXT :])
            experiment._report_experiment_error(outcome.failure.headline, has_crashed=True)
        if tags:
            experiment.add_tags(tags)
        experiment.end()
        archives = list(self._target.directory.glob("*.zip"))
        if len(archives) != 1 or not zipfile.is_zipfile(archives[0]):
            raise VendorError("Comet's SDK wrote no archive; is the disk full?")
        self.url = str(archives[0].replace(self._target.directory.parent / f"{experiment.get_key()}.zip"))


class Online:
    window = 1000
    url: str | None = None

    def __init__(self, target: Target) -> None:
        self._target = target
        self._mark = f"ranklog/position/{target.journal}"
        self._sent = 0
        self._marked = time.monotonic()
        self._said: dict[tuple[str, str], Any] = {}
        self._added: set[object] = set()
        self._ended = False

    def open(self, known: int) -> int:
        with _explaining():
            self._experiment = _start(self._target)
        if not self._experiment.alive:
            raise VendorError("Comet's SDK could not start the experiment")
        self._key, self.url = self._experiment.get_key(), self._experiment.url
        self._connection, self._rest = self._experiment.connection, self._experiment.rest_api_client
        self._sent = known or self._marked_position()
        return self._sent

    def send(self, entries: Sequence[Entry]) -> list[str]:
        try:
            for asset in messages.media(self._target, entries):
                if (
                    mark := (asset.name, asset.step, hashlib.sha256(asset.path.read_bytes()).digest())
                ) not in self._added:
                    self._add(asset)
                    self._added.add(mark)  # a retry of this page must not repeat it
            if points := [MessageBatchItem(message) for message in messages.metrics(entries)]:
                with _explaining():
                    self._connection.log_metrics_batch(points)
        except RejectedError as error:
            try:  # a refusal of everything is no fault of these entries
                with _explaining():
                    self._connection.log_metrics_batch([])
            except RejectedError:
                raise BusyError(str(error)) from None
            raise
        self._sent = entries[-1].number
        self._added.clear()
        return []

    def annotate(self, notes: Sequence[Note]) -> None:
        with contextlib.suppress(RejectedError), _explaining():  # not worth holding up the run for
            if samples := list(map(MessageBatchItem, messages.samples(notes))):
                self._connection.log_metrics_batch(samples)
            if lines := list(map(MessageBatchItem, messages.lines(notes))):
                self._rest.send_stdout_batch(lines, self._key)

    def announce(self, news: Announcement) -> None:
        with contextlib.suppress(RejectedError):  # not worth holding up the run for
            with _explaining():
                self._connection.add_tags([news.kind])
            self._add(assets.of_announcement(self._target, news))

    def upload(self, item: StoredFiles) -> None:
        record = item.record
        try:
            if record.type is None:
                self._add(next(assets.of_files(self._target, item)), overwrite=True)
                return
            with _explaining():
                version = self._rest.upsert_artifact(
                    content.artifact_name(record.name),
                    record.type,
                    experiment_key=self._key,
                    metadata={"rank": item.rank} | record.metadata,
                    aliases=list(record.aliases),
                ).json()["artifactVersionId"]
            for asset in assets.of_files(self._target, item):
                self._add(asset, artifactVersionId=version)
            with _explaining():
                state = {"artifactVersionId": version, "experimentKey": self._key, "state": "CLOSED"}
                self._rest.post_from_endpoint("write/artifacts/state", state)
        except RejectedError as error:
            raise FileRefusedError(f"{record.name}: {error}") from error

    def repair(self, entries: Iterable[Entry], files: Iterable[StoredFiles]) -> None:
        """Each upload was proven when it was made."""

    def _add(self, asset: Asset, **more: Any) -> None:
        """The request that the SDK's queue would make, made at once."""
        with _explaining():
            if asset.type == "html":
                self._rest.log_experiment_html(self._key, asset.path.read_text(encoding="utf-8"), timestamp=time.time())
                return
            fields = {"fileName": asset.name, "step": asset.step, "type": None if asset.type == "asset" else asset.type}
            fields |= {"assetId": uuid.uuid4().hex, "runId": self._experiment.run_id, "experimentId": self._key}
            fields |= {"extension": PurePath(asset.name).suffix[1:], "projectId": self._experiment.project_id, **more}
            with requests.Session() as session:
                response = send_file(
                    self._connection.get_upload_url("asset"),
                    str(asset.path),
                    params={name: value for name, value in fields.items() if value not in (None, "")},
                    headers={"Authorization": self._experiment.api_key},
                    timeout=10 * self._target.timeout,
                    session=session,
                    metadata=asset.metadata,
                )
                response.raise_for_status()

    def _describe_job(self, facts: dict[str, Any]) -> None:
        if not facts or not self._is_news("job", "", facts):
            return
        setters = {"host": "hostname", "python": "python_version", "packages": "installed_packages"}
        with contextlib.suppress(RejectedError), _explaining():
            for name in ("command", "executable", "host", "user", "python", "packages"):
                if name in facts:
                    getattr(self._rest, f"set_experiment_{setters.get(name, name)}")(self._key, facts[name])
            if "git_commit" in facts:
                git = [facts.get(name) for name in ("git_branch", "git_commit", "git_remote")]
                self._rest.set_experiment_git_metadata(self._key, None, None, *git)
        self._said["job", ""] = facts

    def confirmed(self, *, urgent: bool) -> int:
        return self._sent

    def describe(self, description: Description) -> None:
        parameters = [
            m
            for m in messages.parameters(description.config)
            if self._is_news("parameter", m.get_param_name(), m.param)
        ]
        for start in range(0, len(parameters), self.window):
            with _explaining(entries=False):
                self._connection.log_parameters_batch(
                    list(map(MessageBatchItem, parameters[start : start + self.window]))
                )
        self._said |= {("parameter", message.get_param_name()): message.param for message in parameters}
        if description.spec.tags and self._is_news("tags", "", description.spec.tags):
            with _explaining(entries=False):
                self._connection.add_tags(list(description.spec.tags))
            self._said["tags", ""] = description.spec.tags
        self._describe_job(description.environment)
        for name, value in messages.others(description).items():
            self._log_other(name, value)
        if time.monotonic() - self._marked > _MARK_EVERY:
            self._log_other(self._mark, self._sent)
            self._marked = time.monotonic()

    def close(self, outcome: Outcome | None) -> None:
        self._log_other(self._mark, self._sent)
        if outcome is None:
            return
        failure = outcome.failure
        with _explaining(entries=False):
            if failure and not self._ended:
                self._rest.log_experiment_output(self._key, f"{failure.message}\n", stderr=True, timestamp=time.time())
            if not self._ended:
                self._ended = True
                self._experiment.end()
            # After end(), which reports a clean finish whether or not the server hears it.
            self._rest.update_experiment_error_status(self._key, False, failure and failure.headline, bool(failure))

    def _marked_position(self) -> int:
        """Where another machine's `ranklog sync` of this journal stopped."""
        try:
            with _explaining():
                others = self._rest.get_experiment_others_summaries(self._key) or {}
        except BusyError:
            raise
        except VendorError:  # unknown, so everything is sent: at least once
            return 0
        return next((int(float(o["valueCurrent"])) for o in others.get("values", []) if o["name"] == self._mark), 0)

    def _is_news(self, kind: str, name: str, value: Any) -> bool:
        return (kind, name) not in self._said or self._said[kind, name] != value

    def _log_other(self, name: str, value: Any) -> None:
        if self._is_news("other", name, value):
            with _explaining(entries=False):
                self._rest.log_experiment_other(self._key, name, value)
            self._said["other", name] = value


def experiment_key(user: str, project: str, id: str) -> str:
    if re.fullmatch("[A-Za-z0-9]{32,50}", id):
        return id
    return hashlib.sha256(json.dumps([user, project, id]).encode()).hexdigest()[:32]


def _start(target: Target) -> Any:
    if target.destination.url:
        os.environ["COMET_URL_OVERRIDE"] = target.destination.url
    # All of these would describe the exporter, and not the job.
    config = comet_ml.ExperimentConfig(
        log_code=False,
        log_graph=False,
        parse_args=False,
        log_git_metadata=False,
        log_git_patch=False,
        log_env_details=False,
        auto_output_logging=False,
        auto_log_co2=False,
        display_summary_level=0,
        offline_directory=str(target.directory),
    )
    experiment = comet_ml.start(
        api_key=target.key,
        workspace=target.destination.owner,
        project=target.project,
        experiment_key=experiment_key(target.user, target.project, target.spec.id),
        mode="get_or_create",
        online=not target.destination.offline,
        experiment_config=config,
    )
    experiment._log_metric = lambda *_, **__: None  # end() would log this process's duration as the run's
    return experiment


@contextlib.contextmanager
def _explaining(*, entries: bool = True) -> Iterator[None]:
    try:
        yield
    except InvalidAPIKey:
        raise VendorError(explain_status("Comet", 401)) from None
    except (CometException, requests.RequestException, ValueError) as error:
        response = getattr(error, "response", None)
        found = re.search(r"too many (\d{3}) error|status code:? (\d{3})", str(error))
        status = response.status_code if response is not None else int(found[1] or found[2]) if found else None
        if status is None:
            raise BusyError(f"Comet did not take the request: {type(error).__name__}: {str(error)[:300]}") from None
        message = explain_status("Comet", status)
        if status == 429:
            wait = response.headers.get("Retry-After-Custom", "") if response is not None else ""
            raise BusyError(
                message, throttled=True, retry_after=min(int(wait), 300) if wait.isdecimal() else 0
            ) from None
        if status >= 500:
            raise BusyError(message) from None
        if entries and status in (400, 413, 422) and not getattr(error, "sdk_error_code", None):
            raise RejectedError(message, can_go_on=True) from None
        raise VendorError(f"{message} ({getattr(error, 'safe_msg', None) or type(error).__name__})") from None
