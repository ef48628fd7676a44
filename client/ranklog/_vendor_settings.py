"""Reads the vendors' own variables and settings files where their SDKs would, without importing them."""

from __future__ import annotations

import contextlib
import io
import netrc
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from . import _settings
from ._errors import warn_once

_WANDB_CLOUD = ("api.forge.coreweave.com", "api.wandb.ai")
_YES, _NO = ("1", "t", "true", "y", "yes", "on"), ("0", "f", "false", "n", "no", "off")
_MODES = {mode: mode for mode in ("online", "offline", "disabled")}
_WANDB_MODES = _MODES | {"dryrun": "offline", "run": "online", "shared": "online"}

# A vendor's names for each of ours. Where it has two, the later wins.
_WANDB_FIELDS = {
    "api_key": "key", "base_url": "url", "entity": "owner", "project": "project", "run_id": "id", "run_group": "group",
    "run_name": "name", "run_tags": "tags", "run_notes": "notes", "run_job_type": "job_type",
}  # fmt: skip
_WANDB_SHORT_NAMES = {"name": "run_name", "tags": "run_tags", "notes": "run_notes", "job_type": "run_job_type"}
_COMET_FIELDS = {
    "api_key": "key", "url_override": "url", "workspace": "owner", "project_name": "project", "experiment_key": "id",
    "experiment_name": "name", "start_experiment_name": "name", "start_experiment_tags": "tags",
}  # fmt: skip


class Setting(NamedTuple):
    value: str
    source: str
    """The variable, or the name and its file, for a message."""


Settings = dict[str, Setting]


def read(backend: str) -> Settings:
    """By ranklog's own names. A `mode` is online, offline or disabled."""
    return _wandb() if backend == "wandb" else _comet()


def as_mode(setting: Setting, meanings: Mapping[str, str] = _MODES) -> Setting:
    """A switch that is not understood may have been meant to keep the data here."""
    if (mode := meanings.get(setting.value.lower())) is None:
        choices = ", ".join(meanings)
        warn_once(setting, f"{setting.source} is {setting.value!r}, which counts as offline; use one of {choices}")
    return Setting(mode or "offline", setting.source)


def netrc_key(url: str | None) -> str | None:
    path = Path(os.path.expanduser(_settings.text("NETRC") or "~/.netrc"))
    if not (content := _read_text(path)):
        return None
    # netrc.netrc() opens the file itself, and would take a byte-order mark for a bad token.
    logins = netrc.netrc(os.devnull)
    try:
        logins._parse(str(path), io.StringIO(content), False)  # type: ignore[attr-defined]
    except netrc.NetrcParseError as error:  # its text can quote the key
        warn_once(path, f"cannot read {path} at line {error.lineno}, so no W&B key is taken from it")
        return None
    host = urlsplit(url).netloc if url else _WANDB_CLOUD[0]
    hosts = _WANDB_CLOUD if host in _WANDB_CLOUD else (host,)
    return next((logins.hosts[h][2] for h in hosts if h in logins.hosts), None)


def _wandb() -> Settings:
    variables = {_WANDB_SHORT_NAMES.get(k, k): v for k, v in _with_prefix(_variables(), "wandb_").items()}
    system = _wandb_file(_settings.text("WANDB_CONFIG_DIR") or "~/.config/wandb")
    values = system | _wandb_file(_wandb_directory(""))
    if root := _settings.text("WANDB_DIR"):
        # `wandb offline` then writes there, though the SDK still reads the working directory's file. Either counts.
        moved = _wandb_file(_wandb_directory(root))
        if "mode" in values and _WANDB_MODES.get(values["mode"].value.lower()) != "online":
            moved.pop("mode", None)
        values |= moved
    values |= variables
    found = {field: values[name] for name, field in _WANDB_FIELDS.items() if name in values}
    if _is_set(values, "disabled"):
        found["mode"] = values["disabled"]._replace(value="disabled")
    elif "mode" in values:
        found["mode"] = as_mode(values["mode"], _WANDB_MODES)
    return found


def _wandb_directory(root: str) -> str:
    hidden = os.path.expanduser(os.path.join(root, ".wandb"))
    return hidden if os.path.exists(hidden) else os.path.join(root, "wandb")


def _wandb_file(directory: str) -> Settings:
    sections = _read_ini(os.path.join(directory, "settings"))
    return sections.get("", {}) | sections.get("default", {})


def _comet() -> Settings:
    paths = ["~/.comet.config", "/content/drive/MyDrive/.comet.config", ".comet.config"]
    if chosen := _settings.text("COMET_INI") or _settings.text("COMET_CONFIG"):
        paths += [os.path.join(chosen, ".comet.config"), chosen]
    values: Settings = {}
    for path in paths:
        for section, pairs in _read_ini(path).items():  # `online` in [comet_start] is `start_online` in [comet]
            whole = {f"{section or 'comet'}_{name}": setting for name, setting in pairs.items()}
            values |= _with_prefix(whole if section else whole | pairs, "comet_")
    for pairs in (*_read_ini(".env").values(), _variables()):
        values |= _with_prefix(pairs, "comet_")
    found = {field: values[name] for name, field in _COMET_FIELDS.items() if name in values}
    older = values.get("mode", Setting("", ""))  # the Transformers integration's switch
    if _is_set(values, "auto_log_disable"):
        found["mode"] = values["auto_log_disable"]._replace(value="disabled")
    elif older.value.lower() in ("offline", "disabled"):
        found["mode"] = as_mode(older)
    elif "start_online" in values:
        found["mode"] = as_mode(values["start_online"], dict.fromkeys(_YES, "online") | dict.fromkeys(_NO, "offline"))
    return found


def _is_set(values: Settings, switch: str) -> bool:
    """For a switch that turns a vendor off, all but a clear no is a yes."""
    if switch not in values or (value := values[switch].value.lower()) in _NO:
        return False
    if value not in _YES:
        warn_once(values[switch], f"{values[switch].source} is {value!r}, which counts as true; use true or false")
    return True


def _variables() -> Settings:
    names = [name for name in os.environ if name.upper().startswith(("WANDB_", "COMET_"))]
    return {name.lower(): Setting(value, name) for name in names if (value := _settings.text(name))}


def _with_prefix(values: Settings, prefix: str) -> Settings:
    return {name.removeprefix(prefix): setting for name, setting in values.items() if name.startswith(prefix)}


def _read_ini(path: str) -> dict[str, Settings]:
    """By section. What comes before the first, as all of a .env file does, is under ""."""
    if not (text := _read_text(Path(os.path.expanduser(path)))):
        return {}
    import configparser  # most jobs have no such file

    parser = configparser.ConfigParser(interpolation=None, strict=False, default_section="\n")
    lines = (line.strip().removeprefix("export ") for line in text.split("\n"))  # an indent continues no value here
    with contextlib.suppress(configparser.ParsingError):  # raised at the end, for lines that belong to other programs
        parser.read_file(["[ ]", *lines])
    sections: dict[str, Settings] = {}
    parents: list[str] = []
    for header in parser.sections():
        title = header.partition("]")[0]
        parents[title.count("[") :] = [title.strip("[ ").lower()]  # Comet's files may nest, as in [[start]]
        sections.setdefault("_".join(parents), {}).update(
            (name, Setting(value, f"`{name}` in {path}"))
            for name, raw in parser.items(header)
            if (value := _without_comment(raw))
        )
    return sections


def _without_comment(value: str) -> str:
    quoted = re.fullmatch(r"""(["'])(.*?)\1\s*(#.*)?""", value)
    return (quoted[2] if quoted else re.split(r"(?:^|\s)#", value)[0]).strip()


def _read_text(path: Path) -> str:
    try:
        return _settings.decode(path.read_bytes())
    except OSError:
        return ""
