"""`non_finite`: the first rank, key and step of a NaN or an infinity.

One bad batch soon spoils every key on every rank, so what follows it closely is the same episode.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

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
    """Those that have not been seen to recover."""


def add_to_episodes(
    episodes: list[Episode], non_finite_cells: Iterable[NonFiniteCell], finite_at: Callable[[NonFiniteCell], float]
) -> None:
    """`finite_at` gives the step of the key's row before a sighting if that row is finite, and else minus infinity.

    Within a step, the key that the fewest ranks share is nearest to the cause: gradients are averaged.
    """
    for seen in sorted(non_finite_cells, key=lambda s: (s.step, len(s.ranks), s.key)):
        known = next((each for each in episodes if seen.key in each.keys), None)
        if known and finite_at(seen) > known.first.step:  # it had recovered, though both came in one commit
            known.keys.remove(seen.key)
            known = None
        going = [each for each in episodes if each.keys]
        known = known or next((each for each in going if abs(seen.step - each.first.step) <= _NEAR_STEPS), None)
        if known is None:
            if len(going) < _MOST_EPISODES:
                subject = f"{seen.attempt}/{seen.key}/{seen.ranks[0]}"
                episodes[:] = [each for each in episodes if each.keys or each.subject != subject]
                episodes.append(Episode(subject, seen, [seen.key]))
            continue
        if seen.step < known.first.step:
            known.first = seen
        if seen.key not in known.keys and len(known.keys) < _MOST_KEYS:
            known.keys.append(seen.key)


def finding(episode: Episode, *, active: bool) -> Finding:
    _, step, key, ranks, value = episode.first
    message = f"{key!r} is {'NaN' if value != value else value} on {name_ranks(ranks)} at step {step}"
    return Finding(episode.subject, Alert("non_finite", ranks[0], step, message, active), ranks=ranks)
