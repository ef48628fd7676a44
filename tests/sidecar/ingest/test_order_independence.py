"""However batches are cut, ordered, delayed and repeated, the rows are those of a simple exact model."""

import random
from collections import defaultdict
from fractions import Fraction

import pytest

from ranklog_sidecar.ingest.rows import cells, recent
from tests.support.wire import Bench, Stream

REDUCERS = ("mean", "sum", "min", "max", "first")


def make_job(rng):
    """Return the streams, and for each (key, step, attempt) each rank's last (value, weight)."""
    size, streams, cells = rng.randint(1, 5), [], defaultdict(dict)
    for attempt in range(1, rng.randint(1, 3) + 1):
        for rank in range(size):
            stream = Stream(rank, size, started=100.0 * attempt + rng.random())
            calls = rng.randint(0, 25)
            define_at = rng.randint(0, calls) if rank == 0 else None
            for call in range(calls + 1):
                if call == define_at:
                    for reducer in REDUCERS:
                        stream.define(reducer, reducer)
                step, weight = rng.randint(0, 9), rng.choice([1.0, 0.5, 32.0])
                data = {key: rng.uniform(-1e3, 1e3) for key in rng.sample(REDUCERS, rng.randint(1, 5))}
                stream.log(step, weight, **data)
                for key, value in data.items():
                    cells[key, step, attempt][rank] = value, weight
            streams.append(stream.end())
    return streams, cells


def model(cells):
    rows = {}
    for (key, step, attempt), ranks in sorted(cells.items()):
        if any(name == key and later > attempt and first <= step for name, first, later in cells):
            continue  # a later attempt went back to this step, or to one before it
        pairs = [tuple(map(Fraction, ranks[rank])) for rank in sorted(ranks)]
        values = [value for value, _ in pairs]
        mean = sum(value * weight for value, weight in pairs) / sum(weight for _, weight in pairs)
        value = {"mean": mean, "sum": sum(values), "min": min(values), "max": max(values), "first": values[0]}[key]
        rows[key, step] = pytest.approx(float(value), rel=1e-12), len(ranks), attempt
    return rows


def deliver(streams, path, rng):
    bench = Bench(path)
    positions = dict.fromkeys(streams, 0)
    history = []
    waiting = list(streams)
    while waiting:
        chosen = rng.sample(waiting, rng.randint(1, min(3, len(waiting))))
        batches = [stream.batch(positions[stream], rng.choice([None, rng.randint(1, 600)])) for stream in chosen]
        resent = rng.sample(history, min(len(history), rng.randint(0, 2)))
        history += batches
        bench.now += rng.choice([0, 0, 0.3, 12])
        answers = bench.recorder.commit(batches + resent, bench.now)
        if rng.random() < 0.8:  # else the acknowledgements are lost
            positions |= zip(chosen, answers, strict=False)
        if rng.random() < 0.1:
            bench.restart()
        waiting = [stream for stream in streams if positions[stream] < len(stream.data)]
    bench.send(after=1).send(after=1)
    assert bench.state.settled
    rows = {(row.key, row.step): (row.value, row.n, row.attempt) for row in bench.reader.history()}
    last_exported = {(key, step): value for step, data in bench.exported() for key, value in data.items()}
    assert last_exported.items() >= {cell: row[0] for cell, row in rows.items()}.items()  # vendors cannot forget
    latest = bench.reader.latest
    bench.journal.close()
    return rows, latest


@pytest.mark.parametrize("seed", range(60))
def test_rows_do_not_depend_on_arrival_order_batching_or_resends(seed, tmp_path):
    rng = random.Random(seed)
    streams, cells = make_job(rng)
    results = [deliver(streams, tmp_path / f"{turn}.db", rng) for turn in range(3)]
    assert results[0][0] == model(cells)
    assert results[0] == results[1] == results[2]  # to the last bit


def test_a_backlog_of_many_ranks_closes_a_page_at_a_time_and_in_order(bench, monkeypatch):
    monkeypatch.setattr("ranklog_sidecar.ingest.rows.keys._PAGE_POINTS", 64)
    monkeypatch.setattr(cells, "_PAGE_NUMBERS", 64)
    *others, last = ranks = [Stream(rank, 16) for rank in range(16)]
    for step in range(40):
        for number, rank in enumerate(ranks):
            rank.log(step, x=float(step + number))
    bench.send(*others)
    (last.position,) = bench.recorder.commit([last.batch()], bench.now)
    assert (len(bench.exported()), len(bench.rows("x"))) == (5, 40)
    bench.send(*(rank.log(40, x=47.5) for rank in ranks))
    assert bench.exported() == [(step, {"x": step + 7.5}) for step in range(41)]


@pytest.mark.parametrize("room", [0, 3000, 10**6])
def test_what_the_daemon_remembers_of_open_steps_changes_no_row(bench, monkeypatch, room):
    monkeypatch.setattr(recent, "_MOST_BYTES", room)
    first, second = Stream(0, 2), Stream(1, 2)
    for step in range(10):
        first.log(step, x=0.0, y=1.0).log(step, x=1.0)
    bench.send(first)
    for step in range(12):
        bench.send(second.log(step, x=3.0))
    bench.send(first.log(11, x=5.0).log(3, x=7.0), second, after=1).send(first, second, after=11)
    assert bench.rows("x") == [*((step, 5 if step == 3 else 2, 2) for step in range(10)), (10, 3, 1), (11, 4, 2)]
    assert (bench.rows("y"), bench.journal.open_after(-1, 1)) == ([(step, 1, 1) for step in range(10)], [])
