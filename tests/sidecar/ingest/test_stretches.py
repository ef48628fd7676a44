"""Whole rows that are placed and closed a block at a time must come out as they do one by one."""

import math
import random

import pytest

from ranklog_sidecar.ingest import intake
from ranklog_sidecar.ingest.rows import closing
from tests.support.wire import Bench, Script


def play(path, seed):
    """The ranks send at random moments, so each is often ahead of rank 0 or behind it."""
    chance = random.Random(seed)
    size, has_steps, spread = chance.choice([1, 2, 4, 9]), chance.random() < 0.25, chance.choice([0, 150, math.inf])
    validators = chance.choice([[], [0], [size - 1], range(size)])
    shares_a_key, steps = chance.random() < 0.3, 300
    bench = Bench(path, whole_rows=True, written_for="wandb", grace=1000)
    ranks = [Script(rank, size) for rank in range(size)]
    bench.send(*ranks)
    done = [0] * size
    while min(done) < steps:
        rank = chance.randrange(size)
        for step in range(done[rank], min(steps, done[rank] + chance.choice([3, 40, 200]))):
            given = {"step": 2 * step} if has_steps else {}
            ranks[rank].log(loss=step / 7 + rank * (step >= spread), epoch=step // 100, **given)
            if step % 70 == 69 and rank in validators:
                ranks[rank].log(acc=step + rank, **given, **({"epoch": step // 100} if shares_a_key else {}))
            done[rank] = step + 1
        bench.send(*{rank: ranks[rank], 0: ranks[0]}.values() if chance.random() < 0.3 else [ranks[rank]], after=0.1)
        if chance.random() < 0.1:
            bench.restart()
    bench.send(*(script.end() for script in ranks)).send(after=2000)
    typed = [(step, {key: (type(v), v) for key, v in data.items()}) for step, data in bench.exported()]
    own = [bench.rows("loss", rank) for rank in range(size)]
    return bench, (typed, bench.rows(), own)


@pytest.mark.parametrize("seeds", [range(start, start + 8) for start in range(0, 24, 8)], ids=str)
def test_blocks_give_the_rows_and_entries_that_single_calls_give(tmp_path, monkeypatch, seeds):
    in_blocks = 0
    for seed in seeds:
        bench, quick = play(tmp_path / f"quick{seed}", seed)
        in_blocks += sum(extent.length for extent in bench.journal.entry_blocks.extents())
        with monkeypatch.context() as patch:
            patch.setattr(intake, "_LEAST_FOR_A_BLOCK", math.inf)
            patch.setattr(closing, "_LEAST_POINTS", math.inf)
            assert play(tmp_path / f"slow{seed}", seed)[1] == quick, seed
    assert in_blocks


def test_a_backlog_ahead_of_rank_0_waits_whole_and_is_never_taken_apart(tmp_path):
    bench = Bench(tmp_path / "journal", whole_rows=True, written_for="wandb")
    ranks = [Script(rank, 2) for rank in range(2)]
    for step in range(1000):
        for rank, script in enumerate(ranks):
            script.log(loss=step + rank)
    bench.send(ranks[1])
    assert len(list(bench.journal.unplaced(1))) == 1
    bench.restart()
    bench.send(ranks[0])
    assert list(bench.journal.loose_after(-1)) == []
    assert bench.exported() == [(n, {"loss": n + 0.5, "loss/rank0": n, "loss/rank1": n + 1}) for n in range(1000)]
