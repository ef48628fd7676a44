"""`log_file` and `log_artifact`: finds the files under a path, and spools them."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from . import _values
from ._encoder import Encoder
from ._errors import UnloggableError
from ._records import Files


def log_files(
    encoder: Encoder, path: Any, name: str | None, type: str | None, aliases: Any = (), metadata: Any = None
) -> None:
    output, limits = encoder.output, encoder.output.limits
    try:
        root = Path(path)
        name = name or root.resolve().name
        _values.check_key(name, limits)
        found = {p.relative_to(root).as_posix(): p for p in sorted(root.rglob("*")) if p.is_file()}
        if not root.is_dir():
            found = {name if type is None else root.name: root}
        elif type is None:
            found = {f"{name}/{inner}": file for inner, file in found.items()}
        if not 0 < len(found) <= limits.keys_per_call:
            raise UnloggableError(f"{root} must hold 1 to {limits.keys_per_call} files", "too_large")
        labels = [str(alias) for alias in ([aliases] if isinstance(aliases, str) else aliases or ())]
        facts = encoder.to_setting(dict(metadata or {}))
        blobs = [output.store(file, inner) for inner, file in found.items()]
        for each in [[blob] for blob in blobs] if type is None else [blobs]:
            output.write(Files(*output.stamp(), each[0].name if type is None else name, each, type, labels, facts))
    except Exception as error:  # a file that is missing or unreadable must not end training
        output.refuse(str(path), error)
