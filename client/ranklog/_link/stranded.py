"""Stranded spools, which could not reach their job's daemon. They wait in the shared home to be joined to the run."""

import os
import shutil

from .._base import Home, RanklogError, SharedHome, claims, say, suppress
from .._spool.reading import Header, Spool
from . import orphans
from .rendezvous import is_rendezvous

_AT_ONCE = 128


def leave(spool: Spool, header: Header) -> bool:
    """Move a spool that takes no more records, and return whether that worked. Its secrets do not go with it."""
    if (shared := SharedHome.find()) is None or not is_rendezvous(header.address):
        return False
    draft = shared.spools / f".{os.urandom(8).hex()}"
    try:
        shared.prepare()
        unmasked = shutil.ignore_patterns("stderr.*")
        shutil.copytree(spool.path, draft, ignore=unmasked, symlinks=True)
        draft.rename(shared.spools / spool.path.name)
    except (OSError, RanklogError):
        shutil.rmtree(draft, ignore_errors=True)
        return False
    spool.remove()
    if is_first_to_speak(spool.home, header, "left"):
        say(
            f"this node's part of the run {header.hello.run.id} did not reach its daemon, and is now in "
            f"{shared.spools}. `ranklog sync` joins it to the run."
        )
    return True


def leave_orphans(home: Home, run: str | None = None) -> None:
    for spool, header in orphans.readable_spools(home):
        with suppress(FileNotFoundError):  # delivered just now
            if run in (None, header.hello.run.id) and spool.is_orphan():
                leave(spool, header)


def waiting(home: Home | None) -> dict[str, list[tuple[Spool, Header]]]:
    """By run, oldest first."""
    found: dict[str, list[tuple[Spool, Header]]] = {}
    for spool, header in sorted(orphans.readable_spools(home) if home else (), key=lambda each: each[1].hello.started):
        found.setdefault(header.hello.run.id, []).append((spool, header))
    return found


def deliver(spools: list[tuple[Spool, Header]], connect: orphans.Connect) -> None:
    """Side by side, so that a step's row is revised once for all of them, and not for each."""
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(_AT_ONCE) as pool:
        list(pool.map(lambda each: orphans.deliver(each[0], connect), spools))


def is_first_to_speak(home: Home, header: Header, topic: str) -> bool:
    """One rank of a node speaks for all."""
    return claims.agree(home, (topic, header.address), [header.hello.writer]) == [header.hello.writer]
