"""Reads a run back from MLflow, for `ranklog verify`."""

import hashlib
import math
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from ...model.saves import EARLIER_FILES
from ...store.journal import Entry, StoredFiles
from ..interface import BackendError, Target
from ..reading import MEDIA, File, ReadBack, Value
from . import layout
from .artifacts import Artifacts
from .run import MlflowRun, identity
from .store import TrackingStore

_AT_A_STEP = re.compile(r"[^/]+/(?P<folder>.+)/(?P<step>-?\d+)[-.][^/]*")


class MlflowReadBack(ReadBack):
    """Text and files are fetched and compared. Of media, it tells which files are there."""

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        store = TrackingStore(target, may_create=False)
        if (found := store.find_run()) is None:
            raise BackendError("MLflow does not have the run")
        self._run = MlflowRun(store, found, leave_out=lambda *_: None)
        self._artifacts = Artifacts(store, found)

    def values(self) -> Iterator[Value]:
        for name in self._run.metrics_so_far():
            for each in self._run.history(name):
                yield Value(name, each.step, _finite(each.value))
        for path in self._artifacts.paths(layout.TEXT):
            if at := _AT_A_STEP.fullmatch(path):
                yield Value(
                    at["folder"], int(at["step"]), self._artifacts.fetch(path).read_bytes().decode(errors="replace")
                )
        for path in self._artifacts.paths(layout.MEDIA):
            if at := _AT_A_STEP.fullmatch(path):
                yield Value(path, int(at["step"]), MEDIA)

    def expected_values(self, entries: Iterable[Entry]) -> Iterator[Value]:
        points = set()
        by_path: dict[str, Value] = {}  # a later file at the same step takes the place of an earlier
        for entry in entries:
            for key, value in entry.data.items():
                if isinstance(value, str):
                    path = layout.text(key, entry.step, value).path
                    by_path[path] = Value(layout.folder_of(key), entry.step, value, entry.number)
                elif isinstance(value, list):
                    for path, _ in layout.media(key, entry.step, value):
                        by_path[path] = Value(path, entry.step, MEDIA, entry.number)
                elif identity(metric := self._run.metric(key, value, entry.time, entry.step)) not in points:
                    points.add(identity(metric))
                    yield Value(metric.key, entry.step, _finite(metric.value), entry.number)
        yield from by_path.values()

    def files(self) -> Iterator[File]:
        for folder in (layout.FILES, EARLIER_FILES, layout.ARTIFACTS):
            for path in self._artifacts.paths(folder):
                yield File(path, _sha256(self._artifacts.fetch(path)))

    def expected_files(self, stored: Iterable[StoredFiles]) -> Iterator[File]:
        series: defaultdict[str, list[StoredFiles]] = defaultdict(list)
        for item in stored:
            series[layout.series_of(item)].append(item)
        for saves in series.values():
            versions = layout.versions_up_to(saves[-1], saves)
            for number, (first, *_) in enumerate(versions):
                if first.record.type is not None:
                    files = layout.artifact(first, number)
                elif number < len(versions) - 1:
                    files = layout.earlier_file(first, number)
                else:
                    files = layout.newest_file(first)
                for placed, blob in zip(files, first.record.files, strict=True):
                    yield File(placed.path, blob.sha256, first.number)


def _finite(value: float) -> float:
    """A database stores an infinity as the largest number."""
    return math.copysign(sys.float_info.max, value) if math.isinf(value) else value


def _sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(2**20):
            digest.update(chunk)
    return digest.hexdigest()
