"""Where text, media and each version of a file lie among a run's artifacts."""

import json
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ranklog._contract.records import Blob, Media

from ...model.jsonable import plain
from ...model.saves import EARLIER_FILES, by_version
from ...store.journal import StoredFiles
from .. import content
from . import limits

TEXT = "text"
MEDIA = "media"
LONG_VALUES = "long-values"
FILES = "files"
ARTIFACTS = "artifacts"


class Placed(NamedTuple):
    """One file, and its path."""

    path: str
    content: Blob | bytes


def folder_of(key: str) -> str:
    return limits.path(limits.name(key))


def text(key: str, step: int, value: str) -> Placed:
    return Placed(f"{TEXT}/{folder_of(key)}/{step}.txt", value.encode())


def long_value(name: str, value: str) -> Placed:
    return Placed(f"{LONG_VALUES}/{limits.path(name + '.txt')}", value.encode())


def media(key: str, step: int, items: Sequence[Media]) -> Iterator[Placed]:
    for number, item in enumerate(items):
        stem = f"{MEDIA}/{folder_of(key)}/{step}-rank{item.rank}-{number}"
        if item.text is not None:
            yield Placed(stem + (".json" if item.kind == "histogram" else ".txt"), item.text.encode())
        if item.caption:
            yield Placed(f"{stem}.caption.txt", item.caption.encode())
        for place, blob in enumerate(item.files):
            name = f"{stem}-{place}" if place else stem
            yield Placed(name + content.extension(blob), blob)


def versions_up_to(item: StoredFiles, saves: Sequence[StoredFiles]) -> list[list[StoredFiles]]:
    """For each version, the saves that have its content. Later saves never change the numbers."""
    return by_version(save for save in saves if save.number <= item.number and series_of(save) == series_of(item))


def series_of(item: StoredFiles) -> str:
    """The saves that are versions of one another have this path in common."""
    name = limits.path(item.record.name)
    if item.record.type is not None:
        return f"{ARTIFACTS}/{name}"
    return f"{FILES}/rank{item.rank}/{name}" if item.contested else f"{FILES}/{name}"


def newest_file(item: StoredFiles) -> list[Placed]:
    return [Placed(series_of(item), blob) for blob in item.record.files]


def earlier_file(item: StoredFiles, version: int) -> list[Placed]:
    name = series_of(item).removeprefix(f"{FILES}/")
    return [Placed(f"{EARLIER_FILES}/v{version}/{name}", blob) for blob in item.record.files]


def artifact_folder(item: StoredFiles, version: int) -> str:
    return f"{series_of(item)}/v{version}"


def artifact(item: StoredFiles, version: int) -> list[Placed]:
    return [Placed(f"{artifact_folder(item, version)}/{limits.path(blob.name)}", blob) for blob in item.record.files]


def about_artifact(saves: Sequence[StoredFiles], version: int) -> Placed:
    """What each call that saved this version said of it."""
    fields = "type", "aliases", "step", "description", "metadata"
    said = [{field: getattr(save.record, field) for field in fields} for save in saves]
    return Placed(f"{artifact_folder(saves[0], version)}.json", json.dumps(plain(said), indent=2).encode())
