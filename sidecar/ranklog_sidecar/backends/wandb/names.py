"""What an entry's keys and a run's files are called on W&B."""

import re
from typing import Any

from ...store.journal import Entry, StoredFiles
from .. import content

STEP = "global_step"
TIME = "_timestamp"
_RESERVED = frozenset({"_step", "_timestamp", "_runtime", "_wandb"})
_RESERVED_FILES = re.compile(r"config\.yaml|output\.log|requirements\.txt|wandb-.*|media(/.*)?")


def renamed(values: dict[str, Any], *, own_steps: bool) -> dict[str, Any]:
    """A key that W&B or the exporter fills in gets a prefix."""
    if _RESERVED.isdisjoint(values) and (own_steps or STEP not in values):
        return dict(values)
    return {key_name(key, own_steps=own_steps): value for key, value in values.items()}


def key_name(key: str, *, own_steps: bool) -> str:
    if own_steps and key in (STEP, TIME):
        return key
    return f"logged/{key}" if key in _RESERVED or key == STEP else key


def time_of(entry: Entry, *, own_steps: bool) -> float:
    """A script that was written for W&B may give a row its time."""
    given = entry.data.get(TIME) if own_steps else None
    return given if isinstance(given, int | float) else entry.time


def file_name(item: StoredFiles, *, own_steps: bool) -> str:
    """Such a script's SDK has put the media of its summary where they belong."""
    name = content.file_name(item)
    is_taken = _RESERVED_FILES.fullmatch(name) and not (own_steps and name.startswith("media/"))
    return f"logged/{name}" if is_taken else name
