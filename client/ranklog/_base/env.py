"""Reads the environment variables that the client and the daemon share."""

import math
import os
from pathlib import Path
from typing import NamedTuple

from .errors import RanklogError
from .text import decode, unquote

SUPERVISED = "RANKLOG_SUPERVISED"
"""Set by `ranklog run`, which outlives the job and waits for it."""


class Setting(NamedTuple):
    """A value, and where it came from."""

    value: str
    source: str
    """The variable, or the name and its file, for a message."""


def token() -> str | None:
    if (given := text("RANKLOG_TOKEN")) or (file := text("RANKLOG_TOKEN_FILE")) is None:
        return given
    try:
        return unquote(decode(Path(file).expanduser().read_bytes())) or None
    except OSError as error:
        raise RanklogError(f"cannot read RANKLOG_TOKEN_FILE, {file}: {error.strerror}") from None


def text(variable: str) -> str | None:
    return unquote(os.environ.get(variable, "")) or None


def flag(variable: str) -> bool:
    value = (text(variable) or "0").lower()
    if value not in ("1", "true", "yes", "on", "0", "false", "no", "off"):
        raise RanklogError(f"{variable} is {value!r}; it must be 1 or 0")
    return value in ("1", "true", "yes", "on")


def seconds(variable: str) -> float | None:
    if (value := text(variable)) is None:
        return None
    try:
        number = float(value)
    except ValueError:
        number = math.nan
    if not 0 <= number < math.inf:
        raise RanklogError(f"{variable} is {value!r}; it must be a number of seconds, such as 10")
    return number


def exit_wait() -> float:
    given = seconds("RANKLOG_EXIT_WAIT")
    return 60.0 if given is None else given
