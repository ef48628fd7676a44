"""A NaN is laid on the rank that has it, and one that has only spread is not."""

import math

import pytest

from tests.support.wire import Stream


def train(bench, commit_every, values):
    """`values` gives what a rank logs at a step."""
    ranks = [Stream(rank, 4) for rank in range(4)]
    for step in range(8):
        for number, rank in enumerate(ranks):
            rank.log(step, **values(step, number))
        if step % commit_every == 0:
            bench.send(*ranks)
    bench.send(*(rank.end() for rank in ranks))
    alerts = (raised.finding.alert for raised in bench.journal.alerts_after(0))
    return [(alert.rank, alert.message, alert.active) for alert in alerts]


def nan_if(condition):
    return math.nan if condition else 1.0


@pytest.mark.parametrize("commit_every", [1, 100])
class TestHoweverTheRowsArrive:
    def test_a_nan_that_moves_with_no_clean_step_between_is_the_new_ranks(self, bench, commit_every):
        def values(step, rank):
            return {"loss": nan_if((rank == 1 and step in (2, 3)) or (rank == 3 and step >= 4))}

        assert train(bench, commit_every, values) == [
            (1, "'loss' is NaN on rank 1 at step 2", False),
            (3, "'loss' is NaN on rank 3 at step 4", True),
        ]

    @pytest.mark.parametrize("begins", [2, 4])
    def test_a_nan_under_another_key_is_its_own_ranks(self, bench, commit_every, begins):
        def values(step, rank):
            return {"aux": nan_if(rank == 1 and step >= 2), "loss": nan_if(rank == 3 and step >= begins)}

        assert train(bench, commit_every, values) == [
            (1, "'aux' is NaN on rank 1 at step 2", True),
            (3, f"'loss' is NaN on rank 3 at step {begins}", True),
        ]

    def test_a_key_that_rank_0_logs_for_all_is_not_laid_on_it(self, bench, commit_every):
        def values(step, rank):
            for_all = {"grad_norm": nan_if(step >= 2)} if rank == 0 else {}
            return {"loss": nan_if(step > 2 or (step, rank) == (2, 3)), **for_all}

        assert train(bench, commit_every, values) == [(3, "'loss' is NaN on rank 3 at step 2", True)]
