"""The Comet experiment, online and offline.

The SDK's public calls queue values and report success whatever becomes of them. So online, this
module uses the synchronous calls beneath them, which raise. They are undocumented: the version is
bounded in pyproject.toml, and the contract tests cover each one.
"""

import contextlib
import os
import threading
import time
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import comet_ml
from comet_ml.batch_utils import MessageBatchItem
from comet_ml.messages import InstalledPackagesMessage

from ...store.journal import Entry, Observation, StoredFiles
from .. import content, interface
from ..interface import BackendError, BusyError, Connection, Description, Outcome, RejectedError, StuckError, Target
from . import assets, messages, originals
from .arrivals import PointSender
from .assets import Asset
from .errors import FullError, asking, explaining
from .reading import CometReadBack
from .starting import start
from .uploads import Uploader

_MARK_EVERY = 30.0


class _Base(Connection):
    """What Comet cannot hold, online or offline."""

    def screen(self, entries: Sequence[Entry]) -> None:
        for entry in entries:
            if keys := [key for key, value in entry.data.items() if messages.is_cut(value)]:
                self.leave_out(entry, f"Comet cuts a text at {messages.LONGEST_TEXT:,} characters", keys=keys)

    def _check_content(self, item: StoredFiles) -> None:
        for blob in item.record.files:
            self.target.blobs.checked(blob.sha256)

    def _media(self, entry: Entry) -> Iterator[tuple[str, Asset]]:
        for key, asset in messages.media(self.target, entry):
            if asset.type == assets.UNREADABLE:
                self.leave_out(entry, "its content cannot be read", keys=[key])
            else:
                yield key, asset


class Offline(_Base):
    """Uploading an archive twice sends it twice, so each build starts over and replaces the last."""

    window = 20_000

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._description: Description | None = None
        self._adding = threading.Lock()

    def open(self, known: int) -> int:
        self._experiment = start(self.target)
        return 0

    def send(self, entries: Sequence[Entry]) -> None:
        for message in messages.metrics(self.target, entries):
            self._experiment._enqueue_message(message)
        for entry in entries:
            for _, asset in self._media(entry):
                self._add(asset)

    def send_observations(self, observations: Sequence[Observation]) -> None:
        for message in (*messages.lines(self.target, observations), *messages.samples(observations)):
            self._experiment._enqueue_message(message)

    def send_alert(self, news: interface.AlertMessage) -> None:
        if self.target.spec.written_for == "comet":
            self._experiment.log_other(*messages.other_for(news))
            return
        self._experiment.add_tags([news.kind])
        self._add(assets.of_alert(self.target, news))

    def upload(self, item: StoredFiles) -> None:
        """An archive cannot hold artifacts, so each version becomes a folder of assets."""
        self._check_content(item)
        for asset in assets.of_files(self.target, item, f"{item.record.name}/{item.number}"):
            self._add(asset)

    def _add(self, asset: Asset) -> None:
        if asset.message:
            try:
                self._experiment._enqueue_message(originals.as_message(asset))
            except (LookupError, TypeError) as error:  # a client may have sent anything
                self.leave_out(asset.name, "it is no message of Comet's SDK", detail=f"{asset.name}: {error!r}")
            return
        if asset.type == "html":
            self._experiment.log_html(asset.path.read_text(encoding="utf-8"))
            return
        with self._adding:  # the SDK keeps the step between calls
            facts = {"step": asset.step, "metadata": asset.metadata, "grouping_name": asset.fields.get("groupingName")}
            self._experiment._log_asset(str(asset.path), asset.name, asset_type=asset.type, **facts)

    def describe(self, description: Description) -> None:
        self._description = description

    def close(self, outcome: Outcome | None) -> None:
        experiment = self._experiment
        description = self._description
        assert description
        for _, message in messages.parameters(description):
            experiment._enqueue_message(message)
        experiment.log_others(messages.others(description))
        if graph := description.details.get("graph", {}).get("model"):
            experiment.set_model_graph(str(graph))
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
        archives = list(self.target.directory.glob("*.zip"))
        if len(archives) != 1 or not zipfile.is_zipfile(archives[0]):
            raise BackendError("Comet's SDK wrote no archive; is the disk full?")
        self.url = str(archives[0].replace(self.target.directory.parent / f"{experiment.get_key()}.zip"))


class Online(_Base):
    """Sends each batch and each asset to a Comet server, and waits for the answer."""

    read_back = CometReadBack

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._mark = f"ranklog/position/{target.journal}"
        self._marked = time.monotonic()
        self._said: dict[tuple[str, str], Any] = {}
        self._printed = 0
        """A retry must not repeat the lines up to this observation."""
        self._ended = False

    @staticmethod
    def check_key(url: str | None, key: str) -> bool:
        if url:
            os.environ["COMET_URL_OVERRIDE"] = url
        with explaining():
            comet_ml.API(api_key=key, cache=False).get_account_details()
        return True

    def open(self, known: int) -> int:
        target = self.target
        try:
            with explaining():
                self._experiment = start(target)
        except StuckError as error:
            raise StuckError(f"{error}. {interface.how_to_move(target.user, target.spec.id, 'comet')}") from None
        except RejectedError as error:  # no row is to blame
            raise BackendError(str(error)) from None
        if not self._experiment.alive:
            raise BackendError("Comet's SDK could not start the experiment")
        self._key = self._experiment.get_key()
        self.url = self._experiment.url
        self._connection = self._experiment.connection
        self._rest = self._experiment.rest_api_client
        self._metrics = PointSender(self._connection.log_metrics_batch, self._rest, self._key)
        self._samples = PointSender(self._connection.log_metrics_batch, self._rest, self._key)
        self._uploader = Uploader(target, self._experiment)
        others = {} if known and target.spec.named else self._others()
        self._has_earlier_name = "Name" in others
        # The mark is where another machine's `ranklog sync` of this journal stopped.
        self.confirmed = known or int(float(others.get(self._mark, 0)))
        return self.confirmed

    def send(self, entries: Sequence[Entry]) -> None:
        with self._blaming():
            self._metrics.send(list(messages.metrics(self.target, entries)))
        self.confirmed = entries[-1].number

    def attach(self, entry: Entry) -> None:
        for key, asset in self._media(entry):
            with self._refusable(entry, f"{asset.name} at step {asset.step}", key):
                self._uploader.add(asset)

    def send_observations(self, observations: Sequence[Observation]) -> None:
        unprinted = [observation for observation in observations if observation.number > self._printed]
        if lines := list(map(MessageBatchItem, messages.lines(self.target, unprinted))):
            with self._refusable("console lines"):
                self._rest.send_stdout_batch(lines, self._key)
        self._printed = observations[-1].number
        with self._refusable("system figures"):
            self._samples.send(list(messages.samples(observations)))

    def send_alert(self, news: interface.AlertMessage) -> None:
        if self.target.spec.written_for == "comet":
            self._log_other(*messages.other_for(news))
            return
        with self._refusable(f"the alert {news.kind}"):
            self._connection.add_tags([news.kind])
            self._uploader.add(assets.of_alert(self.target, news))

    def upload(self, item: StoredFiles) -> None:
        self._check_content(item)
        with self._refusable(item, item.record.name):
            if item.record.type is None:
                self._uploader.add(next(assets.of_files(self.target, item)), overwrite=True)
            else:
                self._uploader.add_artifact(item)

    def holds(self, item: StoredFiles) -> bool:
        self._remove_links(item)
        return True

    def fetch(self, item: StoredFiles) -> Iterable[bytes]:
        asset = next(assets.of_files(self.target, item))
        self._remove_links(item)
        return self._uploader.content_of(asset)

    def stream_file(self, name: str, size: int, chunks: Iterator[bytes]) -> None:
        with self._refusable("an earlier version of a file", name):
            self._uploader.stream_file(name, size, chunks)

    def _remove_links(self, item: StoredFiles) -> None:
        """`assets.of_files` makes them for an upload. They would keep evicted content on the disk."""
        for blob in item.record.files:
            content.path_with_extension(self.target, blob).unlink(missing_ok=True)

    @contextlib.contextmanager
    def _blaming(self) -> Iterator[None]:
        """A RejectedError comes out only if the server takes other requests."""
        try:
            with explaining():
                yield
        except FullError:
            raise
        except RejectedError as error:
            try:
                with explaining():
                    self._connection.log_metrics_batch([])
            except RejectedError:
                raise BusyError(str(error)) from None
            raise

    @contextlib.contextmanager
    def _refusable(self, what: Entry | StoredFiles | str, name: str = "", key: str | None = None) -> Iterator[None]:
        keys = None if key is None else [key]
        try:
            with self._blaming():
                yield
        except RejectedError as error:
            self.leave_out(what, str(error), keys=keys, detail=name)

    def _describe_job(self, facts: dict[str, Any]) -> None:
        if not facts or not self._is_news("job", "", facts):
            return
        setters = {"host": "hostname", "python": "python_version", "packages": "installed_packages"}
        with self._refusable("the job's description"):
            for name in ("command", "executable", "host", "user", "python", "packages"):
                if name in facts:
                    getattr(self._rest, f"set_experiment_{setters.get(name, name)}")(self._key, facts[name])
            if "git_commit" in facts:
                git = [facts.get(name) for name in ("git_branch", "git_commit", "git_remote")]
                self._rest.set_experiment_git_metadata(self._key, None, None, *git)
        self._said["job", ""] = facts

    def describe(self, description: Description) -> None:
        news = {key: m for key, m in messages.parameters(description) if self._is_news("parameter", key, m.param)}
        parameters = list(news.values())
        for first in range(0, len(parameters), self.window):
            with self._refusable("parameters"):
                self._connection.log_parameters_batch(
                    list(map(MessageBatchItem, parameters[first : first + self.window]))
                )
        self._said |= {("parameter", key): message.param for key, message in news.items()}
        if description.spec.tags and self._is_news("tags", "", description.spec.tags):
            with self._refusable("tags"):
                self._connection.add_tags(list(description.spec.tags))
            self._said["tags", ""] = description.spec.tags
        self._describe_job(description.environment)
        if (graph := description.details.get("graph", {}).get("model")) and self._is_news("graph", "", graph):
            with self._refusable("the model's graph"):
                self._rest.set_experiment_model_graph(self._key, str(graph))
            self._said["graph", ""] = graph
        others = messages.others(description)
        if self._has_earlier_name and not description.spec.named:
            del others["Name"]
        for name, value in others.items():
            self._log_other(name, value)
        if time.monotonic() - self._marked > _MARK_EVERY:
            self._log_other(self._mark, description.position)
            self._marked = time.monotonic()

    def close(self, outcome: Outcome | None) -> None:
        self._log_other(self._mark, self.confirmed)
        if outcome is None:
            return
        failure = outcome.failure
        if failure and not self._ended:
            with self._refusable("the traceback"):
                self._rest.log_experiment_output(self._key, f"{failure.message}\n", stderr=True, timestamp=time.time())
        with self._refusable("the run's state"):
            if not self._ended:
                self._ended = True
                self._experiment.end()
            # After end(), which reports a clean finish whether or not the server hears it.
            self._rest.update_experiment_error_status(self._key, False, failure and failure.headline, bool(failure))

    def _others(self) -> dict[str, str]:
        found = asking(lambda: self._rest.get_experiment_others_summaries(self._key))
        return {other["name"]: other.get("valueCurrent") for other in found.get("values", [])}

    def _is_news(self, kind: str, name: str, value: Any) -> bool:
        return (kind, name) not in self._said or self._said[kind, name] != value

    def _log_other(self, name: str, value: Any) -> None:
        if self._is_news("other", name, value):
            with self._refusable(name):
                self._rest.log_experiment_other(self._key, name, value)
            self._said["other", name] = value
