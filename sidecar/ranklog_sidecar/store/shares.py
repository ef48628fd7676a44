"""The projects that their owners let every account of the daemon read."""

import contextlib
from collections.abc import Iterator

import msgspec

from ranklog._base import Home, RanklogError, write_private

from .locking import exclusively

FORMAT = 1


class _File(msgspec.Struct):
    """The content of shares.json."""

    format: int
    """Required, so that another program's file of this name is never overwritten."""
    projects: dict[str, list[str]] = {}


class Shares:
    """The daemon changes them, and `ranklog user` ends an account's."""

    def __init__(self, home: Home) -> None:
        self._path = home.path / "shares.json"
        self._lock = home.control / "shares.lock"

    def all(self) -> dict[str, list[str]]:
        """By owner. An owner may have lost its account."""
        try:
            content = msgspec.json.decode(self._path.read_text(encoding="utf-8-sig"), type=_File)
        except FileNotFoundError:
            return {}
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise RanklogError(f"the home's {self._path.name} is damaged: {error}") from None
        if content.format > FORMAT:
            raise RanklogError(f"the home's {self._path.name} has format {content.format}; upgrade ranklog")
        return content.projects

    def of(self, owner: str) -> list[str]:
        return self.all().get(owner, [])

    def set(self, owner: str, project: str, *, shared: bool) -> None:
        with self._editing() as projects:
            others = [each for each in projects.get(owner, ()) if each != project]
            projects[owner] = sorted([*others, project]) if shared else others

    def end_all(self, owner: str) -> None:
        if self.of(owner):
            with self._editing() as projects:
                projects.pop(owner, None)

    @contextlib.contextmanager
    def _editing(self) -> Iterator[dict[str, list[str]]]:
        with exclusively(self._lock):
            projects = self.all()
            yield projects
            content = _File(FORMAT, {name: own for name, own in projects.items() if own})
            write_private(self._path, msgspec.json.format(msgspec.json.encode(content)), durable=True)
