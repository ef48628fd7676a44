"""Where a process posts that it has opened a run, for the launch's other ranks to find."""

import itertools
import os

import msgspec
from msgspec import Struct, structs

from .._base import SUPERVISED, Home, claims, digest, processes
from .._contract.protocol import RunSpec
from . import launchers, meetings, schedulers
from .launch import Launch
from .stores import FileStore, LaunchStore
from .wrapper import has_made_up_id


class Post(Struct):
    """One opening of a run."""

    spec: RunSpec
    group: str
    pid: int
    process: str

    @property
    def digest(self) -> str:
        return digest(msgspec.json.encode(self)).hex()


class Board:
    """The posts of one launch, numbered from 1. They are claims on one host, and in the job's store across several."""

    def __init__(self, launch: Launch) -> None:
        if launch.is_by_hand and has_made_up_id():
            launch = launchers.as_one_launch(launch, root=os.environ[SUPERVISED])
        self.launch = launch
        self._home = Home.find()

    @property
    def _store(self) -> LaunchStore | None:
        return meetings.of(self.launch, self._home).store if self.launch.several_nodes else None

    @property
    def _is_open_to_others(self) -> bool:
        return not isinstance(self._store, FileStore | None)

    @property
    def _files(self) -> FileStore:
        return FileStore(meetings.of(self.launch, self._home).root)

    def is_genuine(self, post: Post) -> bool:
        """Anyone who reaches torch's or Ray's store can write to it, so a poster vouches for its post in the files."""
        return not self._is_open_to_others or self._files.look_up(f"posted/{post.digest}") is not None

    def post(self, spec: RunSpec) -> int | None:
        """None if another rank has posted this run."""
        brief = structs.replace(spec, named=False, tags=(), notes=None)
        mine = Post(brief, self.launch.group, os.getpid(), processes.current().key)
        if self._is_open_to_others:
            self._files.agree(f"posted/{mine.digest}", "yes")
        for number in itertools.count(1):
            first = msgspec.json.decode(self._agree(f"opened/{number}", msgspec.json.encode(mine).decode()), type=Post)
            if first.spec.id == spec.id and not self.is_closed(number) and self.is_for_us(first):
                return number if first.process == mine.process else None
        raise AssertionError

    def read(self, number: int) -> Post | None:
        text = self._look_up(f"opened/{number}")
        return None if text is None else msgspec.json.decode(text, type=Post)

    def close(self, number: int) -> None:
        self._agree(f"closed/{number}", "yes")

    def is_closed(self, number: int) -> bool:
        return self._look_up(f"closed/{number}") is not None

    def is_for_us(self, post: Post) -> bool:
        """Whether a live process posted it: one of these ranks, or their parent."""
        if self.launch.several_nodes:
            return True
        poster = processes.find(post.pid)
        is_alive = poster is not None and poster.key == post.process
        return is_alive and (post.group == self.launch.group or post.process == self.launch.root)

    def _agree(self, key: str, offer: str) -> str:
        if store := self._store:
            return store.agree(f"{schedulers.requeues()}/{key}", offer)
        return str(claims.agree(self._home, (self.launch.root, key), [offer])[0])

    def _look_up(self, key: str) -> str | None:
        if store := self._store:
            return store.look_up(f"{schedulers.requeues()}/{key}")
        found = claims.look_up(self._home, (self.launch.root, key))
        return found and str(found[0])  # type: ignore[return-value]
