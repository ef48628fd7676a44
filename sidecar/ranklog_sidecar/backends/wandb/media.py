"""Media as W&B's own types."""

import html
import json
from collections.abc import Sequence
from typing import Any

import wandb

from ranklog._contract.records import Blob, Media

from .. import content
from ..interface import Target

_LISTED = ("image", "audio", "video", "html")


def columns(target: Target, key: str, items: Sequence[Media]) -> dict[str, Any]:
    """Kinds that W&B shows in a list share the key. Several tables or histograms get KEY/rankN."""
    if all(item.kind == "text" for item in items):
        return {key: wandb.Table(columns=["rank", "text"], data=[[item.rank, item.text] for item in items])}
    values = [_native(target, item, content.label(item, items)) for item in items]
    if len(items) == 1:
        return {key: values[0]}
    if len({item.kind for item in items}) == 1 and items[0].kind in _LISTED:
        return {key: values}
    apart = len({item.rank for item in items}) == len(items)
    return {f"{key}/rank{item.rank}" + f"/{n}" * (not apart): values[n] for n, item in enumerate(items)}


def bind(run: Any, values: dict[str, Any], step: int) -> None:
    """Upload the files of a row that the server has already."""
    for key, value in values.items():
        for item in value if isinstance(value, list) else [value]:
            if hasattr(item, "bind_to_run"):
                item.bind_to_run(run, key, step)


def _native(target: Target, item: Media, label: str | None) -> Any:
    if item.kind == "histogram":
        return wandb.Histogram(np_histogram=tuple(json.loads(item.text or "")))
    if item.kind == "text":
        return item.text
    if item.kind == "table":
        names, rows = content.read_table(target, item)
        cells = [[_cell(target, cell) for cell in row] for row in rows]
        return wandb.Table(columns=list(names), data=cells, allow_mixed_types=True)
    path = content.with_extension(target, item.files[0])
    if item.kind == "html":
        heading = f"<p>{html.escape(label)}</p>" if label else ""
        return wandb.Html(heading + path.read_text(errors="replace"), data_is_not_path=True)
    kind: Any = {"image": wandb.Image, "audio": wandb.Audio, "video": wandb.Video}[item.kind]
    return kind(str(path), caption=label, **({"format": path.suffix[1:]} if item.kind == "video" else {}))


def _cell(target: Target, cell: Any) -> Any:
    if isinstance(cell, list):
        return [_cell(target, item) for item in cell]
    return wandb.Image(str(content.with_extension(target, cell))) if isinstance(cell, Blob) else cell
