"""How large a key, a call, a file and a spool may be. The client and the daemon each enforce these."""

from __future__ import annotations

from collections.abc import Mapping

import msgspec

from .._base import RanklogError
from .._base.env import Setting, text

KIB = 2**10
MIB = 2**20
GIB = 2**30
TIB = 2**40


class Limits(msgspec.Struct, frozen=True):
    """Each field can be set with RANKLOG_MAX_<FIELD>."""

    key_length: int = 1000
    nesting: int = 16
    keys_per_call: int = 100_000
    keys_per_run: int = 100_000
    string_bytes: int = 64 * KIB
    config_bytes: int = 10 * MIB
    frame_bytes: int = 16 * MIB
    spool_bytes: int = GIB
    file_bytes: int = TIB
    console_bytes: int = 64 * MIB

    @classmethod
    def from_environment(cls) -> Limits:
        variables = {field: f"RANKLOG_MAX_{field.upper()}" for field in cls.__struct_fields__}
        return cls.parse({field: Setting(value, name) for field, name in variables.items() if (value := text(name))})

    @classmethod
    def parse(cls, given: Mapping[str, Setting]) -> Limits:
        for field, (value, source) in given.items():
            least = 64 * KIB if field == "frame_bytes" else 1
            if not str(value).isdecimal() or int(value) < least:
                raise RanklogError(f"{source} is {value!r}; it must be a whole number, {least} or more")
        return cls(**{field: int(setting.value) for field, setting in given.items()})
