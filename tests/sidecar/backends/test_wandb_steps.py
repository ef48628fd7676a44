"""W&B takes each step once. Other jobs may log to the run, a job may go back, and a rank may be late."""

import json
import sys
import time
from types import SimpleNamespace

import pytest

from ranklog_sidecar.backends.wandb import steps
from ranklog_sidecar.backends.wandb.mark import Mark
from ranklog_sidecar.store.journal import Entry
from tests.standins.wandb_server import HISTORY
from tests.support.lab import PATIENCE, eventually, only
from tests.support.wire import Stream

PLAIN = """
    import wandb
    wandb.init(project="p", id="r", resume="allow", settings=wandb.Settings(x_disable_stats=True))
    for n in range(int(sys.argv[2])):
        wandb.log({"x": int(sys.argv[1]) + n})
    wandb.finish()
"""
NATIVE = """
    run = ranklog.init(project="p", id="r")
    for n in range(int(sys.argv[2])):
        run.log({"x": int(sys.argv[1]) + n})
    run.finish(wait=True)
"""
GIVEN_STEPS = """
    import wandb
    wandb.init(project="p", id="r", resume="allow")
    for step in range(int(sys.argv[1]), int(sys.argv[2])):
        wandb.log({"x": step, "y": -step}, step=step)
"""


def plain(lab, first, count):
    lab.start(sys.executable, lab.unchanged(PLAIN), first, count).wait()


def ours(lab, kind, first, count):
    if kind == "native":
        return lab.python(NATIVE, first, count, RANKLOG_EXIT_WAIT=PATIENCE)
    return lab.intercepted(PLAIN, first, count)


def left_out(lab):
    return {each["reason"]: each["values"] for each in lab.show("r")["backends"]["wandb"]["only_in_journal"]}


def verified(lab):
    verdict = json.loads(lab.read("verify", "r", "--json"))["wandb"]
    return verdict["result"], {kind: count for kind, count in verdict["values"].items() if count}


def kill_the_exporter_once_rows_are_taken(lab, wandb, then=lambda: None):
    def watch(op, body, taken):
        if taken and HISTORY in body.get("files", {}):
            wandb.watch = lambda *_: None
            then()
            only(lab.exporters()).kill()
            raise ConnectionAbortedError

    wandb.watch = watch


@pytest.mark.parametrize("kind", [pytest.param("native", marks=pytest.mark.long), "intercepted"])
def test_every_row_arrives_once_after_plain_jobs_in_between_though_the_exporter_is_killed(lab, wandb, kind):
    ours(lab, kind, 0, 5).wait()
    plain(lab, 5, 8)
    ours(lab, kind, 13, 10).wait()
    plain(lab, 23, 2)
    kill_the_exporter_once_rows_are_taken(lab, wandb)
    ours(lab, kind, 25, 5).wait()
    assert [(row["_step"], row["x"]) for row in wandb.runs["r"].received] == [(n, n) for n in range(30)]
    assert (left_out(lab), verified(lab)) == ({}, ("whole", {"arrived": 20, "from_elsewhere": 10}))


@pytest.mark.long
def test_a_plain_job_that_comes_between_a_killed_exporter_and_the_next_costs_no_row_and_doubles_none(lab, wandb):
    kill_the_exporter_once_rows_are_taken(lab, wandb, then=lambda: wandb.bad_keys.add(lab.env["WANDB_API_KEY"]))
    job = ours(lab, "intercepted", 0, 5)
    eventually(lambda: wandb.bad_keys)
    taken = len(wandb.runs["r"].received)
    lab.start(sys.executable, lab.unchanged(PLAIN), 100, 8, WANDB_API_KEY="0" * 40).wait()
    wandb.bad_keys.clear()
    job.wait()
    assert [row["x"] for row in wandb.runs["r"].received] == [*range(taken), *range(100, 108), *range(taken, 5)]
    assert verified(lab) == ("whole", {"arrived": 5, "from_elsewhere": 8})


@pytest.mark.parametrize("delivery", ["wandb"], indirect=True)
def test_an_exporter_that_stays_open_between_two_attempts_notices_another_jobs_rows(delivery):
    delivery.log(range(2))
    delivery.until(lambda: delivery.view.sent == 2)
    run = only(delivery.vendor.server.runs)
    run.streams[HISTORY] |= {n: json.dumps({"_step": n, "_timestamp": 1.0, "x": 100 + n}) for n in (2, 3)}
    delivery.bench.send(delivery.rank.end("failed", time.time()))
    delivery.rank = Stream(world_size=1, started=time.time() + 1)
    delivery.log(range(2, 5))
    delivery.end()
    delivery.finish()
    assert [(row["_step"], row["x"]) for row in run.history] == list(enumerate([0, 1, 102, 103, 2, 3, 4]))


def test_repeated_steps_are_counted_once_through_a_kill_and_every_command_says_so(lab, wandb):
    lab.intercepted(GIVEN_STEPS, 0, 10).wait()
    kill_the_exporter_once_rows_are_taken(lab, wandb)
    job = lab.intercepted(GIVEN_STEPS, 6, 14).wait()
    assert wandb.runs["r"].series("x") == [(n, n) for n in range(14)]
    assert (left_out(lab), verified(lab)) == (
        {steps.REPEATED: 8},
        ("accounted for", {"arrived": 28, "only_in_journal": 8}),
    )

    said = f"ranklog: r: only in the journal, and not on wandb: 8 values ({steps.REPEATED})\n"
    waited, synced = lab.cli("wait").stderr, lab.cli("sync").stderr
    assert (job.stderr.count(said), waited, synced) == (1, said, f"{said}ranklog: nothing waits to be sent\n")
    shown = lab.read("show", "r")
    assert (
        f"wandb: incomplete\n  only in the journal: 8 values ({steps.REPEATED})" in shown,
        "delivered" in shown,
    ) == (True, False)
    assert (lab.read("gc"), lab.read("gc", "--local", "--dry-run")) == ("", "r\n")

    lab.read("snapshot", "r", file := lab.work / "r.ranklog")
    assert said in lab.cli("sync", file, RANKLOG_HOME=lab.path / "laptop").stderr
    assert len(wandb.runs["r"].received) == 14


def entries_at(*steps, first=1, attempt=1, counted=False):
    return [
        Entry(first + n, step, 0.0, 0.0, {"x": 1}, counted=counted, attempt=attempt) for n, step in enumerate(steps)
    ]


def test_each_step_that_wandb_would_drop_has_its_own_reason():
    made = steps.WandbSteps(own=True)
    assert [made.place(entry) for entry in entries_at(0, 1, 2, 1)] == [None, None, None, steps.LATE]
    resumed = entries_at(2, 3, 4, 5, 5, first=5, attempt=2)
    assert made.make_way(resumed[0], held=4, next_step=5)
    assert [made.place(entry) for entry in resumed] == [steps.REPEATED, steps.TAKEN, steps.TAKEN, None, steps.LATE]
    assert not made.make_way(resumed[-1], held=9, next_step=6)


def test_the_mark_of_an_earlier_release_gives_each_journal_its_steps():
    mark = Mark(json.dumps({"journal": "last", "base": 7, "others": {"other": 3}}), next_step=10)

    def step_of(number, journal, **ancestors):
        stretches = mark.stretches(SimpleNamespace(journal=journal, ancestors=ancestors))
        return steps.WandbSteps(stretches, own=False).of(only(entries_at(0, first=number)))

    assert [step_of(1, "last"), step_of(4, "other"), step_of(2, "moved", last=2)] == [7, 10, 8]


def test_a_late_ranks_share_of_a_sent_row_is_counted_and_the_job_is_told_at_its_end(lab, wandb):
    source = """
        ranklog.intercept()
        import wandb
        wandb.init(project="p", id="r")
        rank = int(os.environ["RANK"])
        for step in range(3):
            if rank == 1:
                wait_for("late")
            wandb.log({"x": step + 2 * rank}, step=step, commit=True)
        wait_for("end")
    """
    lab.serve(RANKLOG_GRACE=1)  # a job never waits at its exit for a standing daemon
    ranks = lab.ranks(source, 2, id="r", RANKLOG_ADDRESS=lab.daemon().addresses[0])
    eventually(lambda: lab.backend("r", "wandb")["sent"] == 3)
    lab.touch("late")
    eventually(lambda: "ranklog: only in the journal, and not on wandb: " in ranks[0].stderr)
    lab.touch("end")
    said, _ = (rank.wait().stderr for rank in ranks)
    lab.wait()
    count = left_out(lab)[steps.LATE]
    assert (wandb.runs["r"].series("x"), lab.series("r", "x")) == ([(0, 0), (1, 1), (2, 2)], [(0, 1), (1, 2), (2, 3)])
    assert (count >= 3, verified(lab)) == (True, ("accounted for", {"arrived": 3, "only_in_journal": count}))
    assert "ranklog: r: only in the journal, and not on wandb: " in said
