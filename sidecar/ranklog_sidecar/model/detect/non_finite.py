"""`non_finite`: the first rank, key and step of a NaN or an infinity.

One bad batch soon spoils every key on every rank, so what follows it closely is the same episode. It spoils its own
rank too, so a cell in which that rank is finite has another cause.
"""

from collections.abc import Iterable
from typing import NamedTuple, Protocol

from msgspec import Struct

from ranklog._contract.views import Alert

from ..ranks import name_ranks
from .alerts import Finding

_NEAR_STEPS = 10
_MOST_KEYS = 100
_MOST_EPISODES = 20


class NonFiniteCell(NamedTuple):
    """A closed cell in which some ranks' values are not finite."""

    attempt: int
    step: int
    key: str
    ranks: tuple[int, ...]
    value: float


class Episode(Struct):
    """Values that are not finite, and that follow from one first cell."""

    subject: str
    first: NonFiniteCell
    keys: list[str]
    """The keys that have not been seen to recover."""


class Surroundings(Protocol):
    """What the run holds around a cell."""

    def finite_before(self, cell: NonFiniteCell) -> float:
        """The step of the key's row before the cell if that row is finite, and else minus infinity."""

    def finite_ranks(self, cell: NonFiniteCell) -> set[int]:
        """The ranks that gave the cell a finite value."""


def add_to_episodes(episodes: list[Episode], cells: Iterable[NonFiniteCell], history: Surroundings) -> None:
    """Add each cell to the episode that it follows from, or begin an episode with it.

    Within a step, the key on which the ranks differ most is nearest to the cause: gradients are averaged.
    """
    for seen in sorted(cells, key=lambda cell: (cell.step, not history.finite_ranks(cell), len(cell.ranks), cell.key)):
        current = next((each for each in episodes if seen.key in each.keys), None)
        is_past = current is not None and seen.step < current.first.step
        if current and history.finite_before(seen) <= current.first.step and _share_a_cause(current, seen, history):
            known: Episode | None = current
        else:
            if current and not is_past:  # the key has recovered within this commit, or another rank has it now
                current.keys.remove(seen.key)
            known = next((each for each in episodes if _spreads_to(each, seen, history)), None)
        if known is None:
            _begin(episodes, seen, keys=[] if is_past else [seen.key])
            continue
        if seen.step < known.first.step:
            known.first = seen
        if seen.key not in known.keys and not is_past and len(known.keys) < _MOST_KEYS:
            known.keys.append(seen.key)


def _begin(episodes: list[Episode], first: NonFiniteCell, keys: list[str]) -> None:
    subject = f"{first.attempt}/{first.key}/{first.ranks[0]}"
    going = [each for each in episodes if each.keys]
    if len(going) < _MOST_EPISODES and all(each.subject != subject or keys for each in going):
        episodes[:] = [each for each in episodes if each.keys or each.subject != subject]
        episodes.append(Episode(subject, first, keys))


def _spreads_to(episode: Episode, seen: NonFiniteCell, history: Surroundings) -> bool:
    first = episode.first
    if not episode.keys or abs(seen.step - first.step) > _NEAR_STEPS:
        return False
    has_recovered = history.finite_before(first._replace(step=seen.step)) > first.step
    return not has_recovered and _share_a_cause(episode, seen, history)


def _share_a_cause(episode: Episode, seen: NonFiniteCell, history: Surroundings) -> bool:
    earlier, later = (seen, episode.first) if seen.step < episode.first.step else (episode.first, seen)
    origin = set(earlier.ranks)
    return not origin.isdisjoint(later.ranks) or not origin <= history.finite_ranks(later)


def finding(episode: Episode, *, active: bool) -> Finding:
    _, step, key, ranks, value = episode.first
    message = f"{key!r} is {'NaN' if value != value else value} on {name_ranks(ranks)} at step {step}"
    return Finding(episode.subject, Alert("non_finite", ranks[0], step, message, active), ranks=ranks)
