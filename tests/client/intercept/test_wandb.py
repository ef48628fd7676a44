"""One script, run with the real SDK and then intercepted, must leave the same on the server."""

import json
import time

from tests.standins import wandb_server
from tests.support.lab import only, source_of
from tests.support.wandb_dashboard import both_ways, dashboard

EVERYTHING = source_of("all_of_wandb")


def test_the_dashboard_looks_as_it_did(lab, wandb):
    (real,), (ours,) = both_ways(lab, EVERYTHING)
    assert (ours[:2], ours[2], "wandb-core" in real[2]) == (real[:2], [], True)
    expected, found = dashboard(wandb, "real"), dashboard(wandb, "ours")
    assert (len(expected["rows"]), len(expected["artifacts"]), expected["files"]["out/log.txt"]) == (22, 4, b"late")
    for part in expected:
        assert found[part] == expected[part], part
    shown = lab.show("ours")
    assert (shown["dropped"], shown["ignored"]) == ({"earlier_step": 1}, {})
    kinds = [shown["summary"][key][0]["kind"] for key in ("image", "spread", "page", "curve_table")]
    assert kinds == ["image", "histogram", "html", "table"]
    assert 0 < wandb.runs["ours"].history[-1]["_runtime"] <= wandb.runs["ours"].summary["_runtime"]
    left_by_real, left_by_ours = (len(list((lab.path / side).rglob("staging/tmp*"))) for side in ("real", "ours"))
    assert left_by_ours == left_by_real  # some versions of the SDK stage a table twice, and forget one copy


def test_each_row_arrives_once_at_its_own_step_though_the_exporter_is_killed(lab, wandb):
    job = lab.intercepted("""
        import wandb
        wandb.init(project="p", id="r")
        for step in range(0, 90, 3):
            wandb.log({"x": step}, step=step)
            if step == 30:
                wait_for("go")
    """)

    def kill_once(op, body, taken):
        if taken and wandb_server.HISTORY in body.get("files", {}) and not (lab.work / "go").exists():
            only(lab.exporters()).kill()
            lab.touch("go")

    wandb.watch = kill_once
    job.wait()
    assert wandb.runs["r"].series("x") == [(step, step) for step in range(0, 90, 3)]


def test_each_row_arrives_once_in_shared_mode_too_among_another_writers(lab, wandb):
    job = lab.intercepted("""
        import wandb
        wandb.init(project="p", id="r", settings=wandb.Settings(mode="shared", x_label="main", x_primary=True))
        for step in range(30):
            wandb.log({"x": step})
            if step == 10:
                wait_for("go")
    """)

    def kill_once(op, body, taken):
        if taken and wandb_server.HISTORY in body.get("files", {}) and not (lab.work / "go").exists():
            others = [json.dumps({"_timestamp": time.time(), "y": n}) for n in range(1500)]
            wandb.file_stream("r", {"files": {wandb_server.HISTORY: {"offset": 0, "content": others}}}, "other")
            only(lab.exporters()).kill()
            lab.touch("go")
            raise ConnectionAbortedError

    wandb.watch = kill_once
    job.wait()
    lab.wait()
    assert [value for _, value in wandb.runs["r"].series("x")] == list(range(30))


def test_one_id_in_two_projects_is_two_runs(lab, wandb):
    source = "import wandb\nrun = wandb.init(project=sys.argv[1], id='same')\nrun.log({'x': run.step})\nreport(run.id)"
    with wandb_server.StandIn() as other:  # a stand-in knows runs by their ids alone
        jobs = [lab.intercepted(source, "first").wait()]
        jobs += [lab.intercepted(source, "second", WANDB_BASE_URL=other.url).wait() for _ in range(2)]
    assert [job.reports for job in jobs] == [["same"]] * 3
    assert [(run["id"], run["attempts"]) for run in lab.runs()] == [("same", 1), ("same@second", 2)]
    found = [(server.runs["same"].fields["project"], server.runs["same"].series("x")) for server in (wandb, other)]
    assert found == [("first", [(0, 0)]), ("second", [(0, 0), (1, 1)])]


def test_the_ways_of_ultralytics_and_trl_work(lab, wandb):
    job = lab.intercepted("""
        import pathlib, numpy as np, wandb
        run = wandb.init(project="p", id="r", dir="out")
        report([file.stem[4:] for file in pathlib.Path("out/wandb").glob("*run-*/run-*.wandb")])
        images = [wandb.Image(np.full((2, 2, 3), shade, "uint8")) for shade in (0, 200)]
        wandb.log({"completions": wandb.Table(columns=["prompt", "images"], data=[["a", images]])})
        artifact = wandb.Artifact("data", "dataset")
        artifact.add_file(__file__, "code.py")
        artifact.save()
        while not run.entity:
            time.sleep(0.1)
        report([wandb.run.path])
    """).wait()
    assert job.reports == [["r"], ["lab/p/r"]]
    files = {each["artifactTypeName"]: list(each["files"]) for each in wandb.artifacts}
    assert (sum(name.endswith(".png") for name in files["run_table"]), "code.py" in files["dataset"]) == (2, True)


def test_an_agents_parameters_reach_each_trials_config(lab, wandb):
    wandb.trials = [{"type": "run", "run_id": f"trial{n}", "args": {"lr": {"value": n / 10}}} for n in (1, 2)]
    lab.intercepted("""
        import wandb
        def train():
            wandb.init(project="ignored", config={"lr": 9, "epochs": 1})
            wandb.config.update({"lr": 8}, allow_val_change=True)
            wandb.log({"loss": wandb.config.lr})
        wandb.agent("lab/p/sweep1", train, count=2)
    """).wait()
    found = {
        id: (run.fields["project"], run.fields["sweep"], run.config["lr"], run.series("loss"))
        for id, run in wandb.runs.items()
    }
    assert found == {f"trial{n}": ("p", "sweep1", n / 10, [(0, n / 10)]) for n in (1, 2)}


def test_tensorboard_is_synced_into_the_rows_that_wandb_makes_of_it(lab, wandb):
    both_ways(
        lab,
        """
        import wandb
        sys.modules["torch"] = None  # tensorboardX would import it
        from tensorboardX import SummaryWriter
        wandb.init(project="p", id=sys.argv[1], sync_tensorboard=True)
        with SummaryWriter(f"events/{sys.argv[1]}") as writer:
            for step in (0, 10, 20):
                writer.add_scalar("loss", step + 0.5, step)
                writer.add_scalar("val/acc", step / 4, step)
        wandb.finish()
        """,
    )
    assert dashboard(wandb, "ours")["rows"] == dashboard(wandb, "real")["rows"]
    assert wandb.runs["ours"].series("loss") == [(0, 0.5), (10, 10.5), (20, 20.5)]
    assert len(lab.runs()) == len(list(lab.work.glob("events/ours/events.*"))) == 1
