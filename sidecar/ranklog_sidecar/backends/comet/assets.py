"""Media and files as Comet's own kinds of asset."""

import csv
import html
import itertools
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from comet_ml.data_structure import Histogram

from ranklog._base import suppress
from ranklog._contract.records import Blob, Media

from ...store.journal import StoredFiles
from .. import content
from ..interface import AlertMessage, Target

UNREADABLE = "unreadable"
"""In place of a type, for content that is gone or that ranklog's client never makes."""
UPLOAD = "file_upload"
_ASSET = "_asset"
"""Up to format 3, a file's metadata held how an intercepted script had uploaded it."""
_TYPES = {"histogram": "histogram3d", "text": "text-sample", "table": "dataframe"}
_scratch = itertools.count()


class Asset(NamedTuple):
    """One file to upload."""

    path: Path
    name: str
    type: str = "asset"
    step: int | None = None
    metadata: dict[str, Any] | None = None
    fields: Mapping[str, Any] = {}
    """More of the upload's own."""
    origin: str = ""
    """Tells it from all else in the run, and is the same at every try."""
    message: dict[str, Any] | None = None
    """The fields of the message that an intercepted script's own SDK made. They say how it is sent."""


def of_media(target: Target, key: str, step: int, items: Sequence[Media]) -> Iterator[Asset]:
    """An asset of type `html` belongs in the experiment's HTML tab."""
    if target.spec.written_for == "comet" and items[0].original:
        yield from _of_originals(target, key, step, items)
        return
    for number, item in enumerate(items):
        siblings = [n for n, other in enumerate(items) if other.rank == item.rank]
        name = content.safe_path(key[:80])
        if any(other.rank for other in items):
            name += f"/rank{item.rank}"
        if len(siblings) > 1:
            name += f"/{siblings.index(number)}"
        facts = {"key": key, "rank": item.rank} | ({"caption": item.caption} if item.caption else {})
        kind = _TYPES.get(item.kind, item.kind)
        if item.kind in ("image", "audio", "video"):
            path = content.with_extension(target, item.files[0])
            suffix = "" if target.spec.written_for == "comet" else path.suffix
            yield Asset(path, name + suffix, kind, step, facts)
            continue
        path = target.directory / f"asset-{next(_scratch)}"
        try:
            images = _write(target, item, path, f"{name}, step {step}")
        except (ValueError, TypeError, LookupError, FileNotFoundError):
            yield Asset(path, name, UNREADABLE, step)
            continue
        yield Asset(path, f"{name}.csv" if item.kind == "table" else name, kind, step, facts)
        for blob in images:
            yield Asset(content.with_extension(target, blob), _cell_name(blob), "image", step, facts)


def _of_originals(target: Target, key: str, step: int, items: Sequence[Media]) -> Iterator[Asset]:
    """What several ranks have logged alike goes once."""
    for item in {item.files: item for item in reversed(items) if item.files}.values():
        if (message := _message(item.original.json if item.original else "")) is None:
            yield Asset(target.directory, key, UNREADABLE, step)
        else:
            yield Asset(content.with_extension(target, item.files[0]), key, item.kind, step, message=message)


def original_of(target: Target, item: StoredFiles) -> dict[str, Any] | None:
    if item.record.original is None or target.spec.written_for != "comet":
        return None
    return _message(target.blobs.checked(item.record.original.record.sha256).read_bytes())


def id_in(message: Mapping[str, Any]) -> str | None:
    given = message.get("additional_params") or {}
    return next((str(given[name]) for name in ("assetId", "imageId", "audioId") if name in given), None)


def _message(text: str | bytes) -> dict[str, Any] | None:
    """A client may have sent anything."""
    with suppress(ValueError, TypeError, RecursionError):
        message = {"type": None, **json.loads(text)}
        given = message["additional_params"] = {**(message.get("additional_params") or {})}
        given |= {name: content.safe_path(str(given[name])) for name in ("fileName", "groupingName") if given.get(name)}
        return message
    return None


def of_files(target: Target, item: StoredFiles, folder: str = "") -> Iterator[Asset]:
    """It does not check the content, which `verify` needs no more once it has left the cache."""
    original = original_of(target, item)
    for blob in item.record.files:
        name = content.file_name(item) if item.record.type is None else content.safe_path(f"{folder}/{blob.name}")
        path = target.blobs.path(blob.sha256)
        metadata = dict(item.record.metadata)
        if original and item.record.type is None:
            linked = content.with_extension(target, blob) if path.exists() else path
            yield Asset(linked, content.safe_path(blob.name), origin=origin_of(item), message=original)
        elif original:
            own = (original.get("assets") or {}).get(blob.name) or {}
            yield Asset(path, name, metadata=own.get("metadata"), origin=origin_of(item))
        elif isinstance(given := metadata.pop(_ASSET, None), dict):  # as the script's own SDK would have sent it
            fields = {
                field: given[field] for field in ("epoch", "context", "groupingName", "overwrite") if field in given
            }
            if fields.get("groupingName"):  # a model's folder
                fields["groupingName"] = content.safe_path(str(fields["groupingName"]))
            yield Asset(
                path=path,
                name=content.safe_path(blob.name),
                type=str(given.get("type", "asset")),
                step=given.get("step"),
                metadata=metadata or None,
                fields=fields,
                origin=origin_of(item),
            )
        else:
            yield Asset(path, name, metadata={"rank": item.rank}, origin=origin_of(item))


def origin_of(item: StoredFiles) -> str:
    return f"{item.number}/{item.record.time}"


def key_in(metadata: str | None) -> str | None:
    """The key under which an asset was logged as media, from the metadata that Comet gives back."""
    with suppress(ValueError, TypeError, KeyError):  # a file, with any metadata or none
        facts = json.loads(metadata or "")
        return str(facts["key"]) if "rank" in facts else None
    return None


def of_alert(target: Target, news: AlertMessage) -> Asset:
    path = target.directory / f"asset-{next(_scratch)}"
    path.write_text(f"{news.kind}: {news.text}", encoding="utf-8")
    origin = f"{news.step}/{news.title}/{news.text}"
    return Asset(path, f"ranklog/{news.kind}", _TYPES["text"], news.step, {"alert": news.kind}, origin=origin)


def _write(target: Target, item: Media, path: Path, title: str) -> Sequence[Blob]:
    """Return the images that a table's cells name."""
    if item.kind == "table":
        names, rows = content.read_table(target, item)
        with path.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([names, *map(_with_names, rows)])
        return item.files[1:]
    if item.kind == "html":
        markup = target.blobs.checked(item.files[0].sha256).read_text(errors="replace")
        text = f"<h3>{html.escape(title)}</h3>{markup}"
    elif item.kind == "histogram":
        counts, edges = json.loads(item.text or "")
        histogram = Histogram()  # Comet's bins are fixed, so each of ours goes in at its middle
        histogram.add([(low + high) / 2 for low, high in itertools.pairwise(edges)], list(map(round, counts)))
        text = json.dumps(histogram.to_json())
    else:
        text = item.text or ""
    path.write_text(text, encoding="utf-8")
    return ()


def _with_names(cells: list[Any]) -> list[Any]:
    return [_with_name(cell) for cell in cells]


def _with_name(cell: Any) -> Any:
    if isinstance(cell, Blob):
        return _cell_name(cell)
    return _with_names(cell) if isinstance(cell, list) else cell


def _cell_name(blob: Blob) -> str:
    return f"table-{blob.sha256[:12]}{content.extension(blob)}"
