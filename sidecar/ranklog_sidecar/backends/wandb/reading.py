"""Reads a run back with W&B's public API."""

import contextlib
import hashlib
import json
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import unquote

import wandb

from ranklog._base import suppress

from ...store.journal import Entry, StoredFiles
from .. import content
from ..interface import BackendError, Target
from ..reading import MEDIA, File, ReadBack, Value
from . import media, names, originals, server
from .mark import MARK, Mark
from .steps import FROM_THE_START, WandbSteps

_PAGE = 1000
_LONGEST_PAGE = 2**31 - 1
_NO_STEP = -1
_FILLED_IN = "_step", "_timestamp", "_runtime"


class WandbRun(ReadBack):
    """A value's step is the training step: W&B's own for an intercepted script, and else `global_step`."""

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        url = target.destination.url or wandb.Settings().base_url
        server.check_key(url, target.key or "")  # the SDK would retry for long, and then blame its own process
        with _explaining():
            api = wandb.Api({"base_url": url}, timeout=int(target.timeout / 4) or 1, api_key=target.key)
            self._run: Any = api.run(_path(target))
        stretches = Mark(self._run.rawconfig.get(MARK), next_step=0).stretches(target)
        self._steps = WandbSteps(stretches or FROM_THE_START, own=target.spec.whole_rows)
        self._media_files: set[str] = set()
        """Those that the rows refer to."""

    def values(self) -> Iterator[Value]:
        with _explaining():
            for row in self._run.scan_history(page_size=self._steps_per_page(), use_cache=False):
                step = row["_step"] if self._steps.own else row.pop(names.STEP, _NO_STEP)
                for key, value in _leaves(row):
                    if value is not None and key not in _FILLED_IN:  # None fills a column's gaps
                        self._media_files.update(_files_of(value))
                        yield Value(key, step if isinstance(step, int) else _NO_STEP, _comparable(value))

    def expected_values(self, entries: Iterable[Entry]) -> Iterator[Value]:
        own = self._steps.own
        for entry in entries:
            step = self._steps.of(entry) if own else entry.step
            for key, value in names.renamed(entry.data, own_steps=own).items():
                if isinstance(value, list) and own and value[0].original:
                    for name, item in originals.columns(key, value).items():
                        if (made := json.loads(originals.text_of(item))) is not None:
                            yield Value(name, step, _comparable(made), entry.number)
                elif isinstance(value, list):
                    yield from (Value(name, step, MEDIA, entry.number) for name in media.column_names(key, value))
                elif key not in _FILLED_IN:
                    yield Value(key, step, value, entry.number)

    def files(self) -> Iterator[File]:
        with _explaining():
            for file in self._run.files(per_page=_PAGE):
                if file.md5 not in (None, "0"):  # W&B lists a file as soon as its upload is announced
                    yield File(file.name, "" if file.name in self._media_files else file.md5)
            for artifact in self._run.logged_artifacts():
                yield File(_artifact_name(artifact.name.rpartition(":")[0], artifact.digest))

    def expected_files(self, stored: Iterable[StoredFiles]) -> Iterator[File]:
        """W&B keeps a file's last content, and one version of an artifact for each content."""
        newest: dict[str, StoredFiles] = {}
        for item in stored:
            if item.record.type is None:
                newest[names.file_name(item, own_steps=self._steps.own)] = item
            elif (original := item.record.original) and self._steps.own:
                yield File(_artifact_name(item.record.name, original.digest.partition("/")[0]), number=item.number)
            else:
                name = _artifact_name(content.artifact_name(item.record.name), self._manifest_digest(item))
                yield File(name, number=item.number)
        for name, item in newest.items():
            yield File(name, self._md5(item.record.files[0].sha256), item.number)
        yield from map(File, sorted(self._media_files))

    def _steps_per_page(self) -> int:
        """A page is a range of steps, and a script's steps may count tokens."""
        rows = max(1, self._run.historyLineCount or 1)
        return min(_LONGEST_PAGE, _PAGE * max(1, int(self._run.lastHistoryStep) // rows))

    def _manifest_digest(self, item: StoredFiles) -> str:
        digests = {content.safe_path(blob.name): self._md5(blob.sha256) for blob in item.record.files}
        lines = "".join(f"{path}:{digest}\n" for path, digest in sorted(digests.items()))
        return hashlib.md5(f"wandb-artifact-manifest-v1\n{lines}".encode(), usedforsecurity=False).hexdigest()

    def _md5(self, sha256: str) -> str:
        with suppress(FileNotFoundError):  # then it was left out, or sent from another machine
            return self.target.blobs.md5(sha256)
        return ""


def _leaves(row: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in row.items():
        if isinstance(value, dict) and value and "_type" not in value:
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _comparable(value: Any) -> Any:
    return MEDIA if isinstance(value, dict | list) else value


def _path(target: Target) -> str:
    """The page's URL names the entity, which the job may have left to W&B. It ends in ENTITY/PROJECT/runs/ID."""
    entity = target.destination.owner
    project = target.project
    if target.known_url:
        entity, project = map(unquote, target.known_url.split("/")[-4:-2])
    return "/".join(filter(None, (entity, project, target.id)))


def _artifact_name(name: str, digest: str) -> str:
    return f"the artifact {name} with the digest {digest}"


def _files_of(value: Any) -> list[str]:
    if not isinstance(value, dict):
        return []
    listed = (value.get(field) for field in ("audio", "videos", "html"))
    paths = [path for items in listed if isinstance(items, list) for item in items for path in _files_of(item)]
    return [*paths, *value.get("filenames", ()), *([value["path"]] if "path" in value else [])]


@contextlib.contextmanager
def _explaining() -> Iterator[None]:
    try:
        yield
    except (wandb.Error, ValueError) as error:
        cause = str(error).partition("\n")[0][:300]
        raise BackendError(f"W&B did not give the run back: {cause}") from None
