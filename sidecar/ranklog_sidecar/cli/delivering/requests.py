"""What `sync` asks of the daemon for one run."""

from msgspec import structs

from ranklog._backends import choice
from ranklog._base import env
from ranklog._contract.fields import BackendName
from ranklog._contract.protocol import Destination, Sync


def as_online(stored: dict[BackendName, Destination]) -> dict[BackendName, Destination]:
    """For a run from a machine with no internet. The URL comes from this shell."""
    return {name: structs.replace(old, url=None, directory=None, offline=False) for name, old in stored.items()}


def request_for(
    id: str, stored: dict[BackendName, Destination], names: list[BackendName], offline: list[BackendName]
) -> Sync:
    """This shell gives the key, and can correct the URL, and the entity unless a sync has moved the run."""
    request = Sync(id)
    for name in names:
        old = stored.get(name, Destination())
        found = choice.own_settings(name, env.text("RANKLOG_MODE"))
        if name in offline or (new := found.destinations.get(name)) is None:
            continue  # of a backend that is not installed, the daemon says what to do
        url = new.url or old.url
        owner = old.owner if old.id else new.owner or old.owner
        directory = (old.directory if url == old.url else None) or (new.directory if url == new.url else None)
        request.backends[name] = structs.replace(old, offline=new.offline, url=url, owner=owner, directory=directory)
        request.keys |= choice.own_settings(name, env.text("RANKLOG_MODE"), url=url).keys
    return request
