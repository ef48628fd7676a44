"""Which key a run may use, and where a lab's daemon is allowed to send it."""

from __future__ import annotations

import base64
import contextlib
import json
from collections.abc import Collection, Mapping
from urllib.parse import urlsplit

from msgspec import structs

from ranklog import _settings
from ranklog._protocol import BackendName, Destination, Hello
from ranklog._vendors import URL_VARIABLES

from .accounts import LOCAL, Accounts, VendorKey
from .store import RunDir

_VENDORS_OWN = (
    "https://api.wandb.ai",
    "https://api.forge.coreweave.com",
    "https://www.comet.com",
    "https://www.comet.ml",
)


class Routing:
    def __init__(
        self, accounts: Accounts, allowed: Collection[str] | None, defaults: Mapping[str, str | None] | None = None
    ) -> None:
        self._accounts = accounts
        self._defaults = defaults or {name: _settings.text(variable) for name, variable in URL_VARIABLES.items()}
        self._allows_default = allowed is None or any(_origin(url) in map(_origin, _VENDORS_OWN) for url in allowed)
        urls = [*_VENDORS_OWN, *filter(None, self._defaults.values())] if allowed is None else allowed
        self._allowed = set(map(_origin, urls)) - {None}

    def complete(self, user: str, hello: Hello, job_keys: Collection[str]) -> Hello:
        """Add the backends that the account has keys for, where the job left the choice open."""
        backends = dict(hello.run.backends)
        for name, stored in self._stored(user).items():
            destination = backends.get(name) or hello.run.keyless.get(name)
            if destination is None or name in job_keys:
                continue
            if destination.url is None or _same(destination.url, stored.url):
                backends[name] = structs.replace(destination, url=stored.url)
        account = None if user == LOCAL.name else user
        return structs.replace(hello, run=structs.replace(hello.run, backends=backends, account=account))

    def key(self, run: RunDir, backend: BackendName, url: str | None) -> str | None:
        """The job's own or else its account's, and only for the URL that it came with."""
        stored = self._stored(run.user).get(backend)
        return run.key(backend, url) or (stored.key if stored and _same(stored.url, url) else None)

    def objection(self, run: RunDir, url: str | None, key: str) -> str | None:
        if run.user == LOCAL.name:
            return None
        urls = [each for each in (url, _url_inside(key)) if each is not None]
        if refused := [each for each in urls if _origin(each) not in self._allowed]:
            return f"this daemon may not send to {refused[0]}; ask its admin to add it to allowed_vendor_urls"
        if not urls and not self._allows_default:
            return "this daemon may not send to the vendor's cloud; set the base URL of your lab's own server"
        return None

    def _stored(self, user: str) -> dict[BackendName, VendorKey]:
        keys = account.keys if (account := self._accounts.all().get(user)) else {}
        return {name: VendorKey(stored.key, stored.url or self._defaults.get(name)) for name, stored in keys.items()}


def resumed(old: Destination | None, new: Destination) -> Destination:
    """A resume that leaves out the entity or the project still means the same vendor run."""
    if old is None or old.url != new.url:
        return new
    if old.id:  # `ranklog sync` moved it, because the place that the job names is no good
        return structs.replace(old, offline=new.offline)
    return structs.replace(new, owner=new.owner or old.owner, project=new.project or old.project)


def _same(url: str | None, other: str | None) -> bool:
    return (url or "").rstrip("/") == (other or "").rstrip("/")


def _origin(url: str) -> tuple[str, str, int] | None:
    """None for a URL that two parsers might read differently."""
    try:
        parts = urlsplit(url)
        plain = parts.hostname and not set(url) & set("@\\?# \t\r\n")
        return (
            (parts.scheme, parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80))
            if plain
            else None
        )
    except ValueError:
        return None


def _url_inside(key: str) -> str | None:
    """A Comet key can name its own server after a star."""
    if not (attributes := key.partition("*")[2]):
        return None
    with contextlib.suppress(ValueError, AttributeError):
        url = json.loads(base64.b64decode(attributes + "==")).get("baseUrl")
        return None if url is None else str(url)
    return "the server that the key names"
