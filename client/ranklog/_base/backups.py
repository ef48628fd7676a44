"""Keeps a file that is in the way of one that ranklog writes."""

import itertools
import os
from pathlib import Path

from .errors import say


def set_aside(path: Path) -> None:
    """Rename it to the first free of NAME.~1~, NAME.~2~ and so on, as `cp --backup=numbered` does."""
    names = (path.with_name(f"{path.name}.~{number}~") for number in itertools.count(1))
    backup = next(name for name in names if not os.path.lexists(name))
    path.rename(backup)
    say(f"{path} held something else, which is now in {backup.name}")
