"""What an entry's keys and a run's files are called on W&B."""

import re
from typing import Any

from ...store.journal import StoredFiles
from .. import content

STEP = "global_step"
_RESERVED = frozenset({"_step", "_timestamp", "_runtime", "_wandb"})
_RESERVED_FILES = re.compile(r"config\.yaml|output\.log|requirements\.txt|wandb-.*|media(/.*)?")


def renamed(values: dict[str, Any], *, own_steps: bool) -> dict[str, Any]:
    """A key that W&B or the exporter fills in gets a prefix."""
    if _RESERVED.isdisjoint(values) and (own_steps or STEP not in values):
        return dict(values)
    return {key_name(key, own_steps=own_steps): value for key, value in values.items()}


def key_name(key: str, *, own_steps: bool) -> str:
    return f"logged/{key}" if key in _RESERVED or (key == STEP and not own_steps) else key


def file_name(item: StoredFiles) -> str:
    name = content.file_name(item)
    return f"logged/{name}" if _RESERVED_FILES.fullmatch(name) else name
