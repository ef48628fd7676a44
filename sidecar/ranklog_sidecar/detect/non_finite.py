"""`non_finite`: the first rank, key and step of a NaN or an infinity.

One bad batch soon spoils every key on every rank, so what follows it closely is the same outbreak.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

from msgspec import Struct

from ranklog._views import Alert

from ..ranks import name_ranks
from .ledger import Finding

_NEAR_STEPS = 10
_MOST_KEYS = 100
_MOST_OUTBREAKS = 20


class Sighting(NamedTuple):
    """A closed cell in which some ranks' values are not finite."""

    attempt: int
    step: int
    key: str
    ranks: tuple[int, ...]
    value: float


class Outbreak(Struct):
    subject: str
    first: Sighting
    keys: list[str]
    """Those that have not been seen to recover."""


def spread(outbreaks: list[Outbreak], sightings: Iterable[Sighting], finite_at: Callable[[Sighting], float]) -> None:
    """`finite_at` gives the step of the key's row before a sighting if that row is finite, and else minus infinity.

    Within a step, the key that the fewest ranks share is nearest to the cause: gradients are averaged.
    """
    for seen in sorted(sightings, key=lambda s: (s.step, len(s.ranks), s.key)):
        known = next((each for each in outbreaks if seen.key in each.keys), None)
        if known and finite_at(seen) > known.first.step:  # it had recovered, though both came in one commit
            known.keys.remove(seen.key)
            known = None
        going = [each for each in outbreaks if each.keys]
        known = known or next((each for each in going if abs(seen.step - each.first.step) <= _NEAR_STEPS), None)
        if known is None:
            if len(going) < _MOST_OUTBREAKS:
                subject = f"{seen.attempt}/{seen.key}/{seen.ranks[0]}"
                outbreaks[:] = [each for each in outbreaks if each.keys or each.subject != subject]
                outbreaks.append(Outbreak(subject, seen, [seen.key]))
            continue
        if seen.step < known.first.step:
            known.first = seen
        if seen.key not in known.keys and len(known.keys) < _MOST_KEYS:
            known.keys.append(seen.key)


def finding(outbreak: Outbreak, *, active: bool) -> Finding:
    _, step, key, ranks, value = outbreak.first
    message = f"{key!r} is {'NaN' if value != value else value} on {name_ranks(ranks)} at step {step}"
    return Finding(outbreak.subject, Alert("non_finite", ranks[0], step, message, active))
