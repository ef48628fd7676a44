import math
import random

import pytest
from msgspec import structs

from ranklog._contract.vitals import Frame, Lap, Stack
from ranklog_sidecar.export.alerts import alert_messages
from ranklog_sidecar.model.detect import stacks, straggler
from ranklog_sidecar.model.ranks import name_ranks
from ranklog_sidecar.read import health
from tests.support.wire import Stream

TORCH = "/env/lib/python3.11/site-packages/torch"
MAIN = Frame("/job/train.py", 20, "<module>")
REDUCING = (
    MAIN,
    Frame(f"{TORCH}/distributed/c10d_logger.py", 83, "wrapper"),
    Frame(f"{TORCH}/distributed/distributed_c10d.py", 3000, "all_reduce"),
)
LOADING = (MAIN, Frame("/job/data.py", 41, "load_batch"), Frame("/usr/lib/python3.11/queue.py", 171, "get"))


def train(bench, ranks, steps=5, every=1.0):
    for _ in range(steps):
        for rank in ranks:
            rank.log(int(bench.now), time=bench.now + every, x=1.0)
        bench.send(*ranks, after=every)
    return ranks


def pause(bench, ranks, seconds, stack=lambda rank, beat: Stack(REDUCING)):
    for beat in range(seconds // 5):
        for rank in ranks:
            rank.stack = stack(rank.hello.rank, beat) if rank.is_asked_for_its_stack(bench) else None
        bench.send(*ranks, after=5)


def job(size, **hello):
    return [Stream(rank, size, **hello) for rank in range(size)]


def healths(bench):
    roster = bench.reader.roster
    found = health.findings(bench.journal, roster, bench.state, ())
    return [view.health for view in health.ranks(roster, bench.state, found)]


def messages(bench):
    return [raised.finding.alert.message for raised in bench.journal.alerts_after(0)]


def told(bench):
    return [news.text for _, news in alert_messages(bench.journal.alerts_after(0)) if news]


def test_a_hang_is_raised_once_with_equal_stacks_grouped_and_clears_with_progress(bench):
    ranks = train(bench, job(4))
    hung = lambda rank, _: Stack(LOADING if rank == 3 else REDUCING)  # noqa: E731
    pause(bench, ranks, 115, hung)
    assert bench.alerts() == []
    pause(bench, ranks, 600, hung)
    bench.restart()
    pause(bench, ranks, 600, hung)
    places = "ranks 0-2 in `all_reduce`, train.py:20; rank 3 in `load_batch`, data.py:41"
    assert messages(bench) == [f"no progress for 125 s after step 1004: {places}"]
    assert (bench.alerts(), healths(bench)) == ([("stalled", 3, True)], ["waiting"] * 3 + ["stalled"])
    for rank in ranks:  # one after another, as they are heard
        train(bench, [rank], 1)
    assert (bench.alerts(), healths(bench), bench.state.health.trouble) == ([("stalled", 3, False)], ["ok"] * 4, [])


def test_a_rank_that_recovers_and_ends_before_its_peer_is_heard_raises_no_second_stall(bench):
    first, _ = ranks = train(bench, job(2))
    pause(bench, ranks, 200)
    assert bench.send(first.log(2000, x=1.0).end(), after=1).alerts() == [("stalled", None, False)]


def test_a_stall_still_names_its_rank_after_the_job_is_killed(bench):
    ranks = train(bench, job(2))
    pause(bench, ranks, 200, lambda rank, _: Stack(LOADING if rank else REDUCING))
    bench.send(*(rank.end("vanished") for rank in ranks))
    assert (bench.alerts()[0], healths(bench)) == (("stalled", 1, True), ["stopped", "stalled"])


@pytest.mark.parametrize(
    "stack",
    [
        lambda rank, beat: Stack(REDUCING if rank else (MAIN, Frame("model.py", 1, f"layer{beat % 3}"))),
        lambda rank, beat: Stack(REDUCING) if rank else Stack(LOADING, traffic=beat),
    ],
    ids=["validation on rank 0", "a checkpoint on one line"],
)
def test_a_pause_with_signs_of_work_gets_half_an_hour(bench, stack):
    ranks = train(bench, job(2))
    pause(bench, ranks, 1790, stack)
    assert bench.alerts() == []
    pause(bench, ranks, 20, stack)
    assert bench.alerts() == [("stalled", 0, True)]


def test_a_loop_that_spins_in_one_function_is_no_work(bench):
    pause(bench, train(bench, job(1)), 130, lambda _, beat: Stack((Frame("train.py", beat % 2, "spin"),)))
    assert bench.alerts() == [("stalled", 0, True)]


def test_a_pause_that_the_job_has_come_back_from_is_no_news_the_next_time(bench):
    ranks = train(bench, job(2), 200)
    for _ in range(3):
        pause(bench, ranks, 300)
        train(bench, ranks, 200)
    assert bench.alerts() == [("stalled", None, False)]


def test_slow_steps_get_ten_times_their_length(bench):
    ranks = train(bench, job(2), every=50)
    pause(bench, ranks, 495)
    assert bench.alerts() == []
    pause(bench, ranks, 10)
    assert bench.alerts() == [("stalled", None, True)]


def test_an_old_client_that_sends_no_stack_stalls_too(bench):
    pause(bench, train(bench, job(1)), 130, lambda *_: None)
    assert messages(bench) == ["no progress for 125 s after step 1004: rank 0 with no stack"]


def test_a_notebook_at_its_prompt_and_a_script_that_has_not_begun_are_not_stalled(bench):
    pause(bench, ranks := job(1), 4000)
    pause(bench, train(bench, ranks), 4000, lambda *_: Stack(resting=True))
    assert bench.alerts() == []
    pause(bench, ranks, 130)  # a cell that hangs
    assert bench.alerts() == [("stalled", 0, True)]


def test_ranks_that_hang_before_their_first_step_are_named_after_half_an_hour(bench):
    pause(bench, job(2), 1810)
    assert messages(bench) == ["no progress for 30 min before the first step: ranks 0-1 in `all_reduce`, train.py:20"]


def test_a_rank_that_the_others_leave_behind_is_stalled_unless_it_waits_for_them(bench):
    *others, waiting, loading = train(bench, job(5))
    for _ in range(30):
        train(bench, others, 1)
        pause(bench, [waiting, loading], 5, lambda rank, _: Stack(LOADING if rank == 4 else REDUCING))
    assert bench.alerts() == [("stalled", 4, True)]


def test_an_outage_is_silence_and_neither_a_stall_nor_a_death(bench):
    ranks = train(bench, job(64))
    for step in range(1800):
        ranks[0].log(2000 + step, time=bench.now + step, x=1.0)
    bench.send(after=1800)
    assert (bench.state.state, set(healths(bench))) == ("running", {"silent"})
    bench.send(*ranks, after=1)
    assert bench.alerts() == [("silent", rank, False) for rank in range(64)]
    assert [text.splitlines()[-1] for text in told(bench)] == ["and 59 more"]


def test_trouble_that_flickers_is_one_alert_and_trouble_that_returns_much_later_is_another(bench):
    ranks = job(1)
    for _ in range(3):
        train(bench.send(*ranks).send(after=61), ranks)
    assert bench.alerts() == [("silent", 0, False)]
    train(bench, ranks, 700)
    assert bench.send(after=61).alerts() == [("silent", 0, False), ("silent", 0, True)]


def test_only_the_first_death_is_told_and_a_new_attempt_clears_it(bench):
    ranks = job(3)
    bench.send(*ranks).send(ranks[1].end("vanished", 10)).send(ranks[0].end("vanished", 11))
    assert ([text[:6] for text in told(bench)], healths(bench)) == (["rank 1"], ["stopped", "dead", "ok"])
    assert bench.send(*job(3, started=20.0)).alerts() == [("dead", 1, False), ("dead", 0, False)]


def test_a_config_conflict_is_raised_once_config_is_at_rest_and_stays_listed_when_mended(bench):
    first, second = job(2)
    bench.send(first.config(lr=1, local_rank=0), second.config(lr=2, local_rank=1))
    assert bench.alerts() == []
    assert told(bench.send(first, second, after=11)) == ["'lr' is 1 on rank 0, which wins, and 2 on rank 1"]
    bench.send(second.config(lr=1)).send(first, second, after=11)
    assert bench.alerts() == [("config_conflict", 1, True), ("config_conflict", 1, False)]


@pytest.mark.parametrize("order", [[0, 1, 2], [2, 1, 0]])
@pytest.mark.parametrize("reducer", ["mean", "first"])
def test_the_first_nan_is_named_whoever_arrives_first_and_however_far_it_spreads(bench, order, reducer):
    ranks = job(3)
    for number, rank in enumerate(ranks):
        rank.define("*", reducer)
        for step in range(30):
            loss = math.nan if step > 7 or (step, number) == (7, 2) else 1.0
            rank.log(step, loss=loss, grad_norm=math.nan if step >= 7 else 1.0, lr=0.1)
    for number in order:
        bench.send(ranks[number])
    assert (bench.alerts(), messages(bench)) == ([("non_finite", 2, True)], ["'loss' is NaN on rank 2 at step 7"])


def test_an_overflow_that_passes_is_listed_as_cleared_and_hides_no_later_nan(bench):
    rank = Stream(0, 1)
    for step in range(100):
        bench.send(rank.log(step, grad_norm=math.inf if step % 20 == 3 else 1.0, loss=1.0))
    assert bench.alerts() == [("non_finite", 0, False)]
    bench.send(rank.log(100, loss=math.nan)).restart()
    bench.send(rank.log(101, loss=math.nan))
    assert messages(bench) == [
        "'grad_norm' is inf on rank 0 at step 83; it first came at step 3",
        "'loss' is NaN on rank 0 at step 100",
    ]
    assert bench.alerts()[1] == ("non_finite", 0, True)


@pytest.mark.parametrize("commit_every", [1, 100])
def test_a_nan_on_another_rank_after_a_recovery_is_that_ranks_own_alert(bench, commit_every):
    ranks = job(4)
    for step in range(10):
        for number, rank in enumerate(ranks):
            rank.log(step, loss=math.nan if (step, number) in ((2, 1), (8, 3), (9, 3)) else 1.0)
        if step % commit_every == 0:
            bench.send(*ranks)
    assert bench.send(*ranks).alerts() == [("non_finite", 1, False), ("non_finite", 3, True)]
    assert messages(bench) == ["'loss' is NaN on rank 1 at step 2", "'loss' is NaN on rank 3 at step 8"]


def ddp_laps(loading, compute=0.1):
    """Each rank's laps of loading, and of a step that ends for all when the slowest has loaded."""
    data, rest, clock = [[] for _ in loading], [[] for _ in loading], 1000.0
    for number, times in enumerate(zip(*loading, strict=True)):
        end = clock + max(times) + compute
        for rank, seconds in enumerate(times):
            data[rank].append(Lap(number, clock + seconds, seconds))
            rest[rank].append(Lap(number, end, end - clock - seconds))
        clock = end
    return {"data": data, "step": rest}


def slow_ranks(*loading, compute=0.1):
    return [
        (section, rank)
        for section, laps in ddp_laps(loading, compute).items()
        for rank, _ in straggler.stragglers(section, dict(enumerate(map(straggler.timing, laps))), ())
    ]


QUICK = [0.002] * 48


def test_a_straggler_is_named_and_the_rank_that_waits_for_it_is_not():
    assert slow_ranks(QUICK, [0.202] * 48) == [("data", 1)]
    assert slow_ranks(QUICK, QUICK, [0.202] * 48, [0.3] * 48) == [("data", 2), ("data", 3)]
    assert slow_ranks(QUICK, QUICK, ([0.8] + [0.002] * 7) * 6) == [("data", 2)]  # as with eight loader workers


def test_pauses_noise_and_what_hardly_slows_a_step_are_no_straggler():
    """Each case comes with the nearest one that is."""
    assert slow_ranks(QUICK, [*QUICK[:20], 60.0, *QUICK[21:]]) == []
    assert slow_ranks(QUICK, [60.0 / 48] * 48) == [("data", 1)]
    assert [slow_ranks(QUICK[:laps], [0.2] * laps) for laps in (7, 8)] == [[], [("data", 1)]]
    assert [slow_ranks(QUICK, [0.05] * 48, compute=seconds) for seconds in (2.0, 0.2)] == [[], [("data", 1)]]
    draw = random.Random(0)
    noise = [[draw.expovariate(20) for _ in range(48)] for _ in range(1024)]
    assert slow_ranks(*noise, [0.2] * 48) == [("data", 1024)]


def test_a_straggler_stands_through_a_restart_and_clears_when_it_catches_up(bench):
    ranks = job(2)

    def report(loading):
        laps = ddp_laps([QUICK, loading])["data"]
        bench.recorder.commit(
            [structs.replace(rank.batch(), laps={"data": own}) for rank, own in zip(ranks, laps, strict=True)],
            bench.now,
        )
        return bench.alerts()

    assert report([0.202] * 48) == [("straggler", 1, True)]
    assert messages(bench) == ["rank 1 takes 202 ms in 'data', against 2 ms on a typical rank (host host)"]
    bench.restart()
    assert bench.send(*ranks).alerts() == report([0.02] * 48) == [("straggler", 1, True)]
    assert report(QUICK) == [("straggler", 1, False)]


def test_a_place_is_the_call_that_people_know():
    backward = [Frame(f"{TORCH}/autograd/__init__.py", 9, "backward"), Frame(f"{TORCH}/autograd/graph.py", 8, "_run")]
    assert stacks.place([MAIN, *backward]) == "in `backward`, train.py:20"
    assert name_ranks([5, 0, 2, 1]) == "ranks 0-2, 5"
    assert name_ranks(range(0, 40, 2)) == "ranks 0, 2, 4, 6, 8, 10, 12, 14 and 12 more"


def test_a_nan_on_several_ranks_marks_them_all(bench):
    bench.send(*(rank.log(0, x=1.0 if rank.hello.rank == 1 else math.nan) for rank in job(3)))
    assert healths(bench) == ["non_finite", "ok", "non_finite"]


@pytest.mark.parametrize(
    ("blow", "is_the_hang"),
    [
        ({"kind": "vanished"}, True),
        ({"kind": "failed", "message": "interrupted: the process's function did not return"}, True),
        ({"kind": "failed", "message": "RuntimeError: Timed out waiting 1800000ms for recv operation"}, True),
        ({"kind": "failed", "message": "OSError: the disk is gone"}, False),
    ],
)
def test_a_hang_is_the_cause_of_a_kill_or_a_time_out_but_not_of_an_error(bench, blow, is_the_hang):
    ranks = train(bench, job(2))
    pause(bench, ranks, 200, lambda rank, _: Stack(LOADING if rank else REDUCING))
    failure = bench.send(ranks[0].end(**blow)).state.failure
    assert (failure.headline == messages(bench)[0], failure.rank) == (is_the_hang, int(is_the_hang))
