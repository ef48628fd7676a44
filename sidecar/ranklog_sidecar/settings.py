"""The daemon's settings."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from typing import Any

from ranklog import _settings
from ranklog._errors import RanklogError
from ranklog._settings import Limits


@dataclass(frozen=True)
class Settings:
    """Each field can be set with RANKLOG_<FIELD>. Times are in seconds."""

    grace: float = 10.0
    silent_after: float = 60.0
    lost_after: float = 600.0
    idle_exit: float = 60.0
    vendor_timeout: float = 120.0
    thin_after: float = 600.0
    max_exporters: int = 32
    limits: Limits = field(default_factory=Limits)

    @classmethod
    def from_environment(cls) -> Settings:
        given: dict[str, Any] = {"limits": Limits.from_environment()}
        for setting in fields(cls):
            if setting.type == "float" and (value := _settings.seconds(f"RANKLOG_{setting.name.upper()}")) is not None:
                given[setting.name] = value
        if (count := _settings.text("RANKLOG_MAX_EXPORTERS")) is not None:
            if not count.isdecimal() or int(count) < 1:
                raise RanklogError(f"RANKLOG_MAX_EXPORTERS is {count!r}; it must be a whole number, 1 or more")
            given["max_exporters"] = int(count)
        return cls(**given)
