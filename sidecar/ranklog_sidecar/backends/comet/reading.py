"""Reads a run back with Comet's own API client."""

import html
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

import comet_ml

from ranklog._backends.comet import CLOUD

from ...store.journal import Entry, StoredFiles
from .. import content
from ..interface import BackendError, Target
from ..reading import MEDIA, File, ReadBack, Value
from . import assets, messages, uploads
from .arrivals import comparable
from .errors import explaining
from .keys import experiment_key
from .starting import configure_sdk

_SAMPLED_ABOVE = 15_000
_HEADING = re.compile(r"<h3>([^<]{1,1000}), step (-?\d+)</h3>")


class CometReadBack(ReadBack):
    """Of media it sees that they have arrived, and of files their sizes."""

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        configure_sdk(target)
        self._key = experiment_key(target)
        with explaining():
            self._api = comet_ml.API(api_key=target.key, cache=False)
            self._experiment = self._api.get_experiment_by_key(self._key)
        if self._experiment is None:
            raise BackendError(f"Comet has no experiment {self._key}")
        self._held: Counter[str] = Counter()
        self._expected: Counter[str] = Counter()
        self._saves: defaultdict[str, dict[str, str]] = defaultdict(dict)
        """For each artifact that is expected, how its versions are called here, by their marks."""

    def values(self) -> Iterator[Value]:
        media = (asset for entry in self.target.entries() for _, asset in messages.media(self.target, entry))
        carried = {assets.id_in(asset.message) for asset in media if asset.message}
        with explaining():
            for summary in self._experiment.get_metrics_summary() or ():
                name = summary["name"]
                points = self._experiment.get_metrics(name)
                self._held[name] = len(points)
                for point in points:
                    if point.get("step") is not None and not _may_be_cut(point["metricValue"]):
                        yield Value(name, point["step"], comparable(point["metricValue"]))
            for asset in self._experiment.get_asset_list() or ():
                if key := assets.key_in(asset.get("metadata")):
                    yield Value(key, asset["step"], MEDIA)
                elif asset.get("assetId") in carried:
                    yield Value(_by_id(asset["assetId"]), 0, MEDIA)
            for name, step in _HEADING.findall(self._experiment.get_html() or ""):
                yield Value(html.unescape(name), int(step), MEDIA)
        self._note_sampling()

    def expected_values(self, entries: Iterable[Entry]) -> Iterator[Value]:
        for entry in entries:
            for message in messages.metrics(self.target, [entry]):
                name = messages.shown_name(message)
                value = message.metric["metricValue"]
                step = message.metric["step"]
                self._expected[name] += 1
                if step is not None and not _may_be_cut(value):
                    yield Value(name, step, comparable(value), entry.number)
            for key, value in entry.data.items():
                if messages.is_cut(value):  # so it is whole only in the journal
                    yield Value(key, entry.step, str(value), entry.number)
            for key, asset in messages.media(self.target, entry):
                if asset.message is None:
                    yield Value(asset.name if asset.type == "html" else key, entry.step, MEDIA, entry.number)
                elif id := assets.id_in(asset.message):
                    yield Value(_by_id(id), 0, MEDIA, entry.number)
        self._note_sampling()

    def files(self) -> Iterator[File]:
        with explaining():
            for asset in self._experiment.get_asset_list() or ():
                yield File(asset["fileName"], str(asset["fileSize"]))
        rest = self._api._client
        workspace = self._experiment.workspace
        for artifact, saves in self._saves.items():
            for mark, version in uploads.versions_of(rest, workspace, artifact).items():
                if mark in saves:
                    for name, size in uploads.files_of(rest, workspace, artifact, version["version"]).items():
                        yield File(f"{saves[mark]}/{name}", str(size))

    def expected_files(self, stored: Iterable[StoredFiles]) -> Iterator[File]:
        """A plain file takes the place of an earlier one of its name."""
        newest: dict[str, File] = {}
        for item in stored:
            folder = ""
            if item.record.type == CLOUD and item.record.original:
                continue  # Comet lists no scene's files
            if item.record.type is not None:
                artifact = content.artifact_name(item.record.name)
                folder = f"{artifact} (save {item.number})"
                self._saves[artifact][uploads.mark_of(self._key, item)] = folder
            for blob, asset in zip(item.record.files, assets.of_files(self.target, item), strict=True):
                if asset.message and asset.message["type"] != assets.UPLOAD:
                    continue  # it is no file on Comet
                name = f"{folder}/{asset.name}" if folder else asset.name
                newest[name] = File(name, str(blob.size), item.number)
        yield from newest.values()

    def _note_sampling(self) -> None:
        """Past its limit Comet keeps a sample of a metric, unless the server is set to keep all."""
        long = (name for name, count in self._expected.items() if count > _SAMPLED_ABOVE)
        self.sampled = {name for name in long if 0 < self._held[name] <= _SAMPLED_ABOVE}


def _by_id(id: str) -> str:
    """An intercepted script's image has no key on Comet."""
    return f"the asset {id}"


def _may_be_cut(value: object) -> bool:
    return isinstance(value, str) and len(value) == messages.LONGEST_TEXT
