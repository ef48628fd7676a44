"""What W&B gets of real ranks that are late, that differ, or that hold the stages of a pipeline."""

import pytest

from tests.support.lab import only

LAUNCHER = """
    import subprocess
    ranks = [
        subprocess.Popen([sys.executable, sys.argv[1]], env=os.environ | {"RANK": str(n), "WORLD_SIZE": "2"})
        for n in range(2)
    ]
    sys.exit(max(rank.wait() for rank in ranks))
"""


@pytest.mark.parametrize("id", [None, "given"])
def test_a_rank_0_that_calls_init_after_its_peer_has_logged_shares_its_rows(lab, wandb, id):
    script = lab.unchanged(f"""
        import wandb
        rank = int(os.environ["RANK"])
        if rank == 0:
            wait_for("logged")
        run = wandb.init(project="p", id={id!r}, resume="allow")
        report((run.step, run.resumed))
        for step in range(40):
            wandb.log({{"loss": step + 2.0 * rank, "lr": 0.1}})
        if rank == 1:
            run._attach_id.carrier.run.flush()
            touch("logged")
            wait_for("done")
        touch("done")
    """)
    job = lab.intercepted(LAUNCHER, script, RANKLOG_GRACE=10_000).wait()
    run = only(wandb.runs)
    assert job.reports == [[0, False], [0, False]]
    assert (len(run.received), run.series("loss")) == (40, [(step, step + 1) for step in range(40)])
    assert run.series("loss/rank1") == [(step, step + 2) for step in range(40)]
    assert {key for key in run.received[0] if key[0] != "_"} == {"loss", "loss/rank0", "loss/rank1", "lr"}


def test_the_summary_is_the_one_that_wandb_alone_ends_with(lab, wandb):
    script = lab.unchanged("""
        import wandb
        run = wandb.init(project="p", settings=wandb.Settings(x_disable_stats=True))
        run.summary["acc"] = 0
        run.log({"acc": 0.9, "loss": 4})
        run.summary["loss"] = 1
        report([run.summary["acc"], run.summary["loss"]])
        run.finish()
    """)
    for start in (lab.python, lab.intercepted):
        wandb.runs.clear()
        assert start(script).wait().reports == [[0.9, 1]]
        assert only(wandb.runs).summary.items() >= {"acc": 0.9, "loss": 1}.items()


@pytest.mark.parametrize("opens", ["first", "last"])
def test_a_pipelines_placeholder_loss_is_not_averaged_with_the_true_one(lab, wandb, opens):
    source = f"""
        import torch, torch.distributed as dist, wandb
        dist.init_process_group("gloo")
        rank = dist.get_rank()
        if {opens == "first"}:
            wandb.init(project="p")
        from torch.distributed.pipelining import PipelineStage
        # As in a V-shaped schedule, rank 0 has the first stage and the last.
        stages = [PipelineStage(torch.nn.Linear(1, 1), n, 4, torch.device("cpu")) for n in [(0, 3), (1, 2)][rank]]
        wandb.init(project="p")
        wandb.log({{"loss": [7.9, -1.0][rank], "memory": [10, 79][rank]}}, step=1)
        dist.barrier()
        dist.destroy_process_group()
    """
    lab.intercepted(source, ranks=2).wait()
    row = only(only(wandb.runs).received)
    assert (row["loss"], row["loss/rank1"], row["memory/rank0"], row["memory/rank1"]) == (7.9, -1, 10, 79)


def test_a_group_that_is_named_as_a_pipelines_tells_the_stage_in_a_native_run(lab):
    source = """
        import torch.distributed as dist
        dist.init_process_group("gloo")
        dist.new_group(group_desc="mesh_pp")
        run = ranklog.init(id="r")
        run.log({"loss": [-1.0, 7.9][run.rank]}, step=0)
        dist.barrier()
        dist.destroy_process_group()
    """
    lab.torchrun(source, 2).wait()
    assert lab.series("r", "loss") == [(0, 7.9)]
