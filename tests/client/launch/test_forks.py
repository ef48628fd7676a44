"""Ranks that a script starts with a bare os.fork()."""

import pytest

from tests.support.lab import only, source_of

FORKING = source_of("forking")


@pytest.mark.parametrize("how", ["children", "set before", "handle", "parent first", "parent last"])
def test_forked_children_that_have_a_rank_are_ranks(lab, how):
    lab.python(FORKING, how).wait()
    lab.wait()
    runs = sorted(lab.runs(), key=lambda run: run["started"])
    assert [(run["state"], run["world_size"], run["attempts"]) for run in runs] == [("finished", 3, 1)] * 2
    for trial, run in enumerate(runs):
        assert [lab.series(run["id"], "x", "--rank", rank) for rank in range(3)] == [
            [(0, 10 * trial + rank)] for rank in range(3)
        ]
        assert lab.series(run["id"], "helped", "--rank", 2) == [(0, 2)]


def test_forked_ranks_of_an_unchanged_script_give_one_run_of_means(lab, wandb):
    lab.intercepted("""
        import wandb
        for rank in range(2):
            if os.fork() == 0:
                os.environ.update(RANK=str(rank), WORLD_SIZE="2")
                wandb.init(project="p")
                wandb.log({"loss": rank}, step=0)
                wandb.finish()
                os._exit(0)
        os.wait(), os.wait()
    """).wait()
    assert only(wandb.runs).series("loss") == [(0, 0.5)]
