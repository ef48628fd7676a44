"""The store of blocks against the plain one: the same job gives the same answers, to the bit, however it is kept."""

import math
import random
import struct

import numpy as np
import pytest

from ranklog._contract.queries import ShowCurve
from ranklog._contract.records import Blob, Files, Values
from ranklog_sidecar.ingest import intake
from ranklog_sidecar.ingest.rows import closing, sealing
from ranklog_sidecar.ingest.rows.recent import RecentSteps
from ranklog_sidecar.model.columns.reducing import exact_sums
from ranklog_sidecar.model.reduce import Contribution, Origin, Point, reduce, same
from ranklog_sidecar.read import reader, sealed_pages
from ranklog_sidecar.read.curves import curve
from ranklog_sidecar.store.journal import FIRST_STEP, LAST_STEP, DamageError, Journal, rows, shelves
from tests.support.wire import Bench, Stream

REDUCERS = ("mean", "sum", "min", "max", "first")
RARE = math.nan, math.inf, -math.inf, -0.0, 0, 7, "text", 1e308, 5e-324, 2**53 + 1, -(2**62)


def as_float32(number):
    return struct.unpack("f", struct.pack("f", number))[0]


def make_job(rng):
    """Return the streams, and each (key, step, attempt)'s last contribution by rank."""
    kinds = [
        lambda: rng.gauss(0, 1),
        lambda: as_float32(rng.random()),
        lambda: rng.randint(-40, 300),
        lambda: rng.randint(0, 2**40),
        lambda: rng.gauss(0, 1) * 10 ** rng.randint(-30, 30),
        lambda: 0.1,
    ]
    draw = {key: rng.choice(kinds) for key in (*REDUCERS, "own")}
    weights, oddness = rng.choice([[1.0], [32], [0.3, 32.0, 0.0]]), rng.choice([0, 0, 0.004])
    calls = rng.choice([[REDUCERS], [REDUCERS[:2], REDUCERS[2:]]])
    size, streams, cells = rng.randint(1, 5), [], {}
    for attempt in range(1, rng.randint(1, 3) + 1):
        first = rng.randint(-40, 200)
        for rank in range(size):
            stream = Stream(rank, size, started=100.0 * attempt + rng.random())
            for reducer in REDUCERS if rank == 0 else ():
                stream.define(reducer, reducer, summary=reducer if reducer in ("min", "max") else None)
            extra = ("own",) * (rank == 0 and rng.random() < 0.5)
            steps = list(range(first, first + rng.choice([300, 300, 150])))
            for step in steps + rng.sample(steps, rng.choice([0, 0, 3])):
                for keys in calls:
                    data = {key: rng.choice(RARE) if rng.random() < oddness else draw[key]() for key in keys + extra}
                    weight, time = rng.choice(weights), 100.0 * attempt + len(stream.data) / 1e5
                    stream.add(Values, step, weight, data, time=time)
                    for key, value in data.items():
                        part = Contribution(Origin(attempt, rank, False, ""), value, float(weight), time)
                        cells.setdefault((key, step, attempt), {})[rank] = part
            streams.append(stream.end())
    return streams, cells


def model(cells):
    """Each cell by itself: the reduced rows, and each rank's own."""
    first = {}
    for key, step, attempt in cells:
        first[key, attempt] = min(step, first.get((key, attempt), step))
    reduced, own = {}, {}
    for (key, step, attempt), ranks in cells.items():
        if not any(step >= first.get((key, later), math.inf) for later in range(attempt + 1, 4)):
            row = reduce([ranks[rank] for rank in sorted(ranks)], key if key in REDUCERS else "mean")
            reduced[key, step] = repr(row[:6])
            own |= {(rank, key, step): repr((part.value, 1, attempt, part.time)) for rank, part in ranks.items()}
    return reduced, own


def deliver(streams, path, rng):
    bench, positions, waiting = Bench(path), dict.fromkeys(streams, 0), list(streams)
    sizes = rng.choice([[None], [20_000, 3000], [200, 9000]])
    while waiting:
        chosen = waiting if rng.random() < 0.5 else rng.sample(waiting, rng.randint(1, len(waiting)))
        bench.now += rng.choice([0, 0, 0, 0.3, 12])
        batches = [stream.batch(positions[stream], rng.choice(sizes)) for stream in chosen]
        positions |= zip(chosen, bench.recorder.commit(batches, bench.now), strict=True)
        if rng.random() < 0.05:
            bench.restart()
        waiting = [stream for stream in streams if positions[stream] < len(stream.data)]
    assert bench.send(after=1).send(after=1).state.settled
    return bench


def answers(bench):
    found, journal = bench.reader, bench.journal
    reduced = {
        (key, step): repr(row[:6])
        for key, series in found.series.items()
        for step, row in journal.rows(series.id, FIRST_STEP, LAST_STEP)
    }
    own = {
        (rank, key, row.step): repr((row.value, row.n, row.attempt, row.time))
        for rank in range(5)
        for key in found.series
        for row in found.history(key, rank)
    }
    return reduced, own


@pytest.fixture
def small_blocks(monkeypatch):
    for module, sizes in {
        sealing: {"_LOOSE_POINTS": 100, "_LOOSE_ROWS": 20, "_LOOSE_ENTRIES": 20, "_SHORT_BLOCKS": 3, "_BUDGET": 150},
        shelves: {"LONG": 100},
        rows: {"LONG": 100},
        closing: {"_LEAST_POINTS": 4},
        sealed_pages: {"_LEAST_ROWS": 4},
        reader: {"_PAGE_ROWS": 70},
    }.items():
        for name, size in sizes.items():
            monkeypatch.setattr(module, name, size)


@pytest.mark.parametrize("seed", range(24))
def test_blocks_give_what_a_plain_model_does(seed, tmp_path, small_blocks):
    rng = random.Random(seed)
    streams, cells = make_job(rng)
    bench, (reduced, own) = deliver(streams, tmp_path / "journal.db", rng), model(cells)
    assert answers(bench) == (reduced, own)
    assert bench.journal.point_blocks.extents()

    history = [(row.key, row.step, repr((row.value, row.n, row.attempt, row.time))) for row in bench.reader.history()]
    assert sorted(history) == sorted(
        (key, row.step, repr((row.value, row.n, row.attempt, row.time)))
        for key in bench.reader.series
        for row in bench.reader.history(key)
    )
    assert [(key, step) for key, step, _ in history] == sorted(reduced, key=lambda cell: cell[::-1])
    entries = list(bench.journal.entries_after(0))
    assert [entry.number for entry in entries] == list(range(1, bench.state.counts.entries + 1))
    exported = {(key, entry.step): value for entry in entries for key, value in entry.data.items()}
    found = list(bench.reader.history())
    assert [row for row in found if not same(exported[row.key, row.step], row.value)] == []
    for key, pick in (("min", min), ("max", max)):
        numbers = [
            row.value for row in found if row.key == key and type(row.value) is not str and row.value == row.value
        ]
        assert bench.reader.summary()[key] == pick(numbers)
    bench.journal.verify()
    bench.journal.close()


@pytest.mark.parametrize("seed", range(4))
def test_the_export_log_and_the_charts_are_the_same_with_no_blocks_at_all(seed, tmp_path, monkeypatch):
    def outcome(name):
        rng, ranks = random.Random(seed), [Stream(rank, 3) for rank in range(3)]
        bench = Bench(tmp_path / name)
        for steps in (range(1500), range(1500, 1503), range(1503, 3000)):
            for rank in ranks:
                for step in steps:
                    rank.add(Values, step, 1.0, {"x": rng.gauss(0, 1), "n": rng.randint(0, 2)}, seed % 2 == 0)
            bench.send(*ranks)
        bench.send(*(rank.end() for rank in ranks)).send(after=1)
        charts = [
            repr(curve(bench.journal, ShowCurve("run", key, axis, ranks=(1,), smoothing=0.6)))
            for key in "xn"
            for axis in ("step", "time")
        ]
        spans = bench.journal.spans(1, FIRST_STEP, LAST_STEP)
        blocks = bench.journal.point_blocks.extents()
        return bool(blocks), repr((list(bench.journal.entries_after(0)), charts, spans))

    has_blocks, with_blocks = outcome("blocks.db")
    monkeypatch.setattr(intake, "_LEAST_FOR_A_BLOCK", math.inf)
    monkeypatch.setattr(sealing.Sealer, "do_some", lambda self: self._tasks.clear())
    assert (has_blocks, outcome("loose.db")) == (True, (False, with_blocks))


@pytest.mark.parametrize("ranks", [2, 3, 7, 64, 1000])
def test_sums_of_arrays_are_rounded_as_fsum_rounds(ranks):
    rng = np.random.default_rng(ranks)
    plain = rng.normal(size=(1, ranks, 300))
    ties = rng.choice([1.0, 2.0**-53, -(2.0**-53), 2.0**-106, -1.0], size=plain.shape)
    terms = np.concatenate([plain, plain * 10.0 ** rng.integers(-40, 40, plain.shape), ties])
    assert exact_sums(terms).tolist() == [[math.fsum(cell) for cell in key.T] for key in terms]


def long_run(bench, ranks=4, steps=6000, lot=6000):
    rng, streams = random.Random(0), [Stream(rank, ranks) for rank in range(ranks)]
    for first in range(0, steps, lot):
        for stream in streams:
            for step in range(first, first + lot):
                data = {f"key{n}": as_float32(rng.gauss(2, 0.3)) for n in range(10)}
                stream.log(step, time=1.7e9 + step / 2 + rng.random() / 100, **data)
        bench.send(*streams)
    return bench.send(*(stream.end() for stream in streams)).send(after=1)


@pytest.mark.parametrize("lot", [4, 3000], ids=["live", "backlog"])
def test_a_settled_run_takes_under_ten_bytes_a_value(bench, lot):
    long_run(bench, lot=lot).journal.close()
    assert bench.path.stat().st_size < 10 * 4 * 10 * 6000


def test_one_changed_byte_in_a_block_is_found(bench):
    long_run(bench, steps=600, lot=600)
    (data,) = bench.journal._db.execute("SELECT data FROM point_data WHERE id = 1").fetchone()
    middle = len(data) // 2
    damaged = data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :]
    bench.journal._db.execute("UPDATE point_data SET data = ? WHERE id = 1", (damaged,))
    with pytest.raises(DamageError, match="does not match its checksum"):
        Journal(bench.path).verify()


def test_a_file_among_many_values_gets_the_step_that_was_logged_just_before_it(bench):
    rank = Stream(0, 1)
    for step in range(100):
        rank.log(step, x=1.0)
        if step == 40:
            rank.add(Files, "net", [Blob("0" * 64, 1, "net.pt")], "model")
    assert [record.step for _, record in bench.send(rank).journal.waiting()] == [40]


def test_a_point_that_is_sealed_while_its_step_is_open_is_read_once(bench, small_blocks):
    journal, steps = bench.journal, range(120)
    points = [Point(step, 1, step, 1.0, 1.0, {"x": 0.5}, ("x",), 12) for step in steps]
    with journal.transaction():
        recent = RecentSteps(journal)
        sealer = sealing.Sealer(journal, recent)
        recent.add_points(points)
        sealer.note_points(points)
        sealer.do_some()
    assert not journal.loose_steps(steps[0], steps[-1])
    found = recent.points_at(steps, journal.blocks_at(steps))
    assert [len(found[step]) for step in steps] == [1] * len(steps)
