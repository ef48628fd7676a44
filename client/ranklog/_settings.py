"""Settings that the client and the daemon both read from the environment."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from pathlib import Path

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
    def from_environment(cls, defaults: Mapping[str, object] | None = None) -> Limits:
        given = {}
        for field in cls.__struct_fields__:
            variable = f"RANKLOG_MAX_{field.upper()}"
            if (value := text(variable)) is None:
                if defaults is None or field not in defaults:
                    continue
                variable, value = f"max_{field}", str(defaults[field])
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


def decode(data: bytes) -> str:
    """A text file as editors save it: with a byte-order mark, as UTF-16, or with any line ending."""
    encoding = "utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
    return data.decode(encoding, errors="replace").replace("\r\n", "\n").replace("\r", "\n")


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
