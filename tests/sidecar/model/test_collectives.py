"""The analysis of flight records, on simulated jobs."""

import random
import re

import pytest

from ranklog._contract.vitals import Call, Frame, Pulse, RankRange, Stack, Trace, Wait
from ranklog_sidecar.model.detect import waiting
from ranklog_sidecar.model.detect.collectives import Evidence, diagnose
from ranklog_sidecar.model.ranks import spell_ranks
from ranklog_sidecar.model.timeline import FULL, MOST_BINS, UNKNOWN, Timeline
from tests.support.simulated_hangs import LOADING, hung_mesh, in_call

REDUCE = Call(41, "all_reduce", "float32[4]", "4 float32")
TORCH = "/env/lib/python3.11/site-packages/torch"


def waits(size=4, call=REDUCE, group="gloo:0", ended=(), **fields):
    return in_call(Wait(group, call, (RankRange(0, size, 1),), **fields), {group: ended})


def away(frames=LOADING, **fields):
    return Evidence("heard", Stack(frames, trace=Trace()), **fields)


def answer(*ranks):
    return diagnose({rank: each for rank, each in enumerate(ranks) if each}, 130)


def test_the_words_for_a_rank_that_never_came():
    assert answer(waits(), away(), waits(), waits())[:2] == (
        1,
        "rank 1 never entered all_reduce #41; ranks 0, 2 and 3 have waited 130 s; "
        "rank 1 is in `load_batch`, data.py:41",
    )


@pytest.mark.parametrize("seed", range(5))
def test_the_root_is_found_among_1024_ranks_whose_groups_block_each_other(seed):
    guilty = random.Random(seed).randrange(1024)
    found = diagnose(hung_mesh(guilty), 130)
    assert (found.rank, found.message.startswith(f"rank {guilty} never entered")) == (guilty, True)
    assert diagnose(hung_mesh(guilty) | {guilty: Evidence("silent")}, 130).rank == guilty


def test_a_rank_that_is_only_cut_off_from_the_daemon_is_not_blamed_beside_one_that_never_came():
    assert answer(waits(), Evidence("silent"), away(), waits()).rank == 2


@pytest.mark.parametrize(
    ("ranks", "words"),
    [
        ([waits(), away(), away(), away()], "ranks 1-3 never entered all_reduce #41; rank 0 has waited"),
        ([waits(2), waits(2, REDUCE._replace(operation="broadcast"))], "rank 0 called all_reduce of float32[4] at"),
        ([waits(), None, None, waits()], "for ranks 1 and 2, of which there is no flight record"),
        ([waits(2), waits(2)], "every rank has entered all_reduce #41, and it does not end"),
        ([waits(2), away((Frame(f"{TORCH}/distributed/distributed_c10d.py", 1, "recv"),))], "is waiting in `recv`"),
        ([waits(2), waits(2, group="gloo:1")], "ranks have waited for each other for 130 s"),
        # The three that are still to come may side with either.
        ([waits(6, REDUCE._replace(elements="8")), waits(6), waits(6), away(), away(), away()], "ranks disagree"),
    ],
)
def test_nobody_is_blamed_where_the_evidence_fits_either_side(ranks, words):
    found = answer(*ranks)
    assert (found.rank, words in found.message) == (None, True)


def test_a_rank_that_waits_in_another_group_against_all_others_is_named():
    assert answer(waits(), waits(), waits(group="gloo:1", title="eval"), waits()).rank == 2


def test_a_wrong_call_that_has_ended_on_its_rank_is_still_found():
    broadcast = REDUCE._replace(operation="broadcast")
    found = answer(waits(3, REDUCE._replace(number=42), ended=(broadcast,)), waits(3), waits(3))
    assert (found.rank, found.is_certain, "#41: rank 0 called broadcast of float32[4];" in found.message) == (
        0,
        True,
        True,
    )


def test_the_root_of_a_broadcast_that_is_done_with_it_is_not_missing():
    done = Evidence("heard", Stack(LOADING, trace=Trace({"gloo:0": (REDUCE,)})))
    assert answer(done, waits(), away(), waits()).rank == 2


def test_a_receive_leads_to_its_sender():
    receiving = in_call(Wait("nccl:1", Call(7, "recv"), (RankRange(1, 3, 1),), is_pair=True))
    assert answer(waits(3), receiving, away()).rank == 2


def test_rank_0_is_busy_while_it_compiles_or_the_others_wait_at_a_barrier():
    compiling = away((*LOADING[:1], Frame(f"{TORCH}/_inductor/async_compile.py", 1, "wait")), is_busy=True)
    assert answer(compiling, waits(2))[1:4] == (
        "rank 0 is compiling in `wait`, train.py:20; rank 1 has waited 130 s in all_reduce #41",
        False,
        True,
    )
    at_barrier = waits(2, Call(41, "barrier"))
    assert (answer(away(), at_barrier).is_busy, answer(at_barrier, away()).is_busy) == (True, False)


def test_ranks_in_a_sentence():
    assert [spell_ranks(each) for each in ([3], [0, 1], [0, 1, 2, 5], range(0, 40, 2))] == [
        "rank 3",
        "ranks 0 and 1",
        "ranks 0-2 and 5",
        "ranks 0, 2, 4, 6, 8, 10, 12, 14 and 12 more",
    ]


def slow_ranks(size, work, steps, *, seed=0):
    """`work` gives a rank's seconds in a step. Every clock is off by up to a day."""
    chance = random.Random(seed)
    offsets = [chance.uniform(0, 86400) for _ in range(size)]
    shares = {rank: waiting.WaitingShares(Pulse(offsets[rank], 0)) for rank in range(size)}
    counts, now, named = [[0, 0] for _ in range(size)], 0.0, {}
    for step in range(1, steps + 1):
        own = [work(rank, step, chance) for rank in range(size)]
        length = max(own)
        now += length
        for rank, count in enumerate(counts):
            looks = int(length * 10 + chance.random())
            count[0] += looks
            count[1] += sum(chance.uniform(0, length) > own[rank] for _ in range(looks))
        if [rank for rank in shares if shares[rank].add(Pulse(offsets[rank] + now, step, *counts[rank]), 0.0)]:
            named = dict(waiting.stragglers(shares, 0.0, ())) | named
    return named


def test_a_slow_rank_is_found_by_its_share_of_waiting_whatever_the_clocks_say():
    named = slow_ranks(64, lambda rank, *_: 0.4 if rank == 17 else 0.1, 60)
    assert list(named) == [17]
    assert re.fullmatch("is slow: the others lose about (70|75|80)% of each step waiting for it", named[17])
    assert list(slow_ranks(2, lambda rank, *_: 13 if rank else 10, 200)) == [1]


@pytest.mark.parametrize(
    "work",
    [
        lambda rank, step, chance: chance.uniform(0, 0.2),
        lambda rank, step, chance: chance.expovariate(0.3),
        lambda rank, step, chance: 300 if (rank, step % 500) == (0, 0) else 0.1,
        lambda rank, step, chance: 0.004 if rank == 0 else 0.002,
    ],
    ids=["uneven but fair", "long and very uneven steps", "evaluation on rank 0", "a print in tiny steps"],
)
@pytest.mark.parametrize("size", [2, 8])
def test_no_rank_is_slow_in(work, size):
    assert slow_ranks(size, work, 3000) == {}


def test_a_timeline_keeps_its_size_and_its_shape_however_long_the_run():
    timeline = Timeline(500)
    for now in range(1000, 101_000, 10):
        if not 20_000 < now < 30_000:
            timeline.add(now, 100, 100 * (now > 50_000))
    share = lambda time: timeline.shares[time // timeline.width - timeline.first]  # noqa: E731
    assert (share(10_000), share(25_000), share(90_000)) == (0, UNKNOWN, FULL)
    assert MOST_BINS / 2 <= len(timeline.shares) <= MOST_BINS
