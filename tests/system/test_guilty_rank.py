"""Faults planted in real gloo jobs that have no timers. `python -m benchmarks.blame` plants many more."""

import json
import re
import sys

import psutil
import pytest

from tests.support import planted
from tests.support.lab import RANKLOG, eventually, is_alive
from tests.support.planted import line_of

KILLING = *RANKLOG, "run", "--on-stall=kill", "--"
WAITED = r"have waited [\d.]+ s"
REDUCING, BROADCASTING, HANGING = map(line_of, ("dist.all_reduce", "dist.broadcast", "signal.pause"))


def alert_of(lab, kind="stalled"):
    return eventually(
        lambda: next((a for a in lab.peek("job").get("alerts", ()) if a["kind"] == kind and a["active"]), None)
    )


@pytest.mark.parametrize(
    ("fault", "plan", "expected"),
    [
        (
            "other call",
            {"rank": 2},
            rf"ranks disagree on collective #41: rank 2 called broadcast of float32\[100\] at {BROADCASTING}; "
            rf"ranks 0, 1 and 3 called all_reduce of float32\[100\] at {REDUCING}",
        ),
        (
            "hang",
            {"rank": 3, "mesh": True},
            rf"rank 3 never entered all_reduce #41 of group mesh_.*; ranks 0-2 {WAITED}; rank 3 is in `load_batch`, .*",
        ),
        (
            "skip",
            {"rank": 1, "size": 3},
            r"ranks disagree on collective #50: rank 1 called barrier at .* So rank 1 finished .* or a skipped call",
        ),
        (
            "less data",
            {"rank": 0, "size": 2},
            r"ranks disagree on collective #41: rank 0 called barrier at .* So rank 0 finished while the others wait.*",
        ),
        (
            "less data, finishes",
            {"rank": 1, "size": 3},
            rf"rank 1 finished while the others wait, and never entered all_reduce #41; ranks 0 and 2 {WAITED}",
        ),
        (
            "gil",
            {"rank": 2, "size": 3},
            rf"rank 2 fell silent, and only it can be missing from all_reduce #41; ranks 0 and 1 {WAITED}. .*GIL.*",
        ),
    ],
)
def test_the_rank_at_the_root_of_a_hang_is_named(lab, fault, plan, expected):
    planted.start(lab, fault, **plan)
    alert = alert_of(lab)
    assert re.fullmatch(expected, alert["message"])
    assert alert["rank"] == plan["rank"]


def test_a_wrong_size_is_blamed_on_its_rank_though_gloo_aborts_another(lab):
    job = planted.start(lab, "larger", size=3).wait()
    lab.wait()
    failure = lab.show()["failure"]
    calls = r"rank 1 called all_reduce of float32\[300\].*; ranks 0 and 2 called all_reduce of float32\[100\]"
    assert re.match(f"ranks disagree on collective #41: {calls}", failure["message"])
    assert (failure["rank"], "EnforceNotMet" in job.stderr) == (1, True)


def test_a_rank_that_exits_with_less_data_is_the_cause_of_its_peers_errors(lab):
    planted.start(lab, "less data, exits", size=2).wait()
    assert "\nrank 1 finished while the others still needed it; rank 0 on " in lab.read("why", "job")


def test_a_slow_rank_is_named_with_its_host_its_line_and_what_it_costs(lab):
    planted.start(lab, "slow", size=3, delay=0.2, steps=10**6)
    alert = alert_of(lab, "straggler")
    host = lab.peek("job")["ranks"][1]["host"]
    cost = r"the others lose about \d+% of each step waiting for it"
    assert re.fullmatch(rf"rank 1 on {host} is slow: {cost}; it is most often in `slow_loader`, .*", alert["message"])


@pytest.mark.parametrize(("work", "doing"), [("loader", "busy"), ("child", "busy"), ("compile", "compiling")])
def test_rank_0_is_busy_and_not_hung_while_others_work_for_it(lab, work, doing):
    planted.start(lab, work, rank=0, size=2, pause=10**6)
    assert re.match(rf"rank 0 is {doing} in .*; rank 1 has waited .* in all_reduce #41", alert_of(lab)["message"])
    assert json.loads(lab.read("why", "job", "--json"))["is_hung"] is False


@pytest.mark.parametrize(("work", "steps"), [("evaluation", 50), ("checkpoint", 50), ("uneven", 200)])
def test_a_healthy_job_is_not_blamed_and_not_killed(lab, work, steps):
    planted.start(lab, work, wrapper=KILLING, rank=0, size=2, pause=6, steps=steps).wait()
    shown = lab.show()
    alarms = [alert["message"] for alert in shown["alerts"] if not alert["message"].startswith("rank 0 is busy in")]
    assert (shown["state"], alarms) == ("finished", [])


def test_the_hang_stays_the_cause_though_the_killed_job_leaves_cleanly(lab):
    source = """
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        run = ranklog.init(id="job")
        for step in range(3):
            run.log({"x": 1.0})
        def hang(): signal.pause()
        hang()
    """
    lab.start(*KILLING, sys.executable, lab.script(source), **planted.SOON).wait(75)
    why = json.loads(lab.read("why", "job", "--json"))
    assert (why["state"], "rank 0 in `hang`" in why["cause"], why["stack"].endswith("in hang")) == (
        "crashed",
        True,
        True,
    )


def test_a_job_with_a_stopped_rank_is_killed_whole_after_the_evidence_is_saved(lab):
    job = planted.start(lab, "stopped", wrapper=KILLING, size=2)
    ranks = eventually(lambda: len(found := lab.peek("job").get("ranks", ())) == 2 and found)
    processes = [psutil.Process(rank["pid"]) for rank in ranks]
    assert "ranklog: ending the job, which hangs: rank 1 fell silent" in job.wait(75).stderr
    shown = lab.show()
    assert (shown["state"], shown["failure"]["rank"], any(map(is_alive, processes))) == ("crashed", 1, False)
    assert shown["cause"].startswith("rank 1 fell silent, and only it can be missing from all_reduce #41")


@pytest.mark.long
def test_the_vendor_hears_of_the_hang_and_of_no_death_by_the_kill(lab, wandb):
    planted.start(lab, "hang", wrapper=KILLING, size=2, logs=True).wait(75)
    lab.wait()
    shown = lab.show()
    assert {(alert["kind"], alert["rank"]) for alert in shown["alerts"]} >= {("stalled", 1), ("dead", 1)}
    assert [alert["text"] for alert in wandb.runs["job"].alerts] == [shown["cause"]]


@pytest.mark.heavy
def test_why_and_the_vendor_name_the_rank_of_an_unchanged_ddp_script(lab, wandb):
    lab.intercepted(planted.SCRIPT, ranks=3, **planted.variables("hang", size=3, ddp=True, logs=True))
    message = alert_of(lab)["message"]
    where = f"rank 1 is in `load_batch`, {HANGING}"
    assert re.fullmatch(rf"rank 1 never entered all_reduce #\d+; ranks 0 and 2 {WAITED}; {where}", message)
    lines = lab.read("why", "job").splitlines()
    assert lines[1] == message
    assert f'  File "{planted.SCRIPT}", line {HANGING.partition(":")[2]}, in load_batch' in lines
    assert re.match(r"Its memory: \d+ MiB in the process; ", lines[-1])
    assert eventually(lambda: "job" in wandb.runs and wandb.runs["job"].alerts)[0]["text"] == message


def test_without_a_flight_recorder_stacks_tell_the_hang_and_doctor_says_so(lab):
    job = planted.start(lab, "hang", size=2, logs=True, env={"TORCH_FR_BUFFER_SIZE": 0})
    assert alert_of(lab)["message"].endswith(f"rank 0 in `all_reduce`, {REDUCING}; rank 1 in `load_batch`, {HANGING}")
    assert job.stderr.count("torch records no collectives") == 1
    report = lab.cli("doctor", TORCH_FR_BUFFER_SIZE=0, code=None).stdout
    assert re.search("note +torch +the flight recorder of torch .* is off.* told by stacks alone", report)


def test_under_srun_every_nodes_wrapper_ends_its_part_of_a_hung_job(slurm):
    env = planted.variables("hang", size=2) | {"MASTER_ADDR": "n1", "MASTER_PORT": 29555}
    task = "sh", "-c", 'RANK=$SLURM_PROCID WORLD_SIZE=2 exec "$@"', "sh", *KILLING
    job = slurm.start("login", "srun", "-N2", *task, sys.executable, planted.SCRIPT, **env).wait(75)
    assert job.stderr.count("ending the job, which hangs") == 2
    assert "\nRank 1 on n2 (pid " in slurm.ranklog("why", "job").stdout
