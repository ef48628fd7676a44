"""How NCCL's hangs and time-outs differ from gloo's, on simulated ranks."""

import pytest
from msgspec import structs

from ranklog._contract.vitals import Call, Frame, Gpu, Pulse, RankRange, Stack, Trace, Wait
from tests.support.simulated_hangs import LOADING, MAIN, REDUCING
from tests.support.wire import Stream

ITEM = MAIN, Frame("/job/train.py", 31, "step")
WATCHDOG = (
    "[rank0]:[E101 ProcessGroupNCCL.cpp:632] [Rank 0] Watchdog caught collective operation timeout: "
    "WorkNCCL(SeqNum=41, OpType=_ALLGATHER_BASE, NumelIn=4, NumelOut=16, Timeout(ms)=100000)"
)
SET_UP = (
    'Traceback (most recent call last):\n  File "train.py", line 3, in <module>\ntorch.distributed.DistBackendError: '
    "[{0}] is setting up NCCL communicator and retrieving ncclUniqueId from [0] via c10d key-value store by key '0', "
    "but store->get('0') got error: wait timeout after 600000ms, keys: /default_pg/0//cuda//0"
)


def trained(bench, size):
    ranks = [Stream(rank, size) for rank in range(size)]
    for step in range(5):
        bench.send(*(rank.log(step, time=bench.now, x=1.0) for rank in ranks), after=1)
    return ranks


def stand_still(bench, ranks, seconds, stack_of):
    for second in range(seconds):
        for rank in ranks:
            rank.stack = stack_of(rank.hello.rank, second) if rank.is_asked_for_its_stack(bench) else None
        bench.send(*ranks, after=1)


def spinning(second, *, wait=None, gpu_work=7):
    return Stack(ITEM, cpu=float(second), trace=Trace(wait=wait), gpu_work=gpu_work)


def in_all_reduce(timeout=600):
    return Wait("nccl:0", Call(41, "all_reduce"), (RankRange(0, 3, 1),), timeout=timeout)


def test_the_alert_comes_before_a_time_out_of_100_seconds(bench):
    def stack_of(rank, second):
        return Stack(LOADING, trace=Trace()) if rank == 1 else spinning(second, wait=in_all_reduce(100))

    ranks = trained(bench, 3)
    stand_still(bench, ranks, 70, stack_of)
    assert bench.alerts() == []
    stand_still(bench, ranks, 10, stack_of)
    why = bench.reader.why()
    assert (why.ranks, why.is_hung) == ([1], True)


@pytest.mark.parametrize("has_recorder", [True, False])
@pytest.mark.parametrize("is_at_work", [True, False])
def test_a_rank_that_spins_in_item_is_busy_only_while_it_gives_its_gpu_work(bench, has_recorder, is_at_work):
    def stack_of(rank, second):
        if rank == 1:
            return spinning(second, gpu_work=second if is_at_work else 7)
        return spinning(second, wait=in_all_reduce() if has_recorder else None)

    stand_still(bench, trained(bench, 3), 130, stack_of)
    assert bench.reader.why().is_hung == (not is_at_work)


def test_a_hang_in_set_up_is_told_before_that_times_out(bench):
    ranks = [Stream(rank, 2) for rank in range(2)]
    stand_still(bench, ranks, 460, lambda rank, _: Stack(LOADING) if rank else Stack(REDUCING, set_up_timeout=600))
    assert bench.alerts() == [("stalled", 1, True)]


def test_ranks_that_only_compute_side_by_side_are_left_in_peace(bench):
    ranks = [Stream(rank, 2) for rank in range(2)]
    stand_still(bench, ranks, 1900, lambda _, second: Stack(LOADING, cpu=float(second)))
    assert bench.alerts() == []


def test_a_ranks_end_counts_as_progress_of_those_that_waited_for_it(bench):
    ranks = trained(bench, 2)
    stand_still(bench, ranks, 130, lambda rank, second: Stack(REDUCING) if rank else Stack(LOADING, traffic=second))
    bench.send(ranks[0].end(time=bench.now), after=0.1)
    assert bench.alerts() == []


def failure_of(bench, *endings):
    ranks = [Stream(rank, len(endings)).end(kind, time, **more) for rank, (kind, time, more) in enumerate(endings)]
    return bench.send(*ranks).send(after=1).state.failure


ABORTED = "vanished", 50.0, {"message": "the process crashed: Aborted", "stderr": WATCHDOG}
STOPPED = "vanished", 50.2, {}


@pytest.mark.parametrize(
    ("endings", "rank", "words"),
    [
        ([ABORTED, STOPPED, ABORTED], 1, "rank 1 never came, and ranks 0 and 2 timed out in all_gather_base #41"),
        ([ABORTED, STOPPED, STOPPED], None, " after 100 s; one of ranks 1 and 2 never came"),
        ([ABORTED, ABORTED], None, "and no rank was absent"),
        ([ABORTED, ("vanished", 10.0, {})], 1, "vanished: a signal"),
        ([STOPPED, STOPPED, ("failed", 50.0, {"message": SET_UP.format(2)})], 0, "rank 0 was late, and rank 2"),
        ([STOPPED, STOPPED, STOPPED, ("failed", 50.0, {"message": SET_UP.format(1)})], None, "one of ranks 0-2 never"),
    ],
)  # fmt: skip
def test_a_rank_that_timed_out_is_never_the_cause(bench, endings, rank, words):
    failure = failure_of(bench, *endings)
    assert (failure.rank, words in failure.headline) == (rank, True)


def test_a_slow_rank_is_told_with_its_throttled_gpu(bench):
    ranks = [Stream(rank, 2) for rank in range(2)]
    hot = Gpu("GPU-1", 1, faults={"throttled": "is throttled, at 91 °C"})
    ranks[1].status = structs.replace(ranks[1].status, gpus=(hot,))
    for second in range(60):
        for rank, share in zip(ranks, (14, 2), strict=True):
            rank.pulse = Pulse(bench.now, calls=5 * second, looks=20 * second, waits=share * second)
        bench.send(*ranks, after=1)
    why = bench.reader.why()
    assert why.cause.startswith("rank 1 on host is slow")
    assert (why.cause.endswith("; its GPU is throttled, at 91 °C"), why.others) == (True, [])


@pytest.mark.parametrize(
    ("drivers_end", "state"),
    [(("finished", 60.0, {}), "finished"), (("failed", 40.0, {"message": "KeyError: 'x'"}), "failed")],
)
def test_actors_that_ray_puts_away_are_no_cause_and_their_driver_is_no_rank(bench, drivers_end, state):
    driver = Stream(0).end(*drivers_end[:2], **drivers_end[2])
    actors = [Stream(n, 2, started=2.0, launcher="ray actor", parent=driver.hello.writer) for n in range(2)]
    ended = bench.send(driver, *(actor.end("vanished", 50.0) for actor in actors)).send(after=1).state
    assert (ended.state, ended.failure and ended.failure.rank) == (state, None)
