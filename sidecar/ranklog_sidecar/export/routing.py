"""Which key a run may use, and where a lab's daemon is allowed to send it."""

import os
from collections.abc import Collection, Mapping
from urllib.parse import urlsplit

from msgspec import structs

from ranklog import Backend
from ranklog._backends import installed
from ranklog._base import unquote
from ranklog._contract.fields import BackendName
from ranklog._contract.protocol import Destination, Hello, RunSpec

from ..store import LOCAL, Accounts, RunDir, VendorKey


class Routing:
    """Pairs each backend of a run with a key and a URL. It decides, and sends nothing."""

    def __init__(
        self,
        accounts: Accounts,
        allowed: Collection[str] | None,
        variables: Mapping[str, str] = os.environ,
    ) -> None:
        """With `allowed` None, a backend may send to its cloud, and to the URL in the daemon's `variables`."""
        self._accounts = accounts
        self._allowed = allowed
        self._variables = variables

    def complete(self, user: str, hello: Hello, job_keys: Collection[str]) -> Hello:
        """Add the backends that the account has keys for, where the job left the choice open."""
        backends = dict(hello.run.destinations)
        for name, stored in self._stored(user).items():
            destination = backends.get(name) or hello.run.keyless.get(name)
            if destination is None or name in job_keys:
                continue
            if destination.url is None or _same(destination.url, stored.url):
                backends[name] = structs.replace(destination, url=stored.url)
        account = None if user == LOCAL.name else user
        if account:
            for name, to in backends.items():
                url = to.url
                if (backend := installed.find(name)) and backend.writes_files:
                    url = self._directory(name, user)
                elif backend and url is None and not (backend.cloud_urls or name in job_keys):
                    url = self._default_url(name)
                backends[name] = structs.replace(to, url=url, directory=None)
        return structs.replace(hello, run=structs.replace(hello.run, destinations=backends, account=account))

    def key(self, run: RunDir, backend: BackendName, url: str | None) -> str | None:
        """The job's own or else its account's, and only for the URL that it came with."""
        stored = self._stored(run.user).get(backend)
        jobs = run.key(backend, url)
        accounts = stored.key if stored and _same(stored.url, url) else None
        if jobs and accounts:  # the job may have brought only a part, such as a certificate
            return (installed.find(backend) or Backend()).renewed_key(accounts, jobs)
        return jobs or accounts

    def url_of_stored_key(self, user: str, backend: BackendName, url: str | None) -> str | None:
        """Where a job with no key of its own is sent, as in `complete`."""
        stored = self._stored(user).get(backend)
        return stored.url if stored and url is None else url

    def keep_keys(
        self, run: RunDir, spec: RunSpec, given: Mapping[str, Destination], keys: Mapping[str, str], *, replace: bool
    ) -> None:
        """Store the keys that came for the run's own URLs. Only a sync or a new rank may `replace` one."""
        for name, key in keys.items():
            theirs = given.get(name)
            ours = spec.destinations.get(name)
            if theirs and ours and theirs.url == ours.url:
                stored = run.key(name, ours.url)
                if stored is None:
                    run.save_key(name, ours.url, key)
                elif replace and (renewed := (installed.find(name) or Backend()).renewed_key(stored, key)) != stored:
                    run.save_key(name, ours.url, renewed)

    def objection(self, run: RunDir, name: BackendName, url: str | None, key: str | None) -> str | None:
        if run.user == LOCAL.name:
            return None
        backend = installed.get(name)
        if backend.writes_files:
            is_allowed = url is not None and url == self._directory(name, run.user)
            return (
                None
                if is_allowed
                else f"this daemon has no directory for it; ask its admin to set {backend.url_variable}"
            )
        listed = [*backend.cloud_urls, self._default_url(name) or ""] if self._allowed is None else self._allowed
        allowed = set(map(_origin, listed)) - {None}
        urls = [each for each in (url, backend.url_in_key(key or "")) if each is not None]
        if backend.takes_any_url and url and not url.startswith(("http://", "https://")):
            return f"this daemon sends only to servers; resume the run with a server's URL in {backend.url_variable}"
        if refused := [each for each in urls if _origin(each) not in allowed]:
            return f"this daemon may not send to {refused[0]}; ask its admin to add it to allowed_vendor_urls"
        if not urls and backend.cloud_urls and allowed.isdisjoint(map(_origin, backend.cloud_urls)):
            return "this daemon may not send to the vendor's cloud; set the base URL of your lab's own server"
        return None

    def _directory(self, name: BackendName, user: str) -> str | None:
        """An account never chooses where the daemon writes."""
        if (root := self._default_url(name)) is None:
            return None
        return os.path.join(root if "://" in root else os.path.abspath(root), user)

    def _default_url(self, name: BackendName) -> str | None:
        variable = (installed.find(name) or Backend()).url_variable
        return unquote(self._variables.get(variable or "", "")) or None

    def _stored(self, user: str) -> dict[BackendName, VendorKey]:
        account = self._accounts.all().get(user)
        keys = account.keys if account else {}
        return {name: VendorKey(stored.key, stored.url or self._default_url(name)) for name, stored in keys.items()}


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
