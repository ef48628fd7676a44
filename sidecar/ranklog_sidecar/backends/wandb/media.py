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


def column_names(key: str, items: Sequence[Media]) -> list[str]:
    """Texts, and kinds that W&B shows in a list, share the key. Several tables or histograms get KEY/rankN."""
    kinds = {item.kind for item in items}
    if len(items) <= 1 or (len(kinds) == 1 and items[0].kind in (*_LISTED, "text")):
        return [key]
    if len({item.rank for item in items}) == len(items):
        return [f"{key}/rank{item.rank}" for item in items]
    return [f"{key}/rank{item.rank}/{number}" for number, item in enumerate(items)]


def columns(target: Target, key: str, items: Sequence[Media]) -> dict[str, Any]:
    if all(item.kind == "text" for item in items):
        return {key: wandb.Table(columns=["rank", "text"], data=[[item.rank, item.text] for item in items])}
    values = [_native(target, item, content.label(item, items)) for item in items]
    names = column_names(key, items)
    return dict(zip(names, values, strict=True)) if len(names) == len(values) else {key: values}


def what_is_cut(values: dict[str, Any]) -> str | None:
    """Why the SDK will send only a part of these columns."""
    for value in values.values():
        if isinstance(value, list) and isinstance(value[0], wandb.Image) and len(value) > wandb.Image.MAX_ITEMS:
            return f"W&B takes only the first {wandb.Image.MAX_ITEMS} images of a key at a step"
        if isinstance(value, wandb.Table) and len(value.data) > wandb.Table.MAX_ARTIFACT_ROWS:
            return f"W&B takes only the first {wandb.Table.MAX_ARTIFACT_ROWS:,} rows of a table"
    return None


def bind(run: Any, values: dict[str, Any], step: int) -> None:
    """Upload the files of a row that the server has already."""
    for key, value in values.items():
        items = value if isinstance(value, list) else [value]
        for item in items:
            if hasattr(item, "bind_to_run"):
                item.bind_to_run(run, content.safe_path(key), step)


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
