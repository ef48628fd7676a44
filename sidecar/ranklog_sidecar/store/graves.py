"""Remembers who wrote to a run that was deleted, so that what they log later does not bring it back."""

from collections.abc import Iterable
from pathlib import Path

import msgspec

from ranklog._base import Home, claims, suppress, write_private
from ranklog._contract.protocol import Hello

from .runs import RunDir


class _Grave(msgspec.Struct):
    """The writers of a deleted run, and their processes."""

    writers: set[str] = set()
    processes: set[tuple[str, int]] = set()
    """Each as its host and pid."""


def dig(run: RunDir, hellos: Iterable[Hello]) -> None:
    hellos = list(hellos)
    _save(run, _Grave({each.writer for each in hellos}, {(each.host, each.pid) for each in hellos}))


def holds(run: RunDir, writer: str, hello: Hello | None = None) -> bool:
    """Whether the writer belongs to the deleted run.

    A process that logs after `finish()` is a new writer of that run. One that calls `init()` again means a new run.
    """
    grave = _load(run)
    logs_after_finish = hello and hello.role != "rank" and (hello.host, hello.pid) in grave.processes
    if logs_after_finish and writer not in grave.writers:
        grave.writers.add(writer)
        _save(run, grave)
    return writer in grave.writers


def reopen(run: RunDir) -> None:
    """A new run has the id. Only the old one's own writers stay out."""
    grave = _load(run)
    if grave.processes:
        _save(run, _Grave(grave.writers))


def _load(run: RunDir) -> _Grave:
    try:
        return msgspec.json.decode(_path_of(run).read_bytes(), type=_Grave)
    except (OSError, msgspec.DecodeError):
        return _Grave()


def _save(run: RunDir, grave: _Grave) -> None:
    with suppress(OSError):  # a full disk must not keep a run from being deleted
        write_private(_path_of(run), msgspec.json.encode(grave))


def _path_of(run: RunDir) -> Path:
    """Among the claims, which `ranklog gc` removes once they are old."""
    return Home(run.home_path).claims / claims.name_of("deleted", run.user, run.path.name)
