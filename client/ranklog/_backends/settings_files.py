"""Reads the variables and settings files of the vendors' SDKs, and the switches in them."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from .._base import Setting, decode, env, suppress, warn_once

YES = ("1", "t", "true", "y", "yes", "on")
NO = ("0", "f", "false", "n", "no", "off")
MODES = {mode: mode for mode in ("online", "offline", "disabled")}

Settings = dict[str, Setting]


def variables(prefix: str) -> Settings:
    """By the rest of the name, in lower case."""
    found = {name: value for name in os.environ if name.upper().startswith(prefix) and (value := env.text(name))}
    return {name[len(prefix) :].lower(): Setting(value, name) for name, value in found.items()}


def read_ini(path: str) -> dict[str, Settings]:
    """By section. What comes before the first, as all of a .env file does, is under ""."""
    try:
        lines = decode(Path(os.path.expanduser(path)).read_bytes()).split("\n")
    except OSError:
        return {}
    import configparser  # most jobs have no such file

    parser = configparser.ConfigParser(interpolation=None, strict=False, default_section="\n")
    with suppress(configparser.ParsingError):  # raised at the end, for lines that belong to other programs
        parser.read_file(["[ ]", *map(str.strip, lines)])
    sections: dict[str, Settings] = {}
    for header in parser.sections():
        for name, raw in parser.items(header):
            if value := _without_comment(raw):
                section = sections.setdefault(header.partition("]")[0].strip("[ ").lower(), {})
                section[name] = Setting(value, f"`{name.removeprefix('export ')}` in {path}")
    return sections


def as_mode(setting: Setting, meanings: Mapping[str, str] = MODES) -> Setting:
    """A switch that is not understood may have been meant to keep the data here."""
    if (mode := meanings.get(setting.value.lower())) is None:
        choices = ", ".join(meanings)
        warn_once(setting, f"{setting.source} is {setting.value!r}, which counts as offline; use one of {choices}")
    return Setting(mode or "offline", setting.source)


def is_set(values: Mapping[str, Setting], switch: str) -> bool:
    """For a switch that turns a vendor off, all but a clear no is a yes."""
    if switch not in values or (value := values[switch].value.lower()) in NO:
        return False
    if value not in YES:
        warn_once(values[switch], f"{values[switch].source} is {value!r}, which counts as true; use true or false")
    return True


def _without_comment(value: str) -> str:
    quoted = re.fullmatch(r"""(["'])(.*?)\1\s*(#.*)?""", value)
    return (quoted[2] if quoted else re.split(r"(?:^|\s)#", value)[0]).strip()
