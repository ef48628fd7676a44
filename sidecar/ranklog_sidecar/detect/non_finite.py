"""`non_finite`: the first rank, key and step of a NaN or an infinity.

One bad batch soon spoils every key on every rank, so what follows it closely is the same outbreak.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from msgspec import Struct

from ranklog._views import Alert

from .ledger import Finding, name_ranks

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


def spread(outbreaks: list[Outbreak], sightings: Iterable[Sighting]) -> None:
    """Within a step, the key that the fewest ranks share is nearest to the cause: gradients are averaged."""
    for seen in sorted(sightings, key=lambda s: (s.step, len(s.ranks), s.key)):
        known = next((each for each in outbreaks if seen.key in each.keys), None)
        known = known or next((each for each in outbreaks if abs(seen.step - each.first.step) <= _NEAR_STEPS), None)
        if known is None:
            if len(outbreaks) < _MOST_OUTBREAKS:
                outbreaks.append(Outbreak(f"{seen.attempt}/{seen.key}", seen, [seen.key]))
            continue
        if seen.step < known.first.step:
            known.first = seen
        if seen.key not in known.keys and len(known.keys) < _MOST_KEYS:
            known.keys.append(seen.key)


def finding(outbreak: Outbreak, *, active: bool) -> Finding:
    _, step, key, ranks, value = outbreak.first
    message = f"{key!r} is {'NaN' if value != value else value} on {name_ranks(ranks)} at step {step}"
    return Finding(outbreak.subject, Alert("non_finite", ranks[0], step, message, active))
