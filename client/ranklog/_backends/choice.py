"""Chooses a job's backends and keys, from its arguments and the vendors' own settings."""

from collections.abc import Container, Iterable, Mapping
from typing import Any, NamedTuple

from msgspec import structs

from .._base import RanklogError, Setting, env, unquote
from .._contract.fields import BackendName
from .._contract.protocol import NOTIFY, Destination, RunSpec
from . import installed, notify, settings_files
from .backend import Backend

Backends = Iterable[str] | Mapping[str, Mapping[str, Any] | None]

_OPTIONS = {"api_key": "key", "base_url": "url", "project": "project", "mode": "mode"}


class Found(NamedTuple):
    """Where a job sends its run, and the keys that it brings."""

    destinations: dict[BackendName, Destination]
    keys: dict[BackendName, str]

    def __or__(self, other: "Found") -> "Found":
        return Found(self.destinations | other.destinations, self.keys | other.keys)


def find(backends: Backends | None, mode: str | None, project: str | None = None, entity: str | None = None) -> Found:
    """With no backends named, take those that have a key or are set to work offline."""
    named = named_backends(backends)
    found = Found({}, {})
    names = installed.AUTOMATIC if named is None else named
    for name in names:
        backend = installed.get(name)
        given = (named or {}).get(name, {})
        own = backend.settings()
        settings = {field: setting.value for field, setting in own.items()}
        if "key" not in settings:
            settings["key"] = backend.login_key(given.get("url") or settings.get("url")) or ""
        if named is None and not settings.get("key") and settings.get("mode") != "offline":
            continue
        arguments = {"project": project, "owner": entity if backend.owner_option == "entity" else None}
        arguments["mode"] = _mode(backend, own.get("mode"), mode).value
        settings |= {k: v for k, v in arguments.items() if v} | given
        if settings["mode"] == "disabled":
            continue
        settings = backend.resolved(settings)
        needs_http = not (backend.writes_files or backend.takes_any_url)
        if (url := settings.get("url")) and needs_http and not url.startswith(("http://", "https://")):
            source = "" if given.get("url") else f"; it comes from {own['url'].source}"
            raise RanklogError(f"the base URL for {name}, {url!r}, must start with http:// or https://{source}")
        offline = settings["mode"] == "offline"
        found.destinations[name] = Destination(
            offline=offline,
            url=url,
            owner=settings.get("owner"),
            project=settings.get("project"),
            project_id=settings.get("project_id"),
            continues=settings.get("continues"),
            directory=settings.get("directory"),
        )
        if not offline and (key := settings.get("key")):
            found.keys[name] = key
    return found


def notifications(mode: str | None) -> Found:
    """A job gets them beside whichever backends it has."""
    key = notify.key()
    if not key or _mode(Backend(), None, mode).value != "online":
        return Found({}, {})
    return Found({NOTIFY: Destination()}, {NOTIFY: key})


def own_settings(name: str, mode: str | None = None, *, url: str | None = None) -> Found:
    """What this process has for a destination that was chosen elsewhere, where other backends may be installed."""
    if name == NOTIFY:
        return notifications(mode)
    return find({name: {"base_url": url}}, mode) if installed.find(name) else Found({}, {})


def all_own_settings(names: Iterable[str]) -> Found:
    found = Found({}, {})
    for name in names:
        found |= own_settings(name)
    return found


def keys_for(destinations: Mapping[str, Destination]) -> dict[str, str]:
    """This process's keys for places that were chosen elsewhere."""
    keys: dict[str, str] = {}
    for name, to in destinations.items():
        if not to.offline:
            keys |= own_settings(name, url=to.url).keys
    return keys


def for_watching(posted: Mapping[str, Destination], *, is_genuine: bool, needs_keys: bool) -> Found:
    """What a rank that is only watched repeats of another's choice of backends, with keys of its own.

    It leaves out a backend for which it has no key, since the daemon would take the job to have none. Of a post that
    may be forged, it repeats only the places that its own settings lead to.
    """
    found = Found({}, {})
    for name, theirs in posted.items():
        if (backend := installed.find(name)) is None:
            continue
        own = find({name: {"mode": "online"} if is_genuine else {}}, None)
        ours = own.destinations.get(name)
        is_same_place = ours is not None and ours.url == theirs.url
        if not is_genuine and not (ours and is_same_place):
            continue
        if not is_genuine and ours:
            offline = ours.offline or theirs.offline
            theirs = structs.replace(ours, offline=offline, owner=theirs.owner, project=theirs.project, id=theirs.id)
        if is_same_place and name in own.keys and not theirs.offline:
            found.keys[name] = own.keys[name]
        if name in found.keys or theirs.offline or not (needs_keys and backend.key_variable):
            found.destinations[name] = theirs
    return found


def keys_for_account(keys: Mapping[str, str]) -> dict[str, str]:
    """As much of each key as may go to a lab's daemon."""
    shared = {name: (installed.find(name) or Backend()).key_for_account(key) for name, key in keys.items()}
    return {name: key for name, key in shared.items() if key}


def keyless(
    backends: Backends | None, found: Found, mode: str | None, project: str | None, entity: str | None
) -> dict[BackendName, Destination]:
    """Where the job would also send its run, if only it had a key."""
    others = [
        name for name in installed.AUTOMATIC if name not in found.destinations and named_backends(backends) is None
    ]
    return {name: to for name, to in find(others, mode, project, entity).destinations.items() if not to.offline}


def switched_off(name: str, mode: str | None = None) -> str | None:
    """The variable or file that keeps this process's data from a vendor, if there is one."""
    backend = installed.find(name) or Backend()
    switch = _mode(backend, backend.settings().get("mode"), mode)
    return None if switch.value == "online" else switch.source


def all_off(mode: str | None = None, but: Container[str] = ()) -> tuple[BackendName, ...]:
    return tuple(name for name in installed.AUTOMATIC if name not in but and switched_off(name, mode))


def withholds_more(spec: RunSpec, *, than: RunSpec) -> bool:
    """Whether it switches off a destination that the other has online, or brings other privacy switches."""
    online = {name for name, to in than.destinations.items() if not to.offline} | set(than.keyless)
    switched = {name for name, to in spec.destinations.items() if to.offline} | set(spec.off)
    has_new_privacy = any(privacy != than.privacy.get(name) for name, privacy in spec.privacy.items())
    return bool(online if spec.offline else online & switched) or has_new_privacy


def as_allowed_here(spec: RunSpec) -> RunSpec:
    """For a handle from a checkpoint, which remembers another job's choice."""
    off = tuple(filter(switched_off, dict.fromkeys([*all_off(), *spec.destinations])))
    backends = {name: structs.replace(to, offline=to.offline or name in off) for name, to in spec.destinations.items()}
    keyless = {name: to for name, to in spec.keyless.items() if name not in off}
    offline = spec.offline or _mode(Backend(), None, None).value == "offline"
    privacy = spec.privacy | installed.privacy()
    return structs.replace(
        spec, destinations=backends, keyless=keyless, off=(*spec.off, *off), offline=offline, privacy=privacy
    )


def _mode(backend: Backend, own: Setting | None, given: str | None) -> Setting:
    """The argument, then RANKLOG_MODE, then the vendor's own switch."""
    if backend.stays_disabled and own and own.value == "disabled":
        return own
    if chosen := given or env.text("RANKLOG_MODE"):
        return settings_files.as_mode(Setting(chosen, "RANKLOG_MODE"))
    return own or Setting("online", "")


def named_backends(backends: Backends | None) -> dict[str, dict[str, str]] | None:
    if backends is None and (backends := env.text("RANKLOG_BACKENDS")) is None:
        return None
    if isinstance(backends, str):
        backends = [name for name in backends.lower().replace(",", " ").split() if name != "none"]
    if not isinstance(backends, Iterable):
        raise RanklogError(f"backends must be a list or a dict of {' and '.join(installed.names())}, not {backends!r}")
    named = {}
    for name in backends:
        owner = installed.get(name).owner_option
        known = _OPTIONS | ({owner: "owner"} if owner else {})
        options = (backends[name] if isinstance(backends, Mapping) else None) or {}
        if not isinstance(options, Mapping):
            raise RanklogError(f"the options for {name} must be a dict")
        if unknown := [option for option in options if option not in known]:
            raise RanklogError(f"{unknown[0]!r} is not an option of {name}; choose from {', '.join(known)}")
        if options.get("mode") not in (None, "online", "offline", "disabled"):
            raise RanklogError(f"the mode for {name} is {options['mode']!r}; use online, offline or disabled")
        named[name] = {known[k]: unquote(str(v)) for k, v in options.items() if v is not None}
    return named
