"""Gets a run's address and token from its daemon's node to the others, without showing the token to strangers.

The post goes into owner-only files in the shared home. Anyone who reaches torch's or Ray's store can read it, so that
store gets the post only for a node that does not see those files.
"""

import threading
import time
from collections.abc import Callable

from .._base import RanklogError, until, warn_once
from .._base.wakeup import Wakeup
from .stores import FileStore, LaunchStore

_PAUSE = 0.1
_PAUSE_ONCE_SEEN = 1.0


class Handover:
    """One run's post. `place` is its key in the files, and `ticket` in the open store."""

    def __init__(self, files: FileStore, place: str, open_store: LaunchStore, ticket: str) -> None:
        self._files = files
        self._place = place
        self._store = open_store
        self._ticket = ticket

    def find(self) -> str | None:
        """On a node that has no daemon."""
        is_posted = self._store.look_up(f"{self._ticket}/posted")  # first, since the files are written before it
        if post := self._files.look_up(self._place):
            self._files.agree(f"{self._place}/seen", "yes")
            return post
        if not is_posted or self._files.is_on_cluster_file_system:
            return None
        self._store.agree(f"{self._ticket}/wanted", "yes")
        return self._store.look_up(self._ticket)

    def post(self, make: Callable[[], str]) -> str:
        return self._files.look_up(self._place) or self._files.agree(self._place, make())

    def answer(self, post: str, *, is_last_chance: bool) -> bool:
        """Give the open store the post if a node needs it there. Return whether that is settled for good."""
        if self._files.is_on_cluster_file_system and self._is_filed():  # then a request cannot be a node's
            return True
        if self._store.look_up(f"{self._ticket}/posted") is None:
            self._store.agree(f"{self._ticket}/posted", "yes")
        is_wanted = not self._is_filed() or self._store.look_up(f"{self._ticket}/wanted")
        if is_wanted or (is_last_chance and not self.is_seen()):
            self._store.agree(self._ticket, post)
        return self._store.look_up(self._ticket) is not None

    def is_seen(self) -> bool:
        return self._files.look_up(f"{self._place}/seen") is not None

    def _is_filed(self) -> bool:
        return self._files.look_up(self._place) is not None


class Posting(threading.Thread):
    """Posts in the background, since the daemon may still be starting, and then answers the other nodes."""

    def __init__(self, handover: Handover, make: Callable[[], str]) -> None:
        super().__init__(name="ranklog-post", daemon=True)
        self._handover = handover
        self._make = make
        self._is_leaving = False
        self._wakeup = Wakeup()

    def run(self) -> None:
        try:
            post = self._handover.post(self._make)
        except (RanklogError, OSError) as error:
            warn_once("posting", f"the other nodes cannot join this run: {error}")
            return
        while True:
            is_last_chance = self._is_leaving
            if self._handover.answer(post, is_last_chance=is_last_chance) or is_last_chance:
                return
            self._wakeup.rest(_PAUSE_ONCE_SEEN if self._handover.is_seen() else _PAUSE)

    def leave(self, deadline: float) -> None:
        """A node that comes later will find nobody to ask."""
        self._is_leaving = True
        self._wakeup.wake()
        until(lambda: not self.is_alive(), deadline - time.monotonic())
