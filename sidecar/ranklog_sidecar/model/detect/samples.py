"""`same_data` and `same_order`: ranks that train on the same samples, and epochs that repeat each other."""

import itertools
from collections.abc import Sequence

from ranklog._contract.training import Pass

from ..ranks import spell_ranks
from .diverged import Mistake

_LEAST_SAMPLES = 8
_NEIGHBOURS = 8
"""Each rank is compared with so many after it, since all pairs of a thousand ranks are too many."""


def same_data(passes: Sequence[Pass]) -> Mistake | None:
    """Find ranks that train on the same samples. `passes` holds one pass as each replica made it, by rank."""
    if any(each.may_share for each in passes):
        return None
    first = passes[0]
    loader = f"the loader of `{first.dataset}` at {first.line}"
    if difference := _sampler_difference(passes):
        ranks = tuple(each.rank for each in passes)
        fix = f"Their `DistributedSampler`s shuffle with different {difference}s: give all ranks the same"
        return Mistake(f"{spell_ranks(ranks)} train on overlapping samples from {loader}. {fix}", ranks)
    samples = [dict(zip(each.indices, each.prints, strict=False)) for each in passes]
    found: set[int] = set()
    are_identical = True
    for one in range(len(passes)):
        for other in range(one + 1, min(len(passes), one + 1 + _NEIGHBOURS)):
            is_same_order = _begin_alike(passes[one].indices, passes[other].indices)
            if (is_same_order or not first.draws_again) and _overlap(samples[one], samples[other], first.length):
                found |= {passes[one].rank, passes[other].rank}
                are_identical &= is_same_order
    if not found:
        return None
    what = "the same batches" if are_identical else "overlapping samples"
    return Mistake(f"{spell_ranks(found)} train on {what} from {loader}. {_fix(passes)}", tuple(sorted(found)))


def same_order(before: Pass, after: Pass) -> Mistake | None:
    """Find a shuffled loader that repeats its order, given two passes in a row of one rank."""
    if not (before.shard and after.shard and after.shard.shuffles and _begin_alike(before.indices, after.indices)):
        return None
    is_same_data = before.shard.identity == after.shard.identity or _begin_alike(before.prints, after.prints)
    if not is_same_data or min(len(before.indices), len(after.indices)) < _LEAST_SAMPLES:
        return None
    return Mistake(
        f"the loader of `{after.dataset}` at {after.line} gives its samples in the same order in each epoch. "
        "Call `sampler.set_epoch(epoch)` on its `DistributedSampler` before each",
        (),
    )


def _begin_alike(one: Sequence[int], other: Sequence[int]) -> bool:
    return all(itertools.starmap(int.__eq__, zip(one, other, strict=False)))


def _sampler_difference(passes: Sequence[Pass]) -> str | None:
    """The setting, "seed" or "epoch", that differs among samplers which share out one shuffled dataset."""
    shards = [each.shard for each in passes if each.shard and each.shard.shuffles and each.shard.count == len(passes)]
    if len({shard.rank for shard in shards}) < len(passes) or len({each.length for each in passes}) > 1:
        return None
    if len({shard.seed for shard in shards}) > 1:
        return "seed"
    return "epoch" if len({shard.epoch for shard in shards}) > 1 else None


def _overlap(one: dict[int, int], other: dict[int, int], length: int | None) -> bool:
    """Whether two ranks have read the same indices with the same content.

    Neither is enough alone: ranks may have datasets of their own, and samples may all look alike.
    """
    common = one.keys() & other.keys()
    equal = [one[index] for index in common if one[index] == other[index]]
    by_chance = len(one) * len(other) / length if length else 0
    return len(set(equal)) >= _LEAST_SAMPLES and len(equal) >= max(0.9 * len(common), by_chance / 2)


def _fix(passes: Sequence[Pass]) -> str:
    if passes[0].length is None:
        return "Have its `__iter__` give each rank a part of its own"
    if all(each.shard for each in passes):
        return "Give each `DistributedSampler` its global rank, and the world size as `num_replicas`"
    return "Give it `sampler=DistributedSampler(dataset)`"
