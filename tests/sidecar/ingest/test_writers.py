"""Each writer keeps a number of its own, and what it lost on the way is counted."""

from msgspec import structs

from tests.support.wire import Stream


def test_a_writer_that_has_only_said_hello_keeps_its_number_through_a_restart(bench):
    quiet, first, second = Stream(role="guest"), Stream(role="guest"), Stream(role="guest")
    bench.send(quiet, first.log(0, x=1.0))
    bench.restart()
    bench.send(second.log(0, y=2.0), quiet.log(0, z=3.0))
    assert sorted(writer.number for writer in bench.journal.writers()) == [1, 2, 3]
    assert bench.reader.latest == {"x": 1, "y": 2, "z": 3}


def test_a_journal_with_a_gap_in_its_writers_gives_no_number_out_twice(bench):
    bench.send(Stream(role="guest"), Stream(role="guest").log(0, x=1.0))
    bench.journal._db.execute("DELETE FROM writers WHERE number = 1")
    bench.restart()
    bench.send(Stream(role="guest").log(0, y=2.0))
    assert bench.reader.latest == {"x": 1, "y": 2}


def told(stream, **counts):
    stream.status = structs.replace(stream.status, **counts)
    return stream


def test_a_gap_in_the_serial_numbers_counts_only_if_its_record_was_written(bench):
    stream = Stream(0, 1).log(0, x=1.0)
    next(stream._serials)  # on its way from a GPU, or counted as dropped by the client
    bench.send(told(stream.log(1, x=1.0), serials=3, records=2))
    assert bench.journal.writers()[0].refused == {}
    bench.send(told(stream, serials=5, records=4))
    assert bench.journal.writers()[0].refused == {"lost_from_spool": 2}


def test_a_client_that_tells_no_counts_is_blamed_for_no_gap(bench):
    stream = Stream(0, 1).log(0, x=1.0)
    next(stream._serials)
    assert bench.send(stream.log(1, x=1.0).end("vanished")).journal.writers()[0].refused == {}
