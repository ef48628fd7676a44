"""Which processes share a run, and as what."""

import sys
from collections import Counter

import pytest

from tests.support.lab import free_port, only

LOG = """
    run = ranklog.init()
    run.log({"x": run.rank}, step=0)
    report(run.id)
"""


def rows(lab, run):
    return [(row["key"], row["step"], row["value"], row["n"]) for row in lab.history(run)]


@pytest.mark.heavy
def test_identical_torchrun_launches_in_turn_or_side_by_side_never_merge(lab):
    script, options = lab.script(LOG), ("--master-addr=127.0.0.1", f"--master-port={free_port()}")
    side_by_side = [lab.torchrun(script, 2, "--standalone", "--local-addr=127.0.0.1") for _ in range(2)]
    jobs = [lab.torchrun(script, 2, *options).wait() for _ in range(2)] + [job.wait() for job in side_by_side]
    lab.wait()
    ids = [only(set(job.reports)) for job in jobs]
    assert sorted(ids) == sorted(run["id"] for run in lab.runs() if run["attempts"] == 1)
    assert [rows(lab, id) for id in set(ids)] == [[("x", 0, 0.5, 2)]] * 4


def test_identical_plain_launches_never_merge(lab):
    script = lab.script(LOG)
    jobs = [lab.python(script).wait(), lab.python(script), lab.python(script)]
    assert len({only(job.wait().reports) for job in jobs}) == len(lab.runs()) == 3


def test_three_inits_in_a_loop_give_three_runs_even_if_each_rank_makes_up_a_name(lab):
    job = lab.torchrun(
        """
        runs = [ranklog.init(name=f"fold-{time.time_ns()}") for fold in range(3)]
        for fold, run in enumerate(runs):
            run.log({"x": 10 * fold + run.rank}, step=0)
        report([[run.id, run.name] for run in runs])
        """,
        2,
    ).wait()
    assert job.reports[0] == job.reports[1]
    assert sorted([run["id"], run["name"]] for run in lab.runs()) == sorted(job.reports[0])
    assert [rows(lab, id) for id, _ in job.reports[0]] == [[("x", 0, 10 * fold + 0.5, 2)] for fold in range(3)]


def test_a_named_launch_numbers_its_runs_and_continues_only_those_whose_name_matches(lab):
    script = lab.script("report([ranklog.init(name=name).id for name in sys.argv[1:]])")
    assert lab.python(script, "a", "b", RANKLOG_RUN_ID="job").wait().reports == [["job", "job-2"]]
    again = lab.python(script, "a", "c", RANKLOG_RUN_ID="job").wait()
    assert again.reports == [["job", "job-2-r2"]]
    assert "pass id=" in again.stderr
    assert {run["id"]: run["attempts"] for run in lab.runs()} == {"job": 2, "job-2": 1, "job-2-r2": 1}


SPAWN = """
    import torch.multiprocessing as mp

    def train(index, handle, trial):
        run = handle or ranklog.init()
        run.log({"x": 10 * trial + index}, step=0)
        report([trial, run.id, run.rank == index])

    if __name__ == "__main__":
        mp.set_forkserver_preload(["torch"])
        for trial in range(2):
            handle = ranklog.init(config={"trial": trial}) if sys.argv[1] == "handle" else None
            mp.start_processes(train, (handle, trial), nprocs=2, start_method=sys.argv[2])
"""


@pytest.mark.parametrize(
    ("passing", "method", "launch"),
    [
        pytest.param("nothing", "spawn", None, marks=pytest.mark.heavy),
        ("handle", "fork", None),
        ("nothing", "fork", "named"),
        pytest.param("nothing", "forkserver", None, marks=pytest.mark.heavy),
    ],
)
def test_each_spawn_is_one_run(lab, passing, method, launch):
    job = lab.python(SPAWN, passing, method, RANKLOG_RUN_ID=launch).wait()
    lab.wait()
    seen = Counter(map(tuple, job.reports))
    assert sorted((trial, right, count) for (trial, _, right), count in seen.items()) == [(0, True, 2), (1, True, 2)]
    assert [(run["state"], run["world_size"], run["attempts"]) for run in lab.runs()] == [("finished", 2, 1)] * 2
    for trial, id, _ in seen:
        assert rows(lab, id) == [("x", 0, 10 * trial + 0.5, 2)]


def test_an_init_at_the_top_of_a_spawning_script_is_one_run(lab):
    lab.python("""
        import torch.multiprocessing as mp
        run = ranklog.init(config={"lr": 1})

        def train(index):
            ranklog.log({"x": index + ranklog.config.lr}, step=0)

        if __name__ == "__main__":
            mp.spawn(train, nprocs=2)
    """).wait()
    assert rows(lab, lab.show()["id"]) == [("x", 0, 1.5, 2)]


def test_processes_that_form_their_own_group_are_ranks_and_learn_the_world_size_late(lab):
    job = lab.python("""
        import multiprocessing, torch.distributed as dist

        def train(rank):
            dist.init_process_group("gloo", "file://" + os.path.abspath("store"), rank=rank, world_size=2)
            run = ranklog.init()
            run.log({"x": rank}, step=0)
            report([run.rank, run.world_size])
            dist.barrier()
            dist.destroy_process_group()

        for rank in range(2):
            multiprocessing.get_context("fork").Process(target=train, args=(rank,)).start()
    """).wait()
    assert sorted(job.reports) == [[0, 2], [1, 2]]
    assert rows(lab, lab.show()["id"]) == [("x", 0, 0.5, 2)]


@pytest.mark.heavy
def test_data_workers_and_subprocesses_help_their_rank_though_they_inherit_its_variables(lab):
    lab.torchrun(
        """
        import subprocess, torch.utils.data

        class Data:
            def __init__(self, run, key): self.run, self.key = run, key
            def __len__(self): return 4
            def __getitem__(self, index):
                self.run.log({self.key: 1}, step=index // 2)
                return index

        if __name__ == "__main__":
            run = ranklog.init()
            run.define_metric("*", reduce="sum")
            for method in ("fork", "spawn")[: 1 + run.rank]:
                list(torch.utils.data.DataLoader(Data(run, method), num_workers=2, multiprocessing_context=method))
            code = "import os, ranklog; ranklog.init().log({'child': 1}); os._exit(1)"
            subprocess.run([sys.executable, "-c", code])
        """,
        2,
    ).wait()
    lab.wait()
    shown = lab.show()
    assert (shown["state"], shown["attempts"], shown["world_size"]) == ("finished", 1, 2)
    assert shown["summary"] == {"fork": 4, "spawn": 2, "child": 2}
    assert lab.series(shown["id"], "spawn", "--rank", 1) == [(0, 2), (1, 2)]


def test_a_worker_that_disables_its_run_logs_nothing_to_its_ranks(lab):
    script = """
        import multiprocessing

        def work():
            ranklog.init().log({"kept": 1})
            ranklog.init(mode="disabled").log({"unwanted": 1})

        ranklog.init(id="r")
        worker = multiprocessing.get_context("fork").Process(target=work)
        worker.start()
        worker.join()
    """
    for job in lab.ranks(script, 1):
        job.wait()
    lab.wait()
    assert lab.show("r")["summary"] == {"kept": 1}


def test_pool_workers_that_call_init_get_runs_of_their_own(lab):
    lab.python(
        """
        import multiprocessing

        def trial(number):
            with ranklog.init(name=f"trial-{number}") as run:
                run.log({"x": number})

        with multiprocessing.get_context("fork").Pool(2) as pool:
            pool.map(trial, range(4), chunksize=1)
        """,
        RANKLOG_RUN_ID="sweep",
    ).wait()
    runs = lab.runs()
    assert sorted(run["id"] for run in runs) == ["sweep", "sweep-2", "sweep-3", "sweep-4"]
    assert sorted((run["name"], run["state"]) for run in runs) == [(f"trial-{n}", "finished") for n in range(4)]


def test_ranks_started_from_a_shell_are_never_merged_on_a_guess(lab):
    command = f"for r in 0 1; do RANK=$r WORLD_SIZE=2 {sys.executable} {lab.script(LOG)}; done"
    job = lab.start("sh", "-c", command).wait()
    assert len(set(job.reports)) == 2
    assert "RANKLOG_RUN_ID" in job.stderr


def test_a_handle_holds_no_secret_and_resumes_its_run_from_a_checkpoint(lab):
    env = lab.listen("tcp")
    lab.python(
        """
        import copy, pickle
        key = os.environ["SECRET"]
        run = ranklog.init(id="saved", config={"lr": 2, "args": [key]}, backends={"comet": {"api_key": key}})
        copy.deepcopy(run).log({"x": 1}, step=0)
        open("checkpoint", "wb").write(pickle.dumps({"logger": run}))
        raise ValueError(key)
        """,
        SECRET="hunter2hunter2",
        **env,
    ).wait(1)
    assert {path.suffix for path in lab.files_holding("hunter2")} == {".key", ".err"}  # the job's own stderr
    checkpoint = (lab.work / "checkpoint").read_bytes()
    assert b"hunter2" not in checkpoint
    assert env["RANKLOG_TOKEN"].encode() not in checkpoint
    resume = 'import pickle; run = pickle.load(open("checkpoint", "rb"))["logger"]; run.log({"x": run.config["lr"]}, 1)'
    lab.python(resume, **env).wait()
    assert (lab.series("saved", "x"), lab.show()["attempts"]) == ([(0, 1), (1, 2)], 2)


def test_a_token_given_as_an_argument_reaches_spawned_processes(lab):
    env = lab.listen("http")
    lab.python(
        """
        import multiprocessing

        def work(run):
            run.log({"x": 1})
            report(run.flush())

        if __name__ == "__main__":
            run = ranklog.init(id="shared", address=sys.argv[1], token=sys.argv[2])
            multiprocessing.get_context("spawn").Process(target=work, args=(run,)).start()
            multiprocessing.active_children()[0].join()
        """,
        *env.values(),
    ).wait()
    assert lab.series("ana/shared", "x") == [(0, 1)]


def test_an_id_is_not_silently_shared_between_projects(lab):
    script = lab.script('ranklog.init(sys.argv[1], id="baseline")')
    lab.python(script, "vision").wait()
    assert "belongs to the project 'vision'" in lab.python(script, "speech").wait(1).stderr


def test_a_guest_reads_logs_and_asks_for_a_stop_without_changing_the_state(lab):
    ranks = lab.ranks(
        """
        run = ranklog.init()
        run.log({"x": run.rank}, step=0)
        run.flush()
        touch(f"logged{run.rank}")
        while not run.should_stop:
            time.sleep(0.01)
        """,
        2,
    )
    lab.wait_for("logged0", "logged1")
    guest = lab.python("""
        run = ranklog.attach("job")
        run.log({"score": 9}, step=0)
        report([run.latest(), run.history("x", rank=1), run.world_size])
        run.request_stop()
        raise RuntimeError
    """).wait(1)
    assert guest.reports == [[{"x": 0.5, "score": 9}, [[0, 1]], 2]]
    for rank in ranks:
        rank.wait()
    assert (lab.show()["state"], lab.show()["attempts"]) == ("finished", 1)
