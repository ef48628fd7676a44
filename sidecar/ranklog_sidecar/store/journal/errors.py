"""What can go wrong with a journal, and whether that is damage."""

import contextlib
import sqlite3
from collections.abc import Iterator
from pathlib import Path

import msgspec

from ranklog._base import RanklogError

# These share a class with a full disk, and Python 3.10 gives no error codes.
_DAMAGE = ("no such table", "no such column", "unsupported file format", "Could not decode", "user-defined function")


class JournalError(RanklogError):
    """The file cannot be read or written. It affects its own run only."""

    def __init__(self, message: str, *, may_pass: bool = False) -> None:
        super().__init__(message)
        self.may_pass = may_pass


class DamageError(JournalError):
    """What is stored is wrong, so no wait and no upgrade will help."""


@contextlib.contextmanager
def explaining(path: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.DatabaseError, msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        if isinstance(error, sqlite3.OperationalError) and not str(error).startswith(_DAMAGE):
            raise JournalError(f"cannot use {path}: {error}", may_pass=True) from error
        raise DamageError(f"{path} is damaged, or is not a ranklog journal: {error}") from error
