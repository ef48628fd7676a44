"""`diverged`: replicas that should be equal are not."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct

from ranklog._contract.training import Look, Print

from ..ranks import spell_ranks

_MOST_REMEMBERED = 100_000

Spot = tuple[str, int]
"""A parameter, and a piece of it."""


class Mistake(NamedTuple):
    """What an alert says."""

    message: str
    ranks: tuple[int, ...]
    """Those that differ from the rest. Empty where there is no rest."""


class Agreement(Struct):
    """What the earlier looks at one model have shown."""

    equal_at: dict[Spot, int] = {}
    """The last step at which each spot was the same on all ranks."""
    last: Sequence[Look] = ()

    def note(self, looks: Sequence[Look]) -> None:
        self.last = looks
        for spot, prints in _by_spot(looks).items():
            if _are_equal(prints) and len(self.equal_at) < _MOST_REMEMBERED:
                self.equal_at[spot] = min(look.steps for look in looks)


def compare(looks: Sequence[Look], earlier: Agreement) -> Mistake | None:
    """Say how the replicas differ, if they do. `looks` are those of all replicas at one moment."""
    spots = _by_spot(looks)
    differing = [
        spot
        for spot, prints in spots.items()
        # A tensor outside the wrapper may be meant to differ, unless it began the same everywhere.
        if not _are_equal(prints) and (prints[0].sync != "outside" or spot in earlier.equal_at)
    ]
    if not differing:
        return None
    first = differing[0]
    parameter, _ = first
    steps = max(look.steps for look in looks)
    prints = [spots[spot][0] for spot in differing]
    if cause := _common_cause(looks, prints):  # then no rank is more wrong than another, whichever happen to agree
        odd: tuple[int, ...] = ()
    else:
        bits = {look.rank: tuple(spots[spot][place].bits for spot in differing) for place, look in enumerate(looks)}
        odd = _minority(bits)
        cause = _cause(looks, earlier, prints, looked_at=len({name for name, _ in spots}))
    everyone = spell_ranks(look.rank for look in looks)
    who = f"on {spell_ranks(odd)} came to differ from the others'" if odd else f"came to differ on {everyone}"
    message = f"`{parameter}` {who} {_when(earlier.equal_at.get(first), steps)}"
    return Mistake(f"{message}. {cause}" if cause else message, odd)


def _by_spot(looks: Sequence[Look]) -> dict[Spot, list[Print]]:
    """Every rank's print of each spot, for the spots that all ranks have a print of.

    Two tensors of one name cannot be told apart, so only the first counts.
    """
    own = [{(each.parameter, each.piece): each for each in reversed(look.prints)} for look in looks]
    spots = dict.fromkeys((each.parameter, each.piece) for each in looks[0].prints)
    return {spot: [prints[spot] for prints in own] for spot in spots if all(spot in prints for prints in own)}


def _are_equal(prints: Sequence[Print]) -> bool:
    return len({each.bits for each in prints}) == 1


def _minority(values: Mapping[int, Hashable]) -> tuple[int, ...]:
    """The ranks that differ from over half of all."""
    ((usual, count),) = Counter(values.values()).most_common(1)
    return tuple(rank for rank, value in values.items() if value != usual) if 2 * count > len(values) else ()


def _when(equal_at: int | None, steps: int) -> str:
    if not steps:
        return "before the first optimizer step"
    if equal_at is None or equal_at >= steps:
        return f"by optimizer step {steps}"
    if equal_at + 1 == steps:
        return f"at optimizer step {steps}"
    return f"between optimizer steps {equal_at} and {steps}"


def _common_cause(looks: Sequence[Look], differing: Sequence[Print]) -> str | None:
    """A cause that all ranks have a part in, if the looks show one."""
    if not any(look.steps for look in looks):
        return None
    if all(look.is_bypassed for look in looks):
        return (
            "The forward pass goes around the DDP wrapper, so gradients are never averaged: "
            "call the wrapper, and not its `.module`"
        )
    if all(look.has_local_step for look in looks):
        return "An optimizer step has followed `no_sync` alone, as at an epoch's end: synchronise before every step"
    if all(each.sync == "outside" for each in differing):
        return "The optimizer trains it, but it is outside the DDP wrapper: move it into the wrapped module"
    if all(each.sync != "synchronised" for each in differing):
        return "It was frozen or absent when the DDP wrapper was made, so it is never synchronised: wrap the model anew"
    return None


def _cause(looks: Sequence[Look], earlier: Agreement, differing: Sequence[Print], *, looked_at: int) -> str | None:
    if not any(look.steps for look in looks):
        return (
            "Some ranks have written to it, as by loading a checkpoint after wrapping, or by an embedding's `max_norm`"
        )
    if told := _contrast(looks, lambda look: look.steps):
        return f"The ranks have taken different numbers of optimizer steps: {told}"
    for seen in (looks, earlier.last):
        if all(look.rate is not None for look in seen) and (told := _contrast(seen, lambda look: f"{look.rate:.6g}")):
            return f"Their learning rates differ: {told}"
    for seen in (looks, earlier.last):
        gradients = {look.gradients for look in seen}
        if len(gradients) > 1 and None not in gradients:
            return "Their gradients differ at the step, as when only some ranks clip or scale them"
    if len({each.parameter for each in differing}) == 1 and looked_at > 1:
        return "The others that were looked at agree, which points to a stray write or to faulty memory"
    return None


def _contrast(looks: Sequence[Look], value_of: Callable[[Look], Hashable]) -> str | None:
    """Name the rarest and the commonest value with their ranks. None if all ranks agree."""
    ranks: defaultdict[Hashable, list[int]] = defaultdict(list)
    for look in looks:
        ranks[value_of(look)].append(look.rank)
    if len(ranks) < 2:
        return None
    rarest, *_, commonest = sorted(ranks, key=lambda value: len(ranks[value]))
    return f"{rarest} on {spell_ranks(ranks[rarest])}, and {commonest} on {spell_ranks(ranks[commonest])}"
