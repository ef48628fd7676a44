"""Vendors hang, refuse and throttle; only the export notices."""

import pytest

from tests.support.lab import COMET_KEY, NO_EXIT_WAIT, WANDB_KEY, eventually, only, under

BURST = "run = ranklog.init(id='r')\nfor step in range(300): run.log({'x': step})"
TWO_PARTS = """
    run = ranklog.init(id="r", world_size=1)
    for step in range(300):
        if step == 100:
            wait_for("more")
        run.log({"x": step})
    wait_for("end")
"""
ALL = [(step, step) for step in range(300)]


@pytest.fixture(autouse=True)
def _no_wait_at_exit(lab):
    """The backends are down on purpose, and in a container a job would wait for them."""
    lab.env |= NO_EXIT_WAIT


def error_of(lab, name):
    return lab.backend("r", name)["error"] or ""


def start_and_deliver_the_first_part(lab, **env):
    job = lab.python(TWO_PARTS, **env)
    eventually(lambda: [lab.backend("r", name)["sent"] for name in ("wandb", "comet")] == [100, 100])
    return job


def assert_all_arrives(lab, wandb, comet):
    wandb.fail.clear()
    comet.faults.clear()
    lab.touch("end")
    lab.wait()
    assert wandb.runs["r"].series("x") == only(comet.experiments).series("x") == ALL
    assert (wandb.runs["r"].exit_code, only(comet.experiments).alive) == (0, False)


def test_vendors_that_accept_the_connection_and_never_answer_hold_up_no_rank(lab, wandb, comet):
    wandb.fail["*"] = comet.faults[""] = "hang"
    lab.python(BURST, RANKLOG_VENDOR_TIMEOUT=12).wait()
    assert (wandb.runs, comet.experiments) == ({}, {})
    eventually(lambda: error_of(lab, "wandb") and error_of(lab, "comet"))
    assert_all_arrives(lab, wandb, comet)


def test_vendors_that_stall_at_the_end_let_the_ranks_exit_and_meet_the_deadline(lab, wandb, comet):
    job = start_and_deliver_the_first_part(lab, RANKLOG_VENDOR_TIMEOUT=12)
    wandb.fail["*"] = comet.faults[""] = "hang"
    lab.touch("more")
    lab.touch("end")
    job.wait()
    assert [view["pending"] for view in lab.show("r")["backends"].values()] == [200, 200]
    eventually(lambda: "Timeout" in error_of(lab, "comet") and error_of(lab, "wandb"))
    assert_all_arrives(lab, wandb, comet)


@pytest.mark.parametrize("status", [401, 503])
def test_errors_in_mid_run_show_their_cause_and_leave_no_gap(lab, wandb, comet, status):
    job = start_and_deliver_the_first_part(lab)
    wandb.fail["file_stream"] = comet.faults["metric"] = status
    lab.touch("more")
    eventually(lambda: all(str(status) in error_of(lab, name) for name in ("wandb", "comet")))
    assert [(view["state"], view["pending"]) for view in lab.show("r")["backends"].values()] == [("retrying", 200)] * 2
    eventually(lambda: f"W&B answered {status}" in job.stderr and f"Comet answered {status}" in job.stderr)
    assert_all_arrives(lab, wandb, comet)


def test_a_finish_that_the_sdk_reports_but_the_server_refused_is_not_delivery(lab, wandb):
    wandb.fail["file_stream"] = 403
    lab.python(BURST).wait()
    eventually(lambda: "403" in error_of(lab, "wandb"))
    assert (lab.backend("r", "wandb")["pending"], wandb.runs["r"].received) == (300, [])
    wandb.fail.clear()
    lab.wait()
    assert wandb.runs["r"].series("x") == ALL


@pytest.mark.parametrize("dead", ["wandb", "comet"])
def test_one_vendors_outage_does_not_touch_the_other(lab, wandb, comet, dead):
    faults, everything = (wandb.fail, "*") if dead == "wandb" else (comet.faults, "")
    faults[everything] = 503
    lab.python(BURST).wait()
    eventually(lambda: lab.backend("r", "comet" if dead == "wandb" else "wandb")["state"] == "delivered")
    eventually(lambda: error_of(lab, dead))
    assert_all_arrives(lab, wandb, comet)


def test_the_death_of_an_sdks_own_process_leaves_no_gap(lab, wandb, comet):
    start_and_deliver_the_first_part(lab, RANKLOG_VENDOR_TIMEOUT=20)
    for process in eventually(lambda: lab.processes("wandb-core")):
        process.kill()
    lab.touch("more")
    assert_all_arrives(lab, wandb, comet)
    eventually(lambda: not lab.processes("wandb-core"))


def test_a_bad_key_is_explained_never_quoted_and_fixed_by_sync(lab, wandb, comet):
    bad = {"WANDB_API_KEY": "bad0" * 10, "COMET_API_KEY": "wrongwrongwrongwrongwrong"}
    wandb.bad_keys.add(bad["WANDB_API_KEY"])
    lab.touch("more")
    job = lab.python(TWO_PARTS, **bad)
    eventually(lambda: job.stderr.count("the API key was refused") == 2)
    assert lab.cli("show", "r").stdout.count("the API key was refused") == 2
    lab.touch("end")
    job.wait()
    lab.cli("wait", "--timeout", 0.1, code=1)
    assert {path.suffix for key in bad.values() for path in lab.files_holding(key)} == {".key"}

    lab.cli("sync")
    assert wandb.runs["r"].series("x") == only(comet.experiments).series("x") == ALL
    eventually(lambda: not under(lab.home.runs, "*.key"))
    lab.cli("stop")
    assert [lab.files_holding(key) for key in (*bad.values(), WANDB_KEY, COMET_KEY)] == [[]] * 4


def test_a_stored_key_does_not_follow_its_run_to_another_url(lab, wandb):
    lab.python(BURST, WANDB_BASE_URL="http://127.0.0.1:9").wait()
    lab.cli("sync", "--timeout", 0, code=1, WANDB_API_KEY=None)
    eventually(lambda: "no API key" in error_of(lab, "wandb"))
    assert wandb.calls == []


def test_a_vendor_that_refuses_everything_is_not_taken_for_bad_rows(lab, wandb, comet):
    wandb.fail["file_stream"] = comet.faults["metric"] = 400
    lab.python(BURST).wait()
    eventually(lambda: all("400" in error_of(lab, name) for name in ("wandb", "comet")))
    assert_all_arrives(lab, wandb, comet)


def test_a_job_that_outruns_the_vendor_is_thinned_there_and_whole_in_the_journal(lab, comet):
    comet.batch_interval = 1.0
    source = """
        run = ranklog.init(id="r")
        for step in range(60_000):
            rare = {"rare": step} if step % 5000 == 0 else {}
            run.log({"x": {31_337: 1e6, 44_444: -1e6}.get(step, step % 7)} | rare, step)
    """
    lab.python(source, RANKLOG_THIN_AFTER=2).wait()
    eventually(lambda: lab.backend("r", "comet").get("pending", 0) > 10_000)
    lab.wait()
    experiment, view = only(comet.experiments), lab.show("r")["backends"]["comet"]
    sent = dict(experiment.series("x"))
    assert len(sent) == len(experiment.series("x")) == 60_000 - view["thinned"] < 30_000
    assert (sent[31_337], sent[44_444], sent[59_999]) == (1e6, -1e6, 59_999 % 7)
    assert len(experiment.series("rare")) == 12
    assert experiment.others["ranklog/thinned_values"] == view["thinned"]
    assert len(lab.series("r", "x")) == 60_000


def test_an_id_continues_a_wandb_run_that_the_sdk_itself_began(lab, wandb):
    lab.python("""
        import wandb
        with wandb.init(id="r", project="p", settings=wandb.Settings(x_disable_stats=True, silent=True)) as run:
            for step in range(5):
                run.log({"old": step}, step=10 * step)
    """).wait()
    for _ in range(2):
        lab.python("run = ranklog.init('p', id='r')\nfor step in range(3): run.log({'x': step})").wait()
        lab.wait()
    assert [row["_step"] for row in wandb.runs["r"].received] == [0, 10, 20, 30, 40, 41, 42, 43, 44, 45, 46]
