"""Takes what the SDK has made of a logged value. A number or a short text is ours; all else keeps its original."""

import json
import math
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ..._base.masking import mask_data_in
from ..._contract.checks import LARGEST_INTEGER
from ..._contract.limits import Limits
from ..._log import dtensor, media, values

KeyPath = tuple[str, ...]

FILLED_IN = frozenset({"_step", "_runtime", "_timestamp"})
"""W&B sets the first two whatever the script says, and the third unless the script does."""
_DEEPEST = 64
_LONGEST_PREVIEW = 4000
_SINGLE: dict[str, Any] = {"image-file": "image", "audio-file": "audio", "video-file": "video", "html-file": "html"}
_LISTS = "audio", "videos", "html"


def plain_leaves(data: dict[Any, Any], limits: Limits, above: KeyPath = ()) -> dict[KeyPath, Any] | None:
    """A call's values by their paths, if all are numbers or short texts, which need not go through the SDK."""
    found: dict[KeyPath, Any] = {}
    for key, value in data.items():
        if type(key) is not str or not key or key in FILLED_IN:
            return None
        path = *above, key
        if type(value) is dict:
            inner = plain_leaves(value, limits, path) if value and len(above) < _DEEPEST else None
            if inner is None or "_type" in value:
                return None
            found |= inner
        elif _is_plain(value, limits):
            found[path] = value
        elif dtensor.is_sharded(value):  # the SDK would read one rank's part, or start a collective
            found[path] = value.cpu() if values.is_on_device(value) else value
        elif number := values.as_numbers({key: value}, limits):
            found[path] = number[key]
        else:
            return None
    return found


def leaves(path: KeyPath, value: Any) -> Iterator[tuple[KeyPath, Any]]:
    """W&B takes a nested dict apart, and so do we, so that the ranks' numbers in it are reduced."""
    if isinstance(value, dict) and value and "_type" not in value and all(value) and len(path) < _DEEPEST:
        for key, item in value.items():
            yield from leaves((*path, key), item)
    else:
        yield path, value


def files_in(value: Any, folder: Path) -> Iterator[str]:
    """The names of the run's media that a value refers to."""
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        for item in items:
            yield from files_in(item, folder)
    elif type(value) is str and value.startswith("media/") and "/../" not in value and os.path.isfile(folder / value):
        yield value


def loggable(value: Any, folder: Path, tables: Mapping[str, Any], limits: Limits) -> Any:
    """`tables` has those with images, by the id of their artifact."""
    if _is_plain(value, limits):
        return value
    text = json.dumps(mask_data_in(value))
    files = {name: folder / name for name in files_in(value, folder)}
    items = _known_media(value, files, tables) if isinstance(value, dict) else []
    preview = value if isinstance(value, str) else text
    first, *others = items or [media.Text(preview[: min(_LONGEST_PREVIEW, limits.string_bytes // 4)])]
    return [media.WithOriginal(first, text, files), *others]


def table_with_images(content: Mapping[str, Any], files: Mapping[str, Path]) -> media.Table:
    """Only a table's artifact has the images in its cells."""

    def cell(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(cell, value))
        is_image = isinstance(value, dict) and value.get("_type") == "image-file" and value.get("path") in files
        return media.Image(files[value["path"]]) if is_image else value

    return media.Table(content["columns"], [list(map(cell, row)) for row in content["data"]])


def _is_plain(value: Any, limits: Limits) -> bool:
    if type(value) is str:
        return 4 * len(value) <= limits.string_bytes or len(value.encode(errors="replace")) <= limits.string_bytes
    return type(value) is float or (type(value) is int and abs(value) <= LARGEST_INTEGER)


def _known_media(value: dict[str, Any], files: Mapping[str, Path], tables: Mapping[str, Any]) -> list[Any]:
    """What the page and the other backends can show of it."""
    kind = value.get("_type")
    path = files.get(str(value.get("path")))
    if kind in _SINGLE and path:
        return [media.File(_SINGLE[kind], path, value.get("caption"))]
    if kind in ("table-file", "incremental-table-file") and path:
        artifact = str(value.get("artifact_path")).partition("://")[2].partition("/")[0]
        return [tables.get(artifact) or media.File("table", path)]
    if kind == "images/separated":
        captions = dict(enumerate(value.get("captions") or ()))
        names = enumerate(value.get("filenames", ()))
        return [media.File("image", files[name], captions.get(number)) for number, name in names if name in files]
    if kind in _LISTS and isinstance(items := value.get(kind), list):
        return [each for item in items if isinstance(item, dict) for each in _known_media(item, files, tables)]
    if kind == "histogram" and "bins" in value and all(map(math.isfinite, [*value["values"], *value["bins"]])):
        histogram = media.Histogram(np_histogram=(value["values"], value["bins"]))
        return [histogram] if histogram.is_valid else []
    return []
