"""Steps that were counted from 0 go on after the run's earlier ones."""

from ranklog._contract.records import Values
from tests.support.wire import Stream


def count(stream, steps, **data):
    for step in steps:
        stream.add(Values, step, 1.0, data, True)
    return stream


def steps_of(bench, key):
    return [(step, value) for step, value, _ in bench.rows(key)]


def test_each_key_goes_on_from_its_own_last_step_and_a_given_step_stays(bench):
    bench.send(count(count(Stream(0, 1), range(3), a=1.0), [0], b=1.0).log(7, given=1.0).end())
    bench.send(count(Stream(0, 1, started=60.0), range(2), a=2.0, b=2.0, new=2.0).log(7, given=2.0))
    assert steps_of(bench, "a") == [(0, 1), (1, 1), (2, 1), (3, 2), (4, 2)]
    assert steps_of(bench, "b") == [(0, 1), (1, 2), (2, 2)]
    assert (steps_of(bench, "new"), steps_of(bench, "given")) == ([(0, 2), (1, 2)], [(7, 2)])


def test_the_ranks_of_an_attempt_meet_at_the_same_steps_through_a_restart_of_the_daemon(bench):
    bench.send(count(Stream(0, 2), range(2), x=1.0).end(), count(Stream(1, 2), range(3), x=1.0).end("vanished"))
    early, late = (Stream(rank, 2, started=60.0) for rank in range(2))
    bench.send(count(early, range(2), x=2.0))
    bench.restart()
    bench.send(count(late, range(3), x=4.0), count(early, [2], x=2.0))
    assert bench.rows("x")[3:] == [(3, 3.0, 2), (4, 3.0, 2), (5, 3.0, 2)]
    assert [writer.step for writer in bench.journal.writers()[2:]] == [5, 5]


def test_attempts_that_arrive_in_one_commit_follow_each_other(bench):
    attempts = [count(Stream(0, 1, started=10.0 * n), range(2), x=float(n)).end() for n in (3, 1, 2)]
    assert steps_of(bench.send(*attempts), "x") == list(enumerate([1, 1, 2, 2, 3, 3]))


def test_guests_count_together_only_while_they_overlap(bench):
    bench.send(Stream(0, 1))
    bench.send(count(Stream(role="guest", started=10.0), [0], x=1.0).end(time=20.0))
    bench.send(count(Stream(role="guest", started=15.0), [0], x=3.0).end(time=21.0))
    bench.send(count(Stream(role="guest", started=30.0), [0], x=5.0))
    assert steps_of(bench, "x") == [(0, 2), (1, 5)]
