"""The MLflow run.

A SQL store keeps one copy of a metric with the same key, time, step and value. All four come from the journal, so
sending an entry again doubles nothing.
"""

import hashlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ranklog._base.nesting import dotted
from ranklog._contract.records import System

from ...store.journal import Entry, Note, StoredFiles
from .. import content
from ..interface import AlertMessage, BackendError, Connection, Description, Outcome, RejectedError, StuckError, Target
from . import limits
from .server import MissingError, Server

_MARK = "ranklog.key"
_STATUS = {"finished": "FINISHED", "failed": "FAILED", "crashed": "KILLED"}
_FACTS = {"user": "mlflow.user", "git_commit": "mlflow.source.git.commit", "git_branch": "mlflow.source.git.branch"}


class Mlflow(Connection):
    """Every call waits for the server's answer."""

    window = 5 * limits.METRICS

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._server = Server(target.destination.url, target.key, target.timeout / 4)
        self._tags: dict[str, str] = {}
        self._params: dict[str, str] = {}

    def open(self, known: int) -> int:
        try:
            run = self._find_or_make(self._experiment())
        except RejectedError as error:  # no row is to blame
            raise BackendError(str(error)) from None
        info = run["info"]
        if info.get("lifecycle_stage") == "deleted":
            raise StuckError("the run was deleted in MLflow; restore it, and run `ranklog sync`")
        self._id, self._root = info["run_id"], info["artifact_uri"]
        self._params = {each["key"]: each.get("value", "") for each in run.get("data", {}).get("params", [])}
        self.url = f"{self._server.url}/#/experiments/{info['experiment_id']}/runs/{self._id}"
        if info["status"] != "RUNNING":
            self._server.post("runs/update", run_id=self._id, status="RUNNING")
        self.confirmed = known
        return known

    def send(self, entries: Sequence[Entry]) -> None:
        values = [(entry, key, value) for entry in entries for key, value in entry.data.items()]
        numbers = (limits.metric(key, v, e.time, e.step) for e, key, v in values if isinstance(v, int | float))
        for batch in limits.batches(numbers, limits.METRICS):
            self._server.post("runs/log-batch", run_id=self._id, metrics=batch)
        for entry, key, value in values:
            if isinstance(value, str):  # a metric is a number
                self._put(f"text/{limits.name(key)}/{entry.step}.txt", value.encode())
        self.confirmed = entries[-1].number

    def attach(self, entry: Entry) -> None:
        for key, items in entry.data.items():
            for number, item in enumerate(items) if isinstance(items, list) else ():
                stem = f"media/{limits.name(key)}/{entry.step}-rank{item.rank}-{number}"
                if item.text is not None:
                    self._put(stem + (".json" if item.kind == "histogram" else ".txt"), item.text.encode())
                for place, blob in enumerate(item.files):
                    suffix = f"-{place}" * bool(place) + content.extension(blob)
                    self._put(stem + suffix, self.target.blobs.path(blob.sha256))

    def upload(self, item: StoredFiles) -> None:
        """An artifact's newest version takes the place of the one before."""
        record = item.record
        for blob in record.files:
            inner = f"{content.safe_path(record.name)}/{content.safe_path(blob.name)}"
            name = f"files/{content.file_name(item)}" if record.type is None else f"artifacts/{inner}"
            self._put(name, self.target.blobs.path(blob.sha256))

    def describe(self, description: Description) -> None:
        spec, facts = description.spec, description.environment
        config = {
            limits.name(key): limits.text(value, limits.LONGEST_PARAM) for key, value in dotted(description.config)
        }
        new = ({"key": key, "value": value} for key, value in config.items() if key not in self._params)
        for batch in limits.batches(new, limits.PARAMS):
            self._server.post("runs/log-batch", run_id=self._id, params=batch)
            self._params |= {each["key"]: each["value"] for each in batch}
        # A param cannot change, so a tag says what it has become.
        changed = (key for key, value in config.items() if value != self._params[key] or f"config.{key}" in self._tags)
        tags: dict[str, Any] = {f"config.{key}": config[key] for key in changed}
        tags |= {
            f"summary.{key}": value for key, value in dotted(description.summary) if not key.startswith("ranklog/")
        }
        tags |= {tag: facts[fact] for fact, tag in _FACTS.items() if fact in facts}
        tags |= {f"tag.{tag}": "" for tag in spec.tags}
        labels = {
            "mlflow.runName": spec.name,
            "mlflow.note.content": spec.notes,
            "group": spec.group,
            "job_type": spec.job_type,
        }
        self._set_tags(tags | {name: value for name, value in labels.items() if value})

    def send_notes(self, notes: Sequence[Note]) -> None:
        samples = (
            limits.metric(f"system/{host}/{name}", value, record.time, number)
            for number, _, host, record in notes
            if isinstance(record, System)
            for name, value in record.data.items()
        )
        for batch in limits.batches(samples, limits.METRICS):
            self._server.post("runs/log-batch", run_id=self._id, metrics=batch)

    def send_alert(self, news: AlertMessage) -> None:
        self._set_tags({f"ranklog.alert.{news.title or news.kind}": news.text})

    def close(self, outcome: Outcome | None) -> None:
        if outcome is None:
            return
        failure = outcome.failure
        tags = {"ranklog.state": outcome.state, "ranklog.failure": failure.headline if failure else "none"}
        self._set_tags(
            tags | {"ranklog.failure.rank": "none" if not failure or failure.rank is None else str(failure.rank)}
        )
        self._server.post(
            "runs/update", run_id=self._id, status=_STATUS[outcome.state], end_time=int(outcome.ended * 1000)
        )

    def _experiment(self) -> str:
        name = self.target.project[:500]
        try:
            return str(self._server.get("experiments/get-by-name", experiment_name=name)["experiment"]["experiment_id"])
        except MissingError:
            return str(self._server.post("experiments/create", name=name)["experiment_id"])

    def _find_or_make(self, experiment: str) -> Any:
        """MLflow chooses its runs' ids, so ours is known by a tag: a hash, which needs no quoting in a search."""
        target = self.target
        mark = hashlib.sha256(json.dumps([target.spec.account, target.id]).encode()).hexdigest()[:32]
        search = {"filter": f"tags.`{_MARK}` = '{mark}'", "run_view_type": "ALL", "order_by": ["attributes.run_id"]}
        if found := self._server.post("runs/search", experiment_ids=[experiment], **search).get("runs"):
            return found[0]
        tags = [{"key": _MARK, "value": mark}, {"key": "ranklog.id", "value": target.id}]
        start = int(target.started * 1000)
        return self._server.post(
            "runs/create", experiment_id=experiment, run_name=target.spec.name, start_time=start, tags=tags
        )["run"]

    def _set_tags(self, tags: Mapping[str, Any]) -> None:
        texts = {limits.name(name): limits.text(value, limits.LONGEST_TAG) for name, value in tags.items()}
        news = ({"key": name, "value": text} for name, text in texts.items() if self._tags.get(name) != text)
        for batch in limits.batches(news, limits.PARAMS):
            self._server.post("runs/log-batch", run_id=self._id, tags=batch)
            self._tags |= {each["key"]: each["value"] for each in batch}

    def _put(self, name: str, data: bytes | Path) -> None:
        try:
            self._server.put(self._root, name, data)
        except (RejectedError, FileNotFoundError) as error:
            self.refusals.append(f"{name}: {error}")
