import itertools

import pytest

from ranklog._contract.protocol import Batch, Ending
from ranklog._contract.vitals import Frame
from ranklog_sidecar.model.detect import stacks
from tests.support.wire import Bench, Stream

PEER = "Traceback (most recent call last):\n  File x\nRuntimeError: [gloo/pair.cc] Connection closed by peer [::1]:9"
REAL = "Traceback (most recent call last):\n  File x\nValueError: bad batch"
CHAINED = f"{REAL}\n\nDuring handling of the above exception, another exception occurred:\n\n{PEER}"
IN_TORCH = 'Traceback (most recent call last):\n  File "/env/torch/distributed/rendezvous.py", line 1, in f\n'
IN_A_LOADER = 'Traceback (most recent call last):\n  File "/lib/multiprocessing/connection.py", line 1, in _recv\n'
RESET = "Connection reset by peer"
SEGFAULT = {"message": "the process (pid 101) crashed: Segmentation fault"}
ABORTED = "the process (pid 101) crashed: Aborted"
SLURM = {"message": "Slurm ended job 7: it reached its time limit", "imposed": True}


def verdict(bench):
    failure = bench.state.failure
    return bench.state.state, failure and failure.rank


@pytest.mark.parametrize(
    ("endings", "expected"),
    [
        ([("finished", 5, {}), ("finished", 6, {})], ("finished", None)),
        ([("failed", 6, {"message": REAL}), ("failed", 5, {"message": REAL})], ("failed", 1)),
        ([("failed", 5, {"message": PEER}), ("failed", 6, {"message": REAL})], ("failed", 1)),
        ([("failed", 5, {"message": PEER}), ("failed", 6, {"message": CHAINED})], ("failed", 1)),
        ([("failed", 5, {"message": PEER}), ("vanished", 5.1, {})], ("crashed", 1)),
        ([("vanished", 5.1, {}), ("failed", 5, {"message": REAL})], ("failed", 1)),
        ([("vanished", 4.8, {"estimated": True}), ("failed", 5, {"message": REAL})], ("failed", 1)),
        ([("failed", 9, {"message": REAL}), ("vanished", 5, {"estimated": True})], ("crashed", 1)),
        ([("vanished", 5.1, {}), ("vanished", 5, {})], ("crashed", 1)),
        ([("vanished", 5.001, {}), ("vanished", 5, {})], ("crashed", None)),
        ([("vanished", 5.2, {"estimated": True}), ("vanished", 5, {"estimated": True})], ("crashed", None)),
        ([("vanished", 9, {"estimated": True}), ("vanished", 5, {"estimated": True})], ("crashed", 1)),
        ([("vanished", 5, {"estimated": True}), ("vanished", 5.2, SEGFAULT)], ("crashed", 1)),
        ([("vanished", 6, {}), ("vanished", 5, {"message": IN_TORCH + ABORTED})], ("crashed", None)),
        ([("vanished", 6, {}), ("vanished", 5, {"message": IN_A_LOADER + ABORTED})], ("crashed", 1)),
        ([("finished", 1, {}), ("vanished", 5, {})], ("crashed", 1)),
        ([("finished", 1, {}), ("failed", 5, {"message": PEER})], ("failed", 0)),
        ([("failed", 5, {"message": PEER}), ("failed", 6, {"message": PEER})], ("failed", None)),
        ([("vanished", 50, SLURM), ("failed", 49, {"message": PEER})], ("crashed", None)),
        ([("vanished", 50, SLURM), ("vanished", 20, {"estimated": True})], ("crashed", None)),
        ([("vanished", 50, SLURM), ("failed", 20, {"message": REAL})], ("failed", 1)),
        ([("vanished", 50, SLURM), ("vanished", 20, {})], ("crashed", 1)),
    ],
)
def test_the_first_cause_is_named_whatever_arrives_first(tmp_path, endings, expected):
    for turn, order in enumerate(itertools.permutations(range(2))):
        bench = Bench(tmp_path / f"{turn}.db")
        for rank in order:
            kind, time, fields = endings[rank]
            bench.send(Stream(rank, 2).end(kind, time, **fields))
        assert verdict(bench) == expected


@pytest.mark.parametrize(
    ("error", "is_a_lost_peer"),
    [
        (f"{IN_A_LOADER}ConnectionResetError: [Errno 104] {RESET}", False),
        (f"{IN_A_LOADER}RuntimeError: cannot fetch shard 7: {RESET}", False),
        (f"{IN_TORCH}ConnectionResetError: [Errno 104] {RESET}", False),
        (f"{IN_TORCH}torch.distributed.DistNetworkError: The server socket has failed to listen on any", False),
        (f"{IN_TORCH}RuntimeError: {RESET}", True),
        (f"{IN_A_LOADER}RuntimeError: [gloo/transport/tcp/pair.cc:537] Read error [::1]:9: {RESET}", True),
        (f"{IN_TORCH}torch.distributed.DistNetworkError: failed to recv, got 0 bytes", True),
        (f"{IN_TORCH}torch.distributed.DistStoreError: Timed out after 601 seconds waiting for clients", True),
    ],
)
def test_only_an_error_of_torch_distributed_is_a_lost_peer(bench, error, is_a_lost_peer):
    bench.send(Stream(0, 2).end("vanished", 6), Stream(1, 2).end("failed", 5, message=error))
    assert verdict(bench) == (("crashed", 0) if is_a_lost_peer else ("failed", 1))


def test_ranks_that_vanish_together_are_named_together(bench):
    bench.send(Stream(0, 3).end("vanished", 9), *(Stream(rank, 3).end("vanished", 5) for rank in (1, 2)))
    assert bench.state.failure.headline == "ranks 1-2 on host vanished together, so none can be named as the first."


def test_an_exit_code_that_no_rank_saw_is_laid_on_none_of_several(bench):
    bench.send(*(Stream(rank, 2).end(at_exit=True) for rank in range(2)))
    bench.recorder.report_exit(Ending("failed", 60.0, 3, "the job exited with code 3"))
    assert verdict(bench.send()) == ("failed", None)


def test_a_failure_shows_after_the_grace_while_peers_hang(bench):
    hung, failed = Stream(0, 2), Stream(1, 2).log(7, x=1.0).end("failed", message=REAL)
    assert verdict(bench.send(hung, failed)) == ("running", 1)
    assert verdict(bench.send(hung, after=11)) == ("failed", 1)
    assert bench.state.failure.headline == "rank 1 on host (last logged step 7): ValueError: bad batch"


def test_an_ending_counts_only_after_the_data_before_it(bench):
    rank = Stream(0, 1).log(0, x=1.0).log(1, x=2.0).end()
    bench.recorder.commit([rank.batch(size=len(rank.data) - 1)], bench.now)
    assert verdict(bench) == ("running", None)


def test_ranks_that_never_join_are_waited_for_only_for_the_grace(bench):
    assert verdict(bench.send(Stream(0, 4).end())) == ("running", None)
    assert verdict(bench.send(after=11)) == ("finished", None)


def test_silence_is_an_alert_first_and_a_death_only_much_later(bench):
    rank = Stream(0, 1)
    bench.send(rank).send(after=61)
    assert (verdict(bench), bench.alerts()) == (("running", None), [("silent", 0, True)])
    assert verdict(bench.send(after=1800)) == ("running", None)
    assert verdict(bench.send(after=1800)) == ("crashed", 0)
    assert bench.recorder.commit([Batch("run", rank.hello.writer, 0)], bench.now) == [None]  # its keys are needed again
    bench.send(rank)
    assert (verdict(bench), bench.alerts()) == (("running", None), [("silent", 0, False), ("dead", 0, False)])


def test_a_silent_rank_is_the_cause_when_its_peers_have_lost_it(bench):
    first, second = Stream(0, 2), Stream(1, 2)
    bench.send(first, second).send(first.end("failed", message=PEER), after=1)
    assert verdict(bench.send(after=61)) == ("crashed", 1)


def test_helpers_and_guests_change_nothing(bench):
    bench.send(Stream(0, 1).end(), Stream(role="helper").end("vanished"), Stream(role="guest"))
    assert verdict(bench) == ("finished", None)


def test_a_parent_holds_the_run_open_and_is_no_rank(bench):
    parent = Stream(started=1)
    children = [Stream(rank, 2, started=2, parent=parent.hello.writer).log(0, x=1.0).end() for rank in range(2)]
    bench.send(parent).send(*children)
    assert (verdict(bench), bench.state.attempts, bench.exported()) == (("running", None), 1, [(0, {"x": 1.0})])
    assert verdict(bench.send(parent.end())) == ("finished", None)


def test_a_new_attempt_reopens_the_run_and_a_late_old_one_does_not(bench):
    bench.send(Stream(0, 1, started=10).log(5, x=1.0).end("vanished")).send(after=1)
    assert (verdict(bench), bench.state.settled) == (("crashed", 0), True)
    newest = Stream(0, 1, started=30).log(4, x=3.0)
    assert (verdict(bench.send(newest)), bench.state.settled) == (("running", None), False)
    bench.send(newest.end(), Stream(0, 1, started=20).log(4, x=2.0).end("failed"))
    assert (verdict(bench), bench.state.attempts, bench.reader.latest) == (("finished", None), 3, {"x": 3.0})


def test_a_restart_is_a_new_attempt_even_if_a_rank_never_joined_the_first(bench):
    old = Stream(0, 2, started=1, node="a", generation="0").log(0, x=100.0).end("vanished")
    new = [Stream(rank, 2, started=9 - rank, node="a", generation="1").log(0, x=1.0 + rank) for rank in range(2)]
    assert bench.send(old, *new).rows() == [(0, 1.5, 2)]


def test_the_verdict_waits_for_a_restart_that_torchrun_may_still_make(bench):
    bench.send(Stream(0, 1, may_restart=True).end("failed"))
    assert not bench.send(after=5).state.settled
    assert bench.send(after=6).state.settled


@pytest.mark.parametrize(
    ("size", "rank", "who"), [(2, 1, "rank 1, which never"), (4, None, "one of ranks 1-3, which never")]
)
def test_under_a_rank_guard_the_witness_is_not_blamed_and_the_run_ends_at_once(bench, size, rank, who):
    assert verdict(bench.send(Stream(0, size).log(3, x=1.0).end("failed", message=PEER))) == ("failed", rank)
    failure = bench.state.failure
    assert failure.headline == f"{who} called init(), died or hung first; rank 0 on host then lost its peer."
    assert ("init() on every rank" in failure.message, PEER in failure.message) == (True, True)
    assert not bench.send(after=5).state.settled  # a rank that joins late may yet tell more
    assert bench.send(after=6).send(after=1).state.settled


def test_a_rank_that_the_launcher_stopped_is_not_blamed_for_one_that_never_joined(bench, tmp_path):
    bench.send(Stream(0, 2, launcher="torchrun").end("vanished"))
    assert (verdict(bench), "rank 1 never called init()" in bench.state.failure.headline) == (("crashed", None), True)
    other = Bench(tmp_path / "other.db")
    other.send(Stream(0, 3).end("failed", 5, message=PEER), Stream(1, 3).end("vanished", 6))
    assert verdict(other) == ("failed", 2)


@pytest.mark.parametrize(
    ("places", "suspect"), [("ab", None), ("aab", 2), ("aabb", None), ("wwb", 2), ("wb", 1), ("wab", 1)]
)
def test_stacks_alone_name_a_rank_only_if_it_is_the_odd_one_out(places, suspect):
    """Each letter is where a rank stands, and `w` is a collective."""
    files = {"w": "/env/torch/distributed/distributed_c10d.py", "a": "/job/a.py", "b": "/job/b.py"}
    groups = stacks.group({rank: (Frame(files[place], 1, "f"),) for rank, place in enumerate(places)})
    assert stacks.suspect(groups) == suspect
