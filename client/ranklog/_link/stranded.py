"""Stranded spools, which could not reach their job's daemon. They wait in the shared home to be joined to the run."""

import os
import shutil

from .._base import Home, RanklogError, SharedHome, claims, say, suppress
from .._spool.reading import Header, Spool
from . import orphans
from .orphans import FoundSpool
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


def waiting(home: Home | None) -> dict[str, list[FoundSpool]]:
    """The home's spools by run, oldest first."""
    if home is None:
        return {}
    by_run: dict[str, list[FoundSpool]] = {}
    for each in orphans.oldest_first(orphans.readable_spools(home)):
        by_run.setdefault(each.header.hello.run.id, []).append(each)
    return by_run


def deliver(spools: list[FoundSpool], connect: orphans.Connect) -> None:
    """Deliver the spools side by side, so that a step's row is revised once for all of them, and not for each."""
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(_AT_ONCE) as pool:
        list(pool.map(lambda each: orphans.deliver(each.spool, connect), spools))


def is_first_to_speak(home: Home, header: Header, topic: str) -> bool:
    """Whether this writer is the first of its node to raise the topic, and so speaks for all."""
    return claims.agree(home, (topic, header.address), [header.hello.writer]) == [header.hello.writer]
