"""A week of a researcher's, against the stand-ins: a sweep, a rollback, a job without ranklog, and a resume."""

import json
import shlex
import sys
from collections import Counter

import pytest

from ranklog_sidecar.backends.wandb.steps import REPEATED
from tests.support.lab import PATIENCE, RANKLOG

TRAIN = """
    import argparse, wandb
    parser = argparse.ArgumentParser()
    for option, kind in {"--lr": float, "--id": str, "--first": int, "--count": int, "--label": str}.items():
        parser.add_argument(option, type=kind)
    parser.add_argument("--give-steps", action="store_true")
    args, rank = parser.parse_args(), int(os.environ.get("RANK", 0))
    if "RANK" in os.environ:
        import torch.distributed as dist
        dist.init_process_group("gloo")
    wandb.init(project="week", id=args.id, resume="allow", config={"lr": args.lr},
               settings=wandb.Settings(x_disable_stats=True))
    for step in range(args.first, args.first + args.count):
        if "RANK" in os.environ:
            dist.barrier()
        wandb.log({"loss": args.lr * step + 2 * rank, "job": args.label}, step=step if args.give_steps else None)
    wandb.finish()
"""


@pytest.mark.heavy
def test_every_value_of_a_week_is_accounted_for_and_gc_loses_none(lab, wandb, comet):
    lab.env |= {"RANKLOG_BACKENDS": "wandb,comet", "RANKLOG_GRACE": "60", "RANKLOG_EXIT_WAIT": str(PATIENCE)}
    script = lab.unchanged(TRAIN)

    def two_ranks(options):
        return f"{shlex.join(map(str, lab.torchrun_command(script, 2)))} {options}"

    def under_ranklog(line):
        return lab.start(*RANKLOG, "run", "--intercept", "--", "bash", "-ec", line).wait()

    under_ranklog(f"for lr in 1 2 3; do {two_ranks('--lr $lr --first 0 --count 6 --label sweep')}; done")
    sweep = {run.config["lr"]: id for id, run in wandb.runs.items()}
    assert (sorted(sweep), len(lab.runs())) == ([1, 2, 3], 3)
    best = f"--lr 2 --id {sweep[2]}"
    rollback = under_ranklog(two_ranks(f"{best} --first 3 --count 6 --give-steps --label rollback"))
    lab.start(sys.executable, script, *f"{best} --first 9 --count 8 --label plain".split()).wait()
    under_ranklog(two_ranks(f"{best} --first 17 --count 10 --label resume"))

    for lr in (1, 3):
        assert wandb.runs[sweep[lr]].series("loss") == [(step, lr * step + 1) for step in range(6)]
    run = wandb.runs[sweep[2]]
    assert run.series("job") == list(enumerate(["sweep"] * 6 + ["rollback"] * 3 + ["plain"] * 8 + ["resume"] * 10))
    assert run.series("loss") == [(step, 2 * step + (step not in range(9, 17))) for step in range(27)]

    verdicts = {lr: json.loads(lab.cli("verify", id, "--json").stdout) for lr, id in sweep.items()}
    results = {lr: {name: each["result"] for name, each in found.items()} for lr, found in verdicts.items()}
    whole = {"wandb": "whole", "comet": "whole"}
    assert results == {1: whole, 2: whole | {"wandb": "accounted for"}, 3: whole}
    values_a_row = len(run.history[0].keys() - {"_step", "_timestamp", "_runtime"})
    counts = +Counter(verdicts[2]["wandb"]["values"])
    assert counts == {"arrived": 19 * values_a_row, "only_in_journal": 3 * values_a_row, "from_elsewhere": 8 * 2}
    assert verdicts[2]["comet"]["values"]["arrived"] == 22 * values_a_row
    assert f"not on wandb: {3 * values_a_row} values ({REPEATED})" in rollback.stderr
    assert "everything is delivered" not in lab.cli("sync").stderr

    assert sorted(lab.cli("gc").stdout.split()) == sorted([sweep[1], sweep[3]])
    assert lab.series(sweep[2], "job")[3:6] == [(step, "rollback") for step in (3, 4, 5)]
