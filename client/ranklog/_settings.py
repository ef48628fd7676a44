"""Settings that the client and the daemon both read from the environment."""

from __future__ import annotations

import math
import os

import msgspec

from ._errors import RanklogError

KIB, MIB, GIB = 2**10, 2**20, 2**30


class Limits(msgspec.Struct, frozen=True):
    """Each field can be set with RANKLOG_MAX_<FIELD>."""

    key_length: int = 256
    nesting: int = 16
    keys_per_call: int = 10_000
    keys_per_run: int = 100_000
    string_bytes: int = 64 * KIB
    config_bytes: int = 10 * MIB
    frame_bytes: int = 16 * MIB
    spool_bytes: int = GIB
    file_bytes: int = 10 * GIB
    console_bytes: int = 64 * MIB

    @classmethod
    def from_environment(cls) -> Limits:
        given = {}
        for field in cls.__struct_fields__:
            variable = f"RANKLOG_MAX_{field.upper()}"
            if (value := text(variable)) is None:
                continue
            least = 64 * KIB if field == "frame_bytes" else 1
            if not value.isdecimal() or int(value) < least:
                raise RanklogError(f"{variable} is {value!r}; it must be a whole number, {least} or more")
            given[field] = int(value)
        return cls(**given)


def unquote(value: str) -> str:
    """Undo what pasting and `docker --env-file` leave around a value."""
    value = value.strip()
    if len(value) >= 2 and value[0] == value[-1] and value[0] in "'\"":
        return value[1:-1].strip()
    return value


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
