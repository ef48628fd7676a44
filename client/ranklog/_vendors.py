"""Chooses a job's backends and keys, from its arguments and the vendors' own settings."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping
from typing import Any, NamedTuple, cast

from msgspec import structs

from . import _settings, _vendor_settings
from ._errors import RanklogError
from ._protocol import BACKENDS, BackendName, Destination, RunSpec
from ._vendor_settings import Setting

Backends = Iterable[str] | Mapping[str, Mapping[str, Any] | None]

_OPTIONS = {
    "wandb": {"api_key": "key", "base_url": "url", "entity": "owner", "project": "project", "mode": "mode"},
    "comet": {"api_key": "key", "base_url": "url", "workspace": "owner", "project": "project", "mode": "mode"},
}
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
        own = _vendor_settings.read(name)
        settings = {field: setting.value for field, setting in own.items()}
        if name == "wandb" and "key" not in settings:
            settings["key"] = _vendor_settings.netrc_key(given.get("url") or settings.get("url")) or ""
        if named is None and not settings.get("key") and settings.get("mode") != "offline":
            continue
        arguments = {"project": project, "owner": entity if name == "wandb" else None}
        arguments["mode"] = _mode(name, own.get("mode"), mode).value
        settings |= {k: v for k, v in arguments.items() if v} | given
        if settings["mode"] == "disabled":
            continue
        if (url := settings.get("url")) and not url.startswith(("http://", "https://")):
            raise RanklogError(f"the base URL for {name}, {url!r}, must start with http:// or https://")
        offline = settings["mode"] == "offline"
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


def switched_off(name: str, mode: str | None = None) -> str | None:
    """The variable or file that keeps this process's data from a vendor, if there is one."""
    switch = _mode(name, _vendor_settings.read(name).get("mode"), mode)
    return None if switch.value == "online" else switch.source


def all_off(mode: str | None = None, but: Container[str] = ()) -> tuple[BackendName, ...]:
    return tuple(cast(BackendName, name) for name in BACKENDS if name not in but and switched_off(name, mode))


def as_allowed_here(spec: RunSpec) -> RunSpec:
    """For a handle from a checkpoint, which remembers another job's choice."""
    off = all_off()
    backends = {name: structs.replace(to, offline=to.offline or name in off) for name, to in spec.backends.items()}
    keyless = {name: to for name, to in spec.keyless.items() if name not in off}
    return structs.replace(spec, backends=backends, keyless=keyless, off=(*spec.off, *off))


def check_names(spec: RunSpec, sources: Mapping[str, str]) -> None:
    """Raise now for what W&B would refuse once the job is under way. `sources` names the variables behind fields."""
    if (destination := spec.backends.get("wandb")) is None:
        return

    def refuse(field: str, what: str, advice: str) -> RanklogError:
        origin = f" from {sources[field]}" if field in sources else ""
        return RanklogError(f"W&B refuses the {what}{origin}: {advice}")

    project = destination.project or spec.project
    for what, value, forbidden in (("id", spec.id, ":;,#?/'"), ("project", project, "/\\#?%:")):
        if set(value) & set(forbidden) or len(value) > 128:
            raise refuse(what, f"{what} {value!r}", f"use at most 128 characters, and none of {forbidden}")
    if bad := [tag for tag in spec.tags if not 1 <= len(tag) <= 64]:
        raise refuse("tags", f"tag {bad[0]!r}", "use 1 to 64 characters")


def _mode(name: str, own: Setting | None, given: str | None) -> Setting:
    """The argument, then RANKLOG_MODE, then the vendor's own switch."""
    if name == "comet" and own and own.value == "disabled":  # as in its SDK, where online=True does not undo that
        return own
    if chosen := given or _settings.text("RANKLOG_MODE"):
        return _vendor_settings.as_mode(Setting(chosen, "RANKLOG_MODE"))
    return own or Setting("online", "")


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
