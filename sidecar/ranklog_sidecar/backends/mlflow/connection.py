"""Sends a run to MLflow."""

import time
from collections.abc import Iterable, Mapping, Sequence

from ranklog._base import suppress
from ranklog._base.nesting import dotted
from ranklog._contract.records import System

from ...store.journal import Entry, Observation, StoredFiles
from ..interface import AlertMessage, BackendError, BusyError, Connection, Description, Outcome, RejectedError, Target
from . import layout, limits
from .artifacts import JOURNAL_TAG, Artifacts
from .read_back import MlflowReadBack
from .run import Metrics, MlflowRun
from .store import TrackingStore

_STATUS = {"finished": "FINISHED", "failed": "FAILED", "crashed": "KILLED"}
_FACTS = {"user": "mlflow.user", "git_commit": "mlflow.source.git.commit", "git_branch": "mlflow.source.git.branch"}
_PAUSE_AFTER_TROUBLE = 30.0


class Mlflow(Connection):
    """Numbers are metrics, and the config is params. All that MLflow has no field for is an artifact."""

    window = 5 * limits.METRICS
    read_back = MlflowReadBack

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._store = TrackingStore(target, may_create=True)
        self._sent = 0
        self._waiting_texts: dict[tuple[int, str], Entry] = {}
        """By entry and key. They are files, and a file store that is away must not hold up the numbers."""
        self._try_texts_at = 0.0
        self._long_values: dict[str, str] = {}

    def open(self, known: int) -> int:
        found = self._store.find_run() or self._store.make_run()
        self._run = MlflowRun(self._store, found, self._leave_out_field)
        self._rows = Metrics(self._run)
        self._system_figures = Metrics(self._run)
        self._artifacts = Artifacts(self._store, found)
        self.url = self._store.page_of(found)
        if found.info.status != "RUNNING":
            self._run.reopen()
        if JOURNAL_TAG not in found.data.tags:
            self._run.set_tags({JOURNAL_TAG: self._artifacts.journal})
        self._sent = self.confirmed = known
        return known

    def send(self, entries: Sequence[Entry]) -> None:
        values = [(entry, key, value) for entry in entries for key, value in entry.data.items()]
        self._rows.send(
            self._run.metric(key, value, entry.time, entry.step)
            for entry, key, value in values
            if isinstance(value, int | float)
        )
        self._waiting_texts |= {(entry.number, key): entry for entry, key, value in values if isinstance(value, str)}
        self._sent = entries[-1].number
        self.check()

    def check(self) -> None:
        if time.monotonic() >= self._try_texts_at:
            try:
                self._send_texts()
            except BackendError as error:
                self.held_up = f"text must wait: {error}"
                self._try_texts_at = time.monotonic() + _PAUSE_AFTER_TROUBLE
        self._confirm()

    def attach(self, entry: Entry) -> None:
        for key, items in entry.data.items():
            if isinstance(items, list):
                self._put(layout.media(key, entry.step, items), entry, key)

    def upload(self, item: StoredFiles) -> None:
        versions = layout.versions_up_to(item, self.target.saves(item.record.name))
        number = len(versions) - 1
        saves = versions[number]
        is_new_version = len(saves) == 1
        if item.record.type is None:
            if number > 0 and is_new_version:
                previous, *_ = versions[number - 1]
                self._set_aside(previous, number - 1)
            self._put(layout.newest_file(item), item)
            return
        files = layout.artifact(item, number) if is_new_version else []
        if self._put([*files, layout.about_artifact(saves, number)], item):
            folder = self._artifacts.prefix + layout.artifact_folder(item, number)
            aliases = "latest", *item.record.aliases
            self._run.set_tags({f"artifact.{item.record.name}:{alias}": folder for alias in aliases})

    def holds(self, item: StoredFiles) -> bool:
        return True

    def _set_aside(self, item: StoredFiles, version: int) -> None:
        """Keep a file's earlier version, before the next one is written over it.

        MLflow cannot move a file, so one that has left the cache is fetched from MLflow first.
        """
        (placed,) = layout.earlier_file(item, version)
        if self.target.has_content(item):
            self._put([placed], item)
            return
        with suppress(RejectedError):  # it never arrived, and is counted already
            self._artifacts.copy(layout.series_of(item), placed.path, item.record.files[0].sha256)

    def describe(self, description: Description) -> None:
        spec = description.spec
        facts = description.environment
        tags = self._send_config({key: limits.as_text(value) for key, value in dotted(description.config)})
        for key, value in dotted(description.summary):
            if not key.startswith("ranklog/"):
                tags[f"summary.{key}"] = limits.as_text(value)
        tags |= {tag: limits.as_text(facts[fact]) for fact, tag in _FACTS.items() if fact in facts}
        tags |= {f"tag.{tag}": "" for tag in spec.tags}
        labels = {
            "mlflow.runName": spec.name[: limits.LONGEST_NAME] if spec.named else None,
            "mlflow.note.content": spec.notes,
            "group": spec.group,
            "job_type": spec.job_type,
        }
        tags |= {name: value for name, value in labels.items() if value}
        self._run.set_tags(tags)
        self._keep_whole(tags, limits.LONGEST_TAG)

    def send_observations(self, observations: Sequence[Observation]) -> None:
        try:
            self._system_figures.send(
                self._run.metric(
                    f"system/{observation.host}/{name}", value, observation.record.time, observation.number
                )
                for observation in observations
                if isinstance(observation.record, System)
                for name, value in observation.record.data.items()
            )
        except RejectedError as error:
            self._leave_out_field("system figures", error)

    def send_alert(self, news: AlertMessage) -> None:
        self._run.set_tags({f"ranklog.alert.{news.title or news.kind}": news.text})

    def close(self, outcome: Outcome | None) -> None:
        self._send_texts()
        if self._waiting_texts:
            raise BusyError("text is still on its way", retry_after=0.01)
        if outcome is None:
            return
        failure = outcome.failure
        self._run.set_tags(
            {
                "ranklog.state": outcome.state,
                "ranklog.failure": failure.headline if failure else "none",
                "ranklog.failure.rank": "none" if not failure or failure.rank is None else str(failure.rank),
            }
        )
        self._run.end(_STATUS[outcome.state], outcome.ended)

    def _send_texts(self) -> None:
        """Send the waiting texts, a request each. Stop before the supervisor would take the call for a hang."""
        deadline = time.monotonic() + self.target.timeout / 4
        for (number, key), entry in list(self._waiting_texts.items()):
            self._put([layout.text(key, entry.step, str(entry.data[key]))], entry, key)
            del self._waiting_texts[number, key]
            if time.monotonic() > deadline:
                break
        self.held_up = None
        self._confirm()

    def _confirm(self) -> None:
        first_waiting = next(iter(self._waiting_texts.values()), None)
        self.confirmed = first_waiting.number - 1 if first_waiting else self._sent

    def _send_config(self, config: Mapping[str, str]) -> dict[str, str]:
        """A param cannot change, so return the tags that say what some have become."""
        run = self._run
        names = {key: run.param_names.of(key) for key in config}
        params = {key: limits.fitted(text, limits.LONGEST_PARAM) for key, text in config.items()}
        run.add_params({names[key]: value for key, value in params.items()})
        changed = {
            key: text
            for key, text in config.items()
            if params[key] != run.params[names[key]] or run.has_tag(f"config.{key}")
        }
        self._keep_whole({key: text for key, text in config.items() if key not in changed}, limits.LONGEST_PARAM)
        return {f"config.{key}": text for key, text in changed.items()}

    def _keep_whole(self, texts: Mapping[str, str], longest: int) -> None:
        """What does not fit in its param or tag is also a file."""
        for key, text in texts.items():
            if len(text) > longest and self._long_values.get(key) != text:
                self._put([layout.long_value(key, text)], f"the end of {key}")
                self._long_values[key] = text

    def _put(self, files: Iterable[layout.Placed], what: Entry | StoredFiles | str, key: str | None = None) -> bool:
        """Return whether all have arrived."""
        is_whole = True
        for placed in files:
            try:
                self._artifacts.put(placed)
            except RejectedError as error:
                reason = self._artifacts.objection or "MLflow did not take it as a file"
                detail = placed.path if self._artifacts.objection else f"{placed.path}: {error}"
                self.leave_out(what, reason, keys=None if key is None else [key], detail=detail)
                is_whole = False
        return is_whole

    def _leave_out_field(self, what: str, error: RejectedError) -> None:
        self.leave_out(what, "MLflow refused it", detail=str(error))
