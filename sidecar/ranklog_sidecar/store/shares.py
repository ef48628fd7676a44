"""The projects that their owners let every account of the daemon read."""

import threading

import msgspec

from ranklog._base import Home, RanklogError, write_private

FORMAT = 1


class _File(msgspec.Struct):
    """The content of shares.json."""

    format: int = FORMAT
    projects: dict[str, list[str]] = {}


class Shares:
    """Only the daemon changes them."""

    def __init__(self, home: Home) -> None:
        self._path = home.path / "shares.json"
        self._lock = threading.Lock()

    def all(self) -> dict[str, list[str]]:
        """By owner."""
        try:
            content = msgspec.json.decode(self._path.read_text(encoding="utf-8-sig"), type=_File)
        except FileNotFoundError:
            return {}
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise RanklogError(f"the home's {self._path.name} is damaged: {error}") from None
        if content.format > FORMAT:
            raise RanklogError(f"the home's {self._path.name} has format {content.format}; upgrade ranklog")
        return content.projects

    def set(self, owner: str, project: str, *, shared: bool) -> None:
        with self._lock:
            projects = self.all()
            others = [each for each in projects.get(owner, ()) if each != project]
            projects[owner] = sorted(others + [project] * shared)
            content = _File(FORMAT, {name: own for name, own in projects.items() if own})
            write_private(self._path, msgspec.json.format(msgspec.json.encode(content)), durable=True)
