"""Merges what a writer says of itself in a batch with what it has said before."""

from msgspec import structs

from ranklog._contract.protocol import Ending, Status

_MOST_DROP_REASONS = 64  # as many as a stored status may have


def merged(known: Status, reported: Status, *, is_drained: bool) -> Status:
    """`is_drained` says that all that the writer has logged is in. Until then its ending does not count."""
    return structs.replace(
        known,
        world_size=max(known.world_size or 0, reported.world_size or 0) or None,
        dropped=_highest_counts(known.dropped, reported.dropped),
        dropped_keys=reported.dropped_keys or known.dropped_keys,
        ending=_ending_to_keep(known.ending, reported.ending if is_drained else None),
        rank0_only=known.rank0_only or reported.rank0_only,
        quiet=reported.quiet,
        is_superseded=known.is_superseded or reported.is_superseded,
        stage=known.stage if reported.stage is None else reported.stage,
    )


def differ_apart_from_drops(one: Status, other: Status) -> bool:
    return structs.replace(one, dropped=other.dropped) != other


def _ending_to_keep(known: Ending | None, reported: Ending | None) -> Ending | None:
    if known is None or reported is None:
        return known or reported
    if known.kind == "failed":  # the first failure is the cause
        return known
    if reported.kind == "vanished":  # only the guess of whoever delivered its spool
        return known
    return reported


def _highest_counts(known: dict[str, int], reported: dict[str, int]) -> dict[str, int]:
    if not reported:
        return known
    highest = dict(known)
    for reason, count in reported.items():
        highest[reason] = max(count, known.get(reason, 0))
    return highest if len(highest) <= _MOST_DROP_REASONS else known
