"""`ranklog run` watches ranks from their start, with any tracker or none."""

import json
import sys

import pytest

from ranklog_sidecar.store import Store
from tests.support.lab import RANKLOG, eventually, only

IS_RANK_1 = 'is_rank_1 = os.environ["RANK"] == "1"\n'


def stored_ids(lab):
    return [run.id for run in Store(lab.home).own()]


def test_a_script_that_names_no_tracker_and_hangs_in_set_up_is_named_and_ended(lab):
    script = lab.unchanged("""
        def download():
            signal.pause()
        if os.environ["RANK"] == "1":
            download()
        import torch.distributed
        torch.distributed.init_process_group("gloo")
    """)
    command = lab.torchrun_command(script, 2)
    job = lab.start(*RANKLOG, "run", "--on-stall=kill", "--", *command, RANKLOG_STALLED_AFTER=1.5).wait(75)
    run = only(lab.runs())
    why = json.loads(lab.read("why", run["id"], "--json"))
    assert (why["state"], why["ranks"], why["stack"].endswith("in download")) == ("crashed", [1], True)
    assert "rank 0 in `init_process_group`" in why["cause"]
    assert f"({run['id']}) has crashed: {why['cause']}" in job.stderr


def test_a_rank_that_raises_on_its_first_line_is_the_wrappers_last_word(lab):
    source = IS_RANK_1 + "print('reading')\nassert not is_rank_1, 'no such shard'"
    job = lab.wrapped_ranks(source, 2, RANKLOG_RUN_ID="mine").wait(1)
    shown = lab.show("mine")
    assert (shown["state"], shown["failure"]["rank"], shown["backends"]) == ("failed", 1, {})
    answer = lab.read("why", "mine").splitlines()[2:]
    assert job.stderr.splitlines()[-len(answer) :] == answer
    assert {"AssertionError: no such shard", "  reading"} <= set(answer)


def test_the_scripts_own_tracker_is_left_alone_and_gets_nothing_from_ranklog(lab, wandb):
    (lab.work / "wandb.py").write_text("__version__ = '0.30.0'\ndef init(): return 'its own'")
    job = lab.wrapped_ranks("import wandb\nreport([wandb.init(), os.environ.get('WANDB_DIR')])", 2).wait()
    shown = lab.show()
    assert (job.reports, shown["state"], shown["world_size"]) == ([["its own", None]] * 2, "finished", 2)
    assert (job.stderr, wandb.runs) == (f"ranklog: watched 2 ranks as {shown['name']} ({shown['id']})\n", {})


def test_a_command_with_no_ranks_makes_no_run_and_watching_has_a_switch(lab):
    plain = lab.start(*RANKLOG, "run", "--", sys.executable, "-c", "import sys; print('ranklog' in sys.modules)")
    unwatched = lab.wrapped_ranks("pass", 2, RANKLOG_WATCH=0)
    assert (plain.wait().stdout, unwatched.wait().stderr, stored_ids(lab)) == ("False\n", "", [])


@pytest.mark.parametrize("guard", ["True", "not is_rank_1"])
def test_the_watched_run_gives_way_to_the_one_that_the_ranks_open(lab, guard):
    source = f"""{IS_RANK_1}
wait_for("go")
if {guard}:
    ranklog.init(id="mine").log({{"x": int(os.environ["RANK"])}}, step=0)
wait_for("end")
"""
    job = lab.wrapped_ranks(lab.script(source), 2)
    eventually(lambda: [run["only_watches"] for run in lab.runs() if run["state"] == "running"] == [True])
    lab.touch("go")
    eventually(lambda: len(lab.peek("mine").get("ranks", ())) == 2)
    eventually(lambda: stored_ids(lab) == ["mine"])
    lab.touch("end")
    job.wait()
    shown = lab.show()
    assert (shown["state"], shown["attempts"], shown["summary"]) == ("finished", 1, {"x": 0.5 * (guard == "True")})


def test_a_rank_that_died_before_the_others_opened_their_run_is_that_runs_cause(lab):
    source = f"""{IS_RANK_1}
if is_rank_1:
    open("pid", "w").write(str(os.getpid()))
    touch("failing")
    raise ValueError("no such shard")
wait_for("failing")
while os.path.exists(f"/proc/{{open('pid').read()}}/fd/1"):
    time.sleep(0.01)
ranklog.init(id="mine")
"""
    job = lab.wrapped_ranks(lab.script(source), 2).wait(1)
    failure = lab.show("mine")["failure"]
    assert (stored_ids(lab), failure["rank"]) == (["mine"], 1)
    assert failure["message"].endswith("ValueError: no such shard")
    assert "ValueError: no such shard" in job.stderr.partition("(mine) has ")[2]


def test_spawned_ranks_are_watched_before_they_form_a_group(lab):
    script = lab.unchanged("""
        import torch.multiprocessing as mp
        def train(rank):
            touch(f"began{rank}")
            wait_for("began0")
            assert rank == 0, "no such shard"
            signal.pause()
        mp.start_processes(train, nprocs=2, start_method="fork")
    """)
    lab.start(*RANKLOG, "run", "--", sys.executable, script).wait(1)
    failure = lab.show()["failure"]
    assert (failure["rank"], failure["message"].splitlines()[-1]) == (1, "AssertionError: no such shard")


def test_ranks_that_leave_by_os_exit_have_finished_if_their_job_has(lab):
    lab.wrapped_ranks("os._exit(0)", 2).wait()
    assert (lab.show()["state"], lab.show()["failure"]) == ("finished", None)


def test_a_rank_variable_from_outside_the_wrapper_makes_no_launcher_a_rank(lab):
    lab.start(*RANKLOG, "run", "--", sys.executable, "-c", "pass", RANK=1, WORLD_SIZE=2).wait()
    assert stored_ids(lab) == []
