"""Finds a job's backends and keys where the vendors' SDKs would, without importing them."""

from __future__ import annotations

import io
import netrc
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, cast
from urllib.parse import urlsplit

from . import _settings
from ._errors import RanklogError, warn_once
from ._protocol import BACKENDS, BackendName, Destination, RunSpec

Backends = Iterable[str] | Mapping[str, Mapping[str, Any] | None]

_OPTIONS = {
    "wandb": {"api_key": "key", "base_url": "url", "entity": "owner", "project": "project", "mode": "mode"},
    "comet": {"api_key": "key", "base_url": "url", "workspace": "owner", "project": "project", "mode": "mode"},
}
_WANDB_CLOUD = ("api.forge.coreweave.com", "api.wandb.ai")
URL_VARIABLES = {"wandb": "WANDB_BASE_URL", "comet": "COMET_URL_OVERRIDE"}
KEY_VARIABLES = {"wandb": "WANDB_API_KEY", "comet": "COMET_API_KEY"}


class Found(NamedTuple):
    destinations: dict[BackendName, Destination]
    keys: dict[BackendName, str]


def find(backends: Backends | None, mode: str | None, project: str | None = None, entity: str | None = None) -> Found:
    """With no backends named, take those that have a key or are set to work offline."""
    named = _named(backends)
    found = Found({}, {})
    for name in cast(Iterable[BackendName], BACKENDS if named is None else named):
        given = (named or {}).get(name, {})
        settings = _wandb_settings(given.get("url")) if name == "wandb" else _comet_settings()
        arguments = {"project": project, "owner": entity if name == "wandb" else None, "mode": mode}
        if named is None and not settings.get("key") and settings.get("mode") != "offline":
            continue
        settings |= {k: v for k, v in arguments.items() if v} | given
        if settings.get("mode") == "disabled":
            continue
        if (url := settings.get("url")) and not url.startswith(("http://", "https://")):
            raise RanklogError(f"the base URL for {name}, {url!r}, must start with http:// or https://")
        offline = settings.get("mode") == "offline"
        found.destinations[name] = Destination(offline, url, settings.get("owner"), settings.get("project"))
        if not offline and (key := settings.get("key")):
            found.keys[name] = key
    return found


def keyless(
    backends: Backends | None, found: Found, mode: str | None, project: str | None, entity: str | None
) -> dict[BackendName, Destination]:
    """Where the job would also send its run, if only it had a key."""
    others = [name for name in BACKENDS if name not in found.destinations and _named(backends) is None]
    return {name: to for name, to in find(others, mode, project, entity).destinations.items() if not to.offline}


def check_names(spec: RunSpec) -> None:
    """Raise now for what W&B would refuse once the job is under way."""
    if (destination := spec.backends.get("wandb")) is None:
        return
    project = destination.project or spec.project
    for what, value, forbidden in (("id", spec.id, ":;,#?/'"), ("project", project, "/\\#?%:")):
        if set(value) & set(forbidden) or len(value) > 128:
            raise RanklogError(f"W&B refuses the {what} {value!r}: use at most 128 characters, and none of {forbidden}")
    if bad := [tag for tag in spec.tags if not 1 <= len(tag) <= 64]:
        raise RanklogError(f"W&B refuses the tag {bad[0]!r}: use 1 to 64 characters")


def _named(backends: Backends | None) -> dict[str, dict[str, str]] | None:
    if backends is None and (backends := _settings.text("RANKLOG_BACKENDS")) is None:
        return None
    if isinstance(backends, str):
        backends = [name for name in backends.lower().replace(",", " ").split() if name != "none"]
    if not isinstance(backends, Iterable):
        raise RanklogError(f"backends must be a list or a dict of {' and '.join(BACKENDS)}, not {backends!r}")
    named = {}
    for name in backends:
        if name not in BACKENDS:
            raise RanklogError(f"{name!r} is not a backend; choose from {', '.join(BACKENDS)}")
        options = (backends[name] if isinstance(backends, Mapping) else None) or {}
        if not isinstance(options, Mapping):
            raise RanklogError(f"the options for {name} must be a dict")
        if unknown := [option for option in options if option not in _OPTIONS[name]]:
            raise RanklogError(f"{unknown[0]!r} is not an option of {name}; choose from {', '.join(_OPTIONS[name])}")
        if options.get("mode") not in (None, "online", "offline", "disabled"):
            raise RanklogError(f"the mode for {name} is {options['mode']!r}; use online, offline or disabled")
        named[name] = {_OPTIONS[name][k]: _settings.unquote(str(v)) for k, v in options.items() if v is not None}
    return named


def _wandb_settings(url: str | None) -> dict[str, str]:
    system = Path(_settings.text("WANDB_CONFIG_DIR") or os.path.expanduser("~/.config/wandb"))
    local = Path(_settings.text("WANDB_DIR") or ".") / "wandb"
    values = _read_pairs(system / "settings") | _read_pairs(local / "settings") | _with_prefix(os.environ, "WANDB_")
    settings = {field: values[option] for option, field in _OPTIONS["wandb"].items() if values.get(option)}
    if settings.get("mode") == "dryrun":
        settings["mode"] = "offline"
    if values.get("disabled", "").lower() in ("true", "1"):
        settings["mode"] = "disabled"
    if "key" not in settings and (key := _netrc_key(url or settings.get("url"))):
        settings["key"] = key
    return settings


def _comet_settings() -> dict[str, str]:
    chosen = Path(_settings.text("COMET_CONFIG") or ".comet.config")
    values: dict[str, str] = {}
    for path in (os.path.expanduser("~/.comet.config"), ".comet.config", chosen / ".comet.config", chosen):
        values |= _read_pairs(Path(path), section="comet")
    values |= _with_prefix(_read_pairs(Path(".env")), "COMET_") | _with_prefix(os.environ, "COMET_")
    fields = {"api_key": "key", "url_override": "url", "workspace": "owner", "project_name": "project"}
    settings = {field: values[option] for option, field in fields.items() if values.get(option)}
    if values.get("start_online", "").lower() in ("0", "false", "no", "off"):
        settings["mode"] = "offline"
    return settings


def _netrc_key(url: str | None) -> str | None:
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


def _read_pairs(path: Path, section: str | None = None) -> dict[str, str]:
    """Read an INI or .env file. Lines that are not `name = value` belong to other programs."""
    pairs, current = {}, section
    for line in map(str.strip, _read_text(path).splitlines()):
        if line.startswith("["):
            current = line[1:].partition("]")[0].strip().lower()
        elif "=" in line and not line.startswith(("#", ";")) and section in (None, current):
            name, _, value = line.removeprefix("export ").partition("=")
            pairs[name.strip().lower()] = _settings.unquote(value.replace("\t", " ").partition(" #")[0])
    return pairs


def _read_text(path: Path) -> str:
    try:
        return _settings.decode(path.read_bytes())
    except OSError:
        return ""


def _with_prefix(variables: Mapping[str, str], prefix: str) -> dict[str, str]:
    pairs = ((name.upper(), _settings.unquote(value)) for name, value in variables.items())
    return {name.removeprefix(prefix).lower(): value for name, value in pairs if name.startswith(prefix) and value}
