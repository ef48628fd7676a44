"""A run tells the truth about how it ended, and keeps what was logged before."""

import signal
import sys

import pytest

from tests.support.lab import RANKLOG, eventually, only, under

DDP = """
    import torch, torch.distributed as dist

    def train(rank, run=None):
        dist.init_process_group("gloo", "file://" + os.path.abspath("store"), rank=rank, world_size=2)
        run = run or ranklog.init()
        run.flush()
        if "RANK" not in os.environ:  # mp.spawn's SIGTERM follows too closely to be told apart on a loaded machine
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
        for step in range(20):
            dist.all_reduce(torch.zeros(1))
            run.log({"x": step + 2 * rank}, step=step)
            if (rank, step) == (1, 9):
                wait_for("peer")
                exec(os.environ["FAULT"])
            if step == 9:
                touch("peer")

    if __name__ == "__main__" and "RANK" in os.environ:
        train(int(os.environ["RANK"]))
    elif __name__ == "__main__":
        torch.multiprocessing.spawn(train, (ranklog.init() if sys.argv[1] == "handle" else None,), nprocs=2)
"""
RAISE = "raise ValueError('bad batch')"
KILL = "os.kill(os.getpid(), signal.SIGKILL)"
ROWS = [(step, step + 1) for step in range(10)]


def launch(lab, launcher, fault):
    job = lab.torchrun(DDP, 2, FAULT=fault) if launcher == "torchrun" else lab.python(DDP, launcher, FAULT=fault)
    job.wait(1)
    lab.wait()
    shown = lab.show()
    assert lab.series(shown["id"], "x") == ROWS
    assert (shown["failure"]["rank"], shown["failure"]["step"]) == (1, 9)
    assert shown["failure"]["host"] == shown["ranks"][1]["host"]
    return shown


@pytest.mark.parametrize("launcher", ["torchrun", "handle"])
def test_a_rank_that_raises_is_named_and_not_the_peer_that_lost_it(lab, wandb, comet, launcher):
    shown = launch(lab, launcher, RAISE)
    assert shown["state"] == "failed"
    assert "in train" in shown["failure"]["message"]
    assert shown["failure"]["message"].endswith("ValueError: bad batch")

    run, experiment = only(wandb.runs), only(comet.experiments)
    assert run.series("x") == experiment.series("x") == ROWS
    assert (run.exit_code, experiment.crashed, run.summary["ranklog/state"]) == (1, True, "failed")
    # The tests switch Comet's details of the machine off, so it is not told the host.
    assert experiment.error.replace("on node", f"on {shown['failure']['host']}") == run.summary["ranklog/failure"]
    assert experiment.error.startswith("rank 1 on ")
    assert experiment.error.endswith("(last logged step 9): ValueError: bad batch")
    assert "in train" in "".join(run.lines("output.log"))
    assert "in train" in str(experiment.writes)


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("launcher", "fault", "state", "words"),
    [
        ("nothing", RAISE, "failed", "ValueError: bad batch"),
        ("torchrun", "sys.exit(3)", "failed", "SystemExit: 3"),
        ("torchrun", KILL, "crashed", "vanished"),
        ("handle", KILL, "crashed", "SIGKILL"),
        ("nothing", "os._exit(1)", "crashed", "vanished"),
    ],
)
def test_every_kind_of_death_is_named_under_every_launcher(lab, launcher, fault, state, words):
    shown = launch(lab, launcher, fault)
    assert shown["state"] == state
    assert words in shown["failure"]["message"]


@pytest.mark.parametrize(("transport", "fault"), [("private", KILL), ("private", "os._exit(0)"), ("http", KILL)])
def test_a_last_value_before_sudden_death_reaches_the_vendors_with_no_one_asking(lab, wandb, comet, transport, fault):
    env = {} if transport == "private" else lab.listen(transport) | {"RANKLOG_HOME": lab.path / "node"}
    source = f"run = ranklog.init(id='r')\nfor step in range(2000): run.log({{'x': step}})\n{fault}"
    lab.python(source, **env).wait(None)
    eventually(lambda: "r" in wandb.runs and wandb.runs["r"].exit_code == 1)
    eventually(lambda: comet.experiments and only(comet.experiments).crashed)
    assert wandb.runs["r"].series("x") == only(comet.experiments).series("x") == [(n, n) for n in range(2000)]
    shown = lab.show("r")
    assert (shown["state"], shown["failure"]["rank"], shown["failure"]["step"]) == ("crashed", 0, 1999)
    assert [(alert["kind"], alert["active"]) for alert in shown["alerts"]] == [("dead", True)]
    eventually(lambda: not lab.processes("ranklog._link.courier"))


@pytest.mark.parametrize(
    ("ending", "state", "words"),
    [
        ("pass", "finished", None),
        ("sys.exit(0)", "finished", None),
        ("sys.exit('no data')", "failed", "no data"),
        ("raise SystemExit(3)", "failed", "SystemExit: 3"),
        ("def main(): return 0\nraise SystemExit(main())", "finished", None),
        ("def main(): raise SystemExit('no data')\nmain()", "failed", "no data"),
        ("try: sys.exit(2)\nexcept SystemExit as error: assert error.code == 2\nraise SystemExit", "finished", None),
        ("try: raise SystemExit(2)\nexcept SystemExit as error:\n error.code = 6\n raise", "failed", "SystemExit"),
        ("exit(4)", "failed", "SystemExit: 4"),
        ("try: sys.exit(2)\nexcept SystemExit: pass", "finished", None),
        ("raise KeyboardInterrupt", "failed", "KeyboardInterrupt"),
        ("sys.excepthook = lambda *_: None\n1 / 0", "failed", "ZeroDivisionError"),
        ("sys.excepthook(ValueError, ValueError('only printed'), None)", "finished", None),
        ("try: 1 / 0\nfinally: run.finish()", "failed", "ZeroDivisionError"),
        ("try: 1 / 0\nexcept ZeroDivisionError: run.finish()", "finished", None),
        ("run.finish()\n1 / 0", "finished", None),
        ("run.finish(exit_code=7)", "failed", "exit_code=7"),
        ("try:\n with run: 1 / 0\nexcept ZeroDivisionError: pass", "failed", "ZeroDivisionError"),
        ("with run: raise SystemExit(5)", "failed", "SystemExit: 5"),
        ("raise ValueError('x' * 10**6 + '\\udcff')", "failed", "[...]"),
        ("os.kill(os.getpid(), signal.SIGTERM)", "crashed", "vanished"),
    ],
)
def test_how_a_script_ends_decides_the_state(lab, ending, state, words):
    lab.python(f"run = ranklog.init(id='r')\nrun.log({{'x': 1}})\n{ending}").wait(None)
    shown = lab.show("r")
    assert (shown["state"], shown["attempts"], shown["summary"]) == (state, 1, {"x": 1})
    assert shown["failure"] is None if words is None else words in shown["failure"]["message"]


@pytest.mark.parametrize(("code", "state"), [(0, "finished"), (3, "failed")])
def test_a_bare_system_exit_is_seen_in_a_module_and_in_a_child(lab, code, state):
    script = lab.script("""
        import multiprocessing

        def main(id):
            ranklog.init(id=id, rank=0, world_size=1)
            raise SystemExit(int(sys.argv[1]))

        if __name__ == "__main__":
            (child := multiprocessing.get_context("spawn").Process(target=main, args=("child",))).start()
            child.join()
            main("module")
    """)
    lab.start(sys.executable, "-m", script.stem, code).wait(code)
    for shown in map(lab.show, ("child", "module")):
        assert (shown["state"], (shown["failure"] or {}).get("exit_code", 0)) == (state, code)


def test_under_a_rank_guard_the_rank_that_lost_its_peer_is_not_blamed(lab):
    source = """
        import torch
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # so that rank 0 is sure to meet its lost peer first
        torch.distributed.init_process_group("gloo")
        if torch.distributed.get_rank() == 0:
            ranklog.init(id="r").log({"x": 1}, step=12)
        torch.distributed.barrier()
        assert torch.distributed.get_rank() == 0, "bad batch"
        torch.distributed.barrier()
    """
    env = lab.listen("tcp")
    lab.torchrun(source, 2, RANKLOG_GRACE=1000, **env).wait(1)
    shown = lab.show("r", **env)
    assert (shown["state"], shown["failure"]["rank"], shown["ranks"][0]["health"]) == ("failed", 1, "stopped")
    assert shown["failure"]["message"].startswith("rank 1, which never called init(), died or hung first")


def test_an_interrupt_that_spawn_swallows_is_no_clean_end(lab):
    lab.python("""
        import torch.multiprocessing as mp

        def train(index):
            ranklog.init(id="r", world_size=1)
            raise KeyboardInterrupt

        mp.start_processes(train, start_method="fork")
    """).wait()
    assert lab.show("r")["state"] == "failed"


def test_an_elastic_restart_continues_the_same_vendor_run(lab, wandb, comet):
    source = """
        run = ranklog.init(name="elastic")
        restart = int(os.environ["TORCHELASTIC_RESTART_COUNT"])
        for step in range(3 * restart, 5 + 3 * restart):
            run.log({"x": 100 * restart + 2 * run.rank}, step=step)
        touch(f"logged{run.rank}")
        if (restart, run.rank) == (0, 1):
            wait_for("logged0")
            raise RuntimeError
    """
    lab.torchrun(source, 2, "--standalone", "--local-addr=127.0.0.1", "--max-restarts=1").wait()
    lab.wait()
    shown = lab.show()
    assert (shown["state"], shown["attempts"], shown["failure"]) == ("finished", 2, None)
    expected = [(step, 1 if step < 3 else 101) for step in range(8)]
    assert lab.series(shown["id"], "x") == expected
    assert dict(only(wandb.runs).series("x")) == dict(only(comet.experiments).series("x")) == dict(expected)
    assert (only(wandb.runs).exit_code, only(comet.experiments).crashed) == (0, False)


def test_a_job_killed_at_212_and_resumed_from_200_is_one_run_whose_new_values_win(lab, wandb, comet):
    script = lab.script("""
        run = ranklog.init(id="long", name=os.environ.get("NAME"))
        first, last, base = json.loads(os.environ["PLAN"])
        for step in range(first, last + 1):
            run.log({"x": base + 2 * run.rank}, step=step)
        if not base:
            os.kill(os.getpid(), signal.SIGKILL)
    """)
    lab.env["RANKLOG_GRACE"] = "60"
    for rank in lab.ranks(script, 2, PLAN="[0, 212, 0]", NAME="chosen"):
        rank.wait(-signal.SIGKILL)
    lab.wait()
    assert (only(wandb.runs).exit_code, only(comet.experiments).crashed) == (1, True)
    for rank in lab.ranks(script, 2, PLAN="[200, 205, 100]"):
        rank.wait()
    lab.wait()

    rows = [(row["step"], row["value"], row["n"], row["attempt"]) for row in lab.history("long")]
    assert rows == [(step, 101, 2, 2) if step >= 200 else (step, 1, 2, 1) for step in range(206)]
    assert lab.series("long", "x", "--attempt", 1) == [(step, 1) for step in range(213)]
    shown = lab.show()
    assert (shown["state"], shown["attempts"], shown["name"], shown["summary"]) == ("finished", 2, "chosen", {"x": 101})
    sent = [(step, 1) for step in range(213)] + [(step, 101) for step in range(200, 206)]
    run, experiment = only(wandb.runs), only(comet.experiments)
    assert sorted(run.series("x")) == sorted(experiment.series("x")) == sorted(sent)
    assert (run.exit_code, run.summary["ranklog/state"], experiment.crashed) == (0, "finished", False)


def test_ranklog_run_sees_an_exit_code_that_the_process_cannot(lab):
    script = lab.script("""
        import atexit
        atexit.register(os._exit, int(sys.argv[2]))  # it runs after ranklog's own handler
        ranklog.init(id=sys.argv[1]).log({"x": 1})
    """)
    lab.cli("run", "--", sys.executable, script, "good", 0)
    lab.cli("run", "--", sys.executable, script, "bad", 3, code=3)
    assert lab.show("good")["state"] == "finished"
    shown = lab.show("bad")
    assert (shown["state"], shown["failure"]["message"]) == ("failed", "the job exited with code 3")


def test_a_job_that_fails_after_its_run_was_delivered_corrects_the_vendor(lab, wandb):
    script = lab.script("ranklog.init(id='r').log({'x': 1})")
    job = lab.start(
        *RANKLOG, "run", "--", "sh", "-c", f"{sys.executable} {script}; until [ -e end ]; do sleep 0.1; done; exit 4"
    )
    eventually(lambda: lab.backend("r", "wandb")["state"] == "delivered" and not under(lab.home.runs, "*.key"))
    lab.touch("end")
    job.wait(4)
    lab.wait()
    assert wandb.runs["r"].exit_code == 4


def test_ranklog_run_passes_a_signal_on_and_waits_for_delivery(lab, wandb):
    script = lab.script("ranklog.init().log({'x': 1})\ntouch('ready')\ntime.sleep(600)")
    job = lab.start(*RANKLOG, "run", "--", sys.executable, script, RANKLOG_RUN_ID="batch", RANKLOG_EXIT_WAIT=200)
    lab.wait_for("ready")
    job.process.terminate()
    job.wait(128 + signal.SIGTERM)
    assert (wandb.runs["batch"].series("x"), wandb.runs["batch"].exit_code) == ([(0, 1)], 1)
