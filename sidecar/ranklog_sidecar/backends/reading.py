"""How `ranklog verify` reads a run back from a backend."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from ..store.journal import Entry, StoredFiles

if TYPE_CHECKING:
    from .interface import Target

MEDIA = "<media>"
"""Stands for media, and for any value of which a backend can only tell that it has arrived."""


class Value(NamedTuple):
    """One key's value at one step, as the backend names and stores it."""

    key: str
    step: int
    value: int | float | str
    entry: int = 0
    """For an expected value, the number of the entry that it comes from."""


class File(NamedTuple):
    """One file, under a name that tells it from the run's other files and versions."""

    name: str
    content: str = ""
    """The best that the backend can tell of its content, such as a digest or a size."""
    number: int = 0
    """For an expected file, the number of the `StoredFiles` that it comes from."""


class ReadBack:
    """Reads one run from a backend, in a process like an exporter's, and changes nothing there.

    Only `values` has to be written. Raise a BackendError for a run that cannot be read.
    """

    def __init__(self, target: "Target") -> None:
        self.target = target
        self.sampled: set[str] = set()
        """The keys of which the backend gives back only a sample, so that nothing can be called missing."""

    def values(self) -> Iterable[Value]:
        """All that the backend holds, in any order. A value that it holds twice comes twice."""
        raise NotImplementedError

    def expected_values(self, entries: Iterable[Entry]) -> Iterator[Value]:
        """What `values` gives for the export log if nothing is left out: with keys renamed, numbers rounded."""
        for entry in entries:
            for key, value in entry.data.items():
                yield Value(key, entry.step, MEDIA if isinstance(value, list) else value, entry.number)

    def files(self) -> Iterable[File]:
        """The files that the backend holds. It comes after `values` and `expected_files`; others are passed over."""
        return ()

    def expected_files(self, stored: Iterable[StoredFiles]) -> Iterator[File]:
        """What `files` gives for the run's files and artifacts if nothing is left out."""
        for item in stored:
            yield File(item.record.name, number=item.number)
