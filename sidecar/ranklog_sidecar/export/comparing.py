"""Compares what a backend holds with what the journal says that it should. No I/O."""

import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from msgspec import Struct, field

from ..backends.reading import MEDIA, File, Value
from ..store.ledger import fingerprint
from ..store.progress import Progress

_MOST_EXAMPLES = 10
_NAN = "<NaN>"

Comparable = int | float | str


class ComparisonCounts(Struct):
    """What became of the journal's values, or of its files. Each is counted once, in one of the first six."""

    arrived: int = 0
    pending: int = 0
    only_in_journal: int = 0
    unchecked: int = 0
    """The backend gives back only a sample of their keys."""
    missing: int = 0
    different: int = 0
    doubled: int = 0
    """Further copies on the backend."""
    from_elsewhere: int = 0
    """What the backend has under the run's keys that this journal never had, such as another job's rows."""


class Difference(Struct):
    """One value or file that is missing, doubled or different."""

    kind: str
    name: str
    step: int | None
    journal: Comparable | None
    backend: Comparable | None


class Comparison(Struct):
    """One run at one backend."""

    values: ComparisonCounts = field(default_factory=ComparisonCounts)
    files: ComparisonCounts = field(default_factory=ComparisonCounts)
    differences: list[Difference] = []
    """The first few of each kind."""

    def note(self, difference: Difference) -> None:
        if sum(each.kind == difference.kind for each in self.differences) < _MOST_EXAMPLES:
            self.differences.append(difference)


class KeyValues:
    """One key's values, in arrays, since a run may have many millions."""

    def __init__(self) -> None:
        self._steps = array("q")
        self._entries = array("q")
        self._numbers = array("d")
        self._others: dict[int, Comparable] = {}

    def add(self, value: Value) -> None:
        given = value.value
        if isinstance(given, str) or (isinstance(given, int) and 2**53 < abs(given) < 2**63):  # vendors round beyond
            self._others[len(self._steps)] = given
            given = 0.0
        self._steps.append(value.step)
        self._entries.append(value.entry)
        self._numbers.append(given)

    def __iter__(self) -> Iterator[tuple[int, Comparable, int]]:
        """Each step, value and entry. A NaN is given as something that equals itself."""
        for place, (step, number, entry) in enumerate(zip(self._steps, self._numbers, self._entries, strict=True)):
            yield step, _NAN if math.isnan(number) else self._others.get(place, number), entry


def by_key(values: Iterable[Value]) -> dict[str, KeyValues]:
    columns: defaultdict[str, KeyValues] = defaultdict(KeyValues)
    for value in values:
        columns[value.key].add(value)
    return columns


class _Absent(NamedTuple):
    """An expected value that the backend lacks."""

    entry: int
    first_entry: int
    """The first with the same value at that step. The backend cannot tell which of the two it has."""
    key: str
    step: int
    value: Comparable


def compare_values(
    comparison: Comparison,
    *,
    expected: dict[str, KeyValues],
    held: dict[str, KeyValues],
    progress: Progress,
    sampled: Collection[str] = (),
    step_metrics: Collection[str] = (),
) -> None:
    """`progress` was read before the backend. A backend may repeat `step_metrics`, beside what is plotted on them."""
    counts = comparison.values
    absent: list[_Absent] = []
    strangers: defaultdict[tuple[str, int], list[Comparable]] = defaultdict(list)
    for key, column in expected.items():
        left = Counter((step, value) for step, value, _ in held.get(key, ()))
        first_entries: dict[tuple[int, Comparable], int] = {}
        for step, value, entry in column:
            first_entry = first_entries.setdefault((step, value), entry)
            if left[step, value] > 0:
                left[step, value] -= 1
                counts.arrived += 1
            elif entry > (progress.whole_to if value == MEDIA else progress.position):
                counts.pending += 1
            else:
                absent.append(_Absent(entry, first_entry, key, step, value))
        for (step, value), copies in (+left).items():
            if (step, value) not in first_entries:
                strangers[key, step] += [value] * copies
            elif key not in step_metrics:
                counts.doubled += copies
                comparison.note(Difference("doubled", key, step, journal=value, backend=value))

    unexplained = _without_left_out(absent, progress)
    counts.only_in_journal = len(absent) - len(unexplained)
    for _, _, key, step, value in unexplained:
        if others := strangers.get((key, step)):
            counts.different += 1
            comparison.note(Difference("different", key, step, journal=value, backend=others.pop()))
        elif key in sampled:
            counts.unchecked += 1
        else:
            counts.missing += 1
            comparison.note(Difference("missing", key, step, journal=value, backend=None))
    counts.from_elsewhere = sum(len(others) for (key, _), others in strangers.items() if key not in step_metrics)


def _without_left_out(absent: list[_Absent], progress: Progress) -> list[_Absent]:
    """Each reason in the ledger explains as many values as it has counted, within the entries that it names."""
    tallies = sorted(progress.ledger.tallies.values(), key=lambda tally: tally.last)
    unspent = [tally.values for tally in tallies]
    media_explained: set[int] = set()  # one key's media may be several values on a backend
    unexplained = []
    for each in sorted(absent, key=lambda each: each.entry):
        for place, tally in enumerate(tallies):
            if unspent[place] and tally.first <= each.entry and each.first_entry <= tally.last:
                unspent[place] -= 1
                if each.value == MEDIA:
                    media_explained.add(each.entry)
                break
        else:
            if each.value != MEDIA or each.entry not in media_explained:
                unexplained.append(each)
    return unexplained


def compare_files(
    comparison: Comparison, *, expected: Iterable[File], held: Iterable[File], progress: Progress, is_done: bool
) -> None:
    counts = comparison.files
    tallies = progress.ledger.tallies.values()
    contents: defaultdict[str, set[str]] = defaultdict(set)
    for file in held:
        contents[file.name].add(file.content)
    for name, content, number in expected:
        if content in contents[name]:
            counts.arrived += 1
        elif any(number in tally.files or fingerprint(name) in tally.others for tally in tallies):
            counts.only_in_journal += 1
        elif not is_done and not 0 < number <= progress.proven.files:
            counts.pending += 1
        elif contents[name]:
            counts.different += 1
            comparison.note(Difference("different", name, step=None, journal=content, backend=min(contents[name])))
        else:
            counts.missing += 1
            comparison.note(Difference("missing", name, step=None, journal=content or None, backend=None))
