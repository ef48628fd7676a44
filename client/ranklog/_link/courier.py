"""A small process that outlives the ranks of a host whose daemon is elsewhere, to deliver their orphans."""

import time

from .._base import Home, RanklogError, SharedHome, on_network, suppress
from . import stranded
from .background import mark_started, take_lock
from .link import Link
from .orphans import SpoolWatcher

_LINGER = 2.0
_PATIENCE = 3600.0  # then the orphans wait for the next job, `ranklog sync` or `ranklog wait`
_PATIENCE_WITH_A_SHARED_HOME = 60.0


def main() -> None:
    home = Home.find()
    if take_lock(home.courier_lock) is None:
        return
    watcher = SpoolWatcher(
        home,
        wanted=lambda header: not home.serves(header.address),
        connect=lambda header, secrets: Link(home, header.address, secrets.token).connect(),
    )
    mark_started(home.courier_lock)
    shared = SharedHome.find()
    is_shared = shared is not None and on_network(shared.path)
    busy = time.monotonic()
    while time.monotonic() - busy < _LINGER:
        time.sleep(0.05)
        watcher.scan()
        if is_shared:
            for spool in watcher.failing_for(_PATIENCE_WITH_A_SHARED_HOME):
                with suppress(OSError, RanklogError):
                    stranded.leave(spool, spool.header())
        if watcher.has_work(_PATIENCE):
            busy = time.monotonic()


if __name__ == "__main__":
    main()
