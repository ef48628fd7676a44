"""Comet, through its SDK.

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
import time
import zipfile
from collections.abc import Iterator, Sequence
from typing import Any

import comet_ml
import requests
from comet_ml.batch_utils import MessageBatchItem
from comet_ml.exceptions import CometException, InvalidAPIKey
from comet_ml.messages import MetricMessage, ParameterMessage

from ..journal import Entry
from ..jsonable import plain
from .backend import BusyError, Description, Outcome, RejectedError, Target, VendorError, explain_status

_LONGEST_NAME = 100
_LONGEST_TEXT = 1000
_MARK_EVERY = 30.0


def make(target: Target) -> Offline | Online:
    return Offline(target) if target.destination.offline else Online(target)


class Offline:
    """Uploading an archive twice sends it twice, so each build starts over and replaces the last."""

    window = 20_000
    url: str | None = None

    def __init__(self, target: Target) -> None:
        self._target = target
        self._description: Description | None = None

    def open(self, known: int) -> int:
        self._experiment = _start(self._target)
        return 0

    def send(self, entries: Sequence[Entry]) -> None:
        for message in _metrics(entries):
            self._experiment._enqueue_message(message)

    def confirmed(self, *, urgent: bool) -> int:
        return 0

    def describe(self, description: Description) -> None:
        self._description = description

    def close(self, outcome: Outcome | None) -> None:
        experiment, description = self._experiment, self._description
        assert description
        for message in _parameters(description.config):
            experiment._enqueue_message(message)
        experiment.log_others(_others(description))
        tags = list(description.spec.tags)
        if outcome and outcome.failure:
            tags.append(outcome.state)  # uploading an archive loses the crashed flag
            experiment.log_other("ranklog/traceback", outcome.failure.message[-_LONGEST_TEXT:])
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

    def send(self, entries: Sequence[Entry]) -> None:
        try:
            with _explaining():
                self._connection.log_metrics_batch([MessageBatchItem(message) for message in _metrics(entries)])
        except RejectedError as error:
            try:  # a refusal of everything is no fault of these entries
                with _explaining():
                    self._connection.log_metrics_batch([])
            except RejectedError:
                raise BusyError(str(error)) from None
            raise
        self._sent = entries[-1].number

    def confirmed(self, *, urgent: bool) -> int:
        return self._sent

    def describe(self, description: Description) -> None:
        parameters = [
            m for m in _parameters(description.config) if self._is_news("parameter", m.get_param_name(), m.param)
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
        for name, value in _others(description).items():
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


def _metrics(entries: Sequence[Entry]) -> Iterator[Any]:
    for entry in entries:
        for key, value in entry.data.items():
            message = MetricMessage(timestamp=int(entry.time * 1000))
            message.set_metric(_name(key), _value(value), step=entry.step)
            yield message


def _parameters(config: dict[str, Any], prefix: str = "") -> Iterator[Any]:
    for key, value in config.items():
        if isinstance(value, dict) and value:
            yield from _parameters(value, f"{prefix}{key}|")  # the SDK's own separator
        else:
            message = ParameterMessage()
            message.set_param(_name(prefix + key), _value(value), source="manual")
            yield message


def _others(description: Description) -> dict[str, Any]:
    """Comet shows each metric's last value by itself, and has no group, notes or job type."""
    spec = description.spec
    given = {
        "Name": spec.name,
        "ranklog/id": spec.id,
        "group": spec.group,
        "notes": spec.notes,
        "job_type": spec.job_type,
    }
    named = {name: value for name, value in given.items() if value}
    return {_name(key): _value(value) for key, value in (description.summary | named).items()}


def _name(key: str) -> str:
    """Comet cuts long names, and two that it cut would become one."""
    if len(key) <= _LONGEST_NAME:
        return key
    return f"{key[: _LONGEST_NAME - 9]}~{hashlib.sha256(key.encode()).hexdigest()[:8]}"


def _value(value: Any) -> Any:
    value = plain(value)
    if value is None or isinstance(value, list | dict):
        value = json.dumps(value, ensure_ascii=False)
    return value[:_LONGEST_TEXT] if isinstance(value, str) else value
