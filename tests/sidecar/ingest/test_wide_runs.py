import random

from ranklog._contract.records import Values
from tests.support.wire import Bench, Stream

KEYS = [f"grad_norm/model.layers.{n // 10}.block.{n % 10}.weight" for n in range(1100)]


def test_a_wide_run_is_sealed_small_and_comes_back_to_the_bit(tmp_path):
    bench, ranks, draw = Bench(tmp_path / "journal.db"), [Stream(rank, 4) for rank in range(4)], random.Random(0)
    logged = [[{key: draw.randrange(2**23) / 2**23 for key in KEYS} for _ in ranks] for _ in range(50)]
    for step, calls in enumerate(logged):
        bench.send(*(rank.add(Values, step, 1.0, data) for rank, data in zip(ranks, calls, strict=True)))
    bench.send(*(rank.end() for rank in ranks)).send(after=100).send(after=100)

    means = [{key: sum(data[key] for data in calls) / 4 for key in KEYS} for calls in logged]
    assert bench.exported() == list(enumerate(means))
    for key in KEYS[0], KEYS[-1]:
        assert bench.rows(key) == [(step, row[key], 4) for step, row in enumerate(means)]
        assert bench.rows(key, rank=2) == [(step, calls[2][key], 1) for step, calls in enumerate(logged)]
    bench.journal.verify()
    bench.journal.close()
    assert bench.path.stat().st_size / (4 * 50 * len(KEYS)) < 12
