"""One job on several machines."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import textwrap
import time

import pytest

from ranklog._base.errors import RefusedError
from ranklog._contract.protocol import OpenPort, Sync
from ranklog._contract.queries import Latest, ListRuns, ShowRun
from ranklog._link import transports
from ranklog_sidecar.store.accounts import Accounts
from tests.standins import comet_offline
from tests.support.cluster import RANK, means
from tests.support.lab import NO_EXIT_WAIT, RANKLOG, eventually, free_port, only

STEPS = """
    run = ranklog.init(name=f"job-{time.time_ns()}")
    report([run.id, run.name])
    run.flush(100)
    touch(f"joined{run.rank}")
    for rank in range(run.world_size):
        wait_for(f"joined{rank}")
    for step in range(200):
        if step in (50, 100):
            run.flush(0 if step == 100 else 100)
            touch(f"reached{step}-{run.rank}")
            wait_for(f"past{step}")
        run.log({"x": step + 2 * run.rank}, step=step)
    assert run.flush(200)
"""


def assert_exact(lab, jobs, ranks):
    ((id, _),) = {tuple(report) for job in jobs for report in job.wait().reports}
    lab.wait()
    assert [(row["value"], row["n"]) for row in lab.history(id)] == [(step + ranks - 1, ranks) for step in range(200)]
    assert [(run["id"], run["state"], run["attempts"]) for run in lab.runs()] == [(id, "finished", 1)]
    return [(step, step + ranks - 1) for step in range(200)]


@pytest.mark.heavy
def test_two_torchrun_nodes_give_one_run_with_no_settings_even_if_the_daemon_dies(lab, wandb):
    script, master = lab.script(STEPS), ["--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    lab.env["RANKLOG_GRACE"] = "120"
    homes = lab.home.path, lab.path / "second"
    jobs = [lab.torchrun(script, 2, *master, f"--node-rank={n}", RANKLOG_HOME=homes[n]) for n in (1, 0)]
    lab.wait_for(*(f"reached50-{rank}" for rank in range(4)))
    lab.kill_daemon()
    lab.touch("past50")
    lab.touch("past100")
    assert assert_exact(lab, jobs, 4) == only(wandb.runs).series("x")
    assert list(homes[1].glob("runs/*")) == []

    address, token, _ = json.loads(only(homes[1].glob("claims/daemon-*")).read_text())
    lab.python("ranklog.init(id='other', backends=[])").wait()
    with contextlib.closing(transports.connect(address, token, 60)) as transport:
        id = only(list(wandb.runs))
        assert transports.ask(transport, Latest(id), dict) == {"x": 202}
        for request in (ShowRun("other"), ListRuns(), Sync(id), OpenPort(id, "127.0.0.1")):
            with pytest.raises(RefusedError, match="for one run"):
                transports.ask(transport, request, object)


@pytest.fixture
def hosts():
    """A sidecar's host and two nodes, each pair joined by a cable of its own. Returns a command prefix for each."""
    names = {host: f"ranklog{os.getpid()}{host}" for host in ("hub", "a", "b")}

    def ip(line):
        subprocess.run(["ip", *line.format(**names).split()], check=True, capture_output=True)

    if not shutil.which("ip") or subprocess.run(["unshare", "--net", "--uts", "true"], capture_output=True).returncode:
        pytest.skip("network namespaces need root and iproute2")
    with contextlib.ExitStack() as stack:
        for name in names.values():
            ip(f"netns add {name}")
            stack.callback(ip, f"netns delete {name}")
            ip(f"-n {name} link set lo up")
        for subnet, (one, other) in enumerate([("hub", "a"), ("hub", "b"), ("a", "b")]):
            ip(f"-n {names[one]} link add to-{other} type veth peer name to-{one} netns {names[other]}")
            for number, (host, peer) in enumerate([(one, other), (other, one)], 1):
                ip(f"-n {names[host]} address add 10.77.{subnet}.{number}/24 dev to-{peer}")
                ip(f"-n {names[host]} link set to-{peer} up")
        rename = 'hostname "$0" && exec "$@"'
        yield {
            host: ["ip", "netns", "exec", name, "unshare", "--uts", "sh", "-c", rename, host]
            for host, name in names.items()
        }


@pytest.mark.heavy
@pytest.mark.long
def test_a_node_cut_off_for_20_seconds_ends_with_exact_means_and_each_node_is_sampled_once(lab, hosts):
    daemon = lab.start(*hosts["hub"], *RANKLOG, "serve", "--zmq", "0.0.0.0:7266")
    eventually(lambda: "listening on" in daemon.stderr)
    script = lab.script(STEPS)
    env = {"RANKLOG_TOKEN": Accounts(lab.home).add("ana"), "RANKLOG_GRACE": 10, "RANKLOG_CAPTURE": "system"}
    env |= {"RANKLOG_BACKENDS": "comet", "RANKLOG_MODE": "offline", "COMET_AUTO_LOG_ENV_DETAILS": None}
    jobs = [
        lab.start(
            *hosts[host],
            *lab.torchrun_command(script, 2, "--nnodes=2", "--master-addr=10.77.2.1", f"--node-rank={node}"),
            RANKLOG_ADDRESS=f"tcp://10.77.{node}.1:7266",
            RANKLOG_HOME=lab.path / host,
            **env,
        )
        for node, host in enumerate("ab")
    ]
    lab.wait_for(*(f"reached50-{rank}" for rank in range(4)))
    lab.start(*hosts["hub"], "ip", "link", "set", "to-b", "down").wait()
    lab.touch("past50")
    time.sleep(20)  # the fault itself: twice the grace
    assert [rank["step"] for rank in lab.show()["ranks"]] == [99, 99, 49, 49]
    lab.start(*hosts["hub"], "ip", "link", "set", "to-b", "up").wait()
    lab.touch("past100")
    expected = assert_exact(lab, jobs, 4)

    points = comet_offline.read_metrics(lab.show()["backends"]["comet"]["url"])
    assert [(point["step"], point["value"]) for point in points if point["name"] == "x"] == expected
    assert {point["name"] for point in points if "cpu" in point["name"]} == {
        f"{host}.sys.cpu.percent.avg" for host in "ab"
    }
    for host in "ab":
        times = [point["timestamp_ms"] for point in points if point["name"] == f"{host}.sys.ram.used"]
        assert times[1] - times[0] >= 9000  # one sampler's pace, and not two ranks'


TASK = "run = ranklog.init()\nrun.log({'x': run.rank}, step=0)\nreport([run.id, run.rank, run.world_size])"


def slurm(rank, **more):
    return {"SLURM_JOB_ID": 7, "SLURM_STEP_ID": 0, "SLURM_NTASKS": 2, "SLURM_NNODES": 2, "SLURM_PROCID": rank} | more


def mpi(rank, **more):
    sizes = {"OMPI_COMM_WORLD_SIZE": 2, "OMPI_COMM_WORLD_LOCAL_SIZE": 1}
    return {"OMPI_COMM_WORLD_RANK": rank, "PMIX_NAMESPACE": "prterun-a-1@1", **sizes} | more


def test_slurm_and_mpi_tasks_that_log_to_a_standing_daemon_need_no_directory_in_common(lab):
    env, script = lab.listen("tcp") | {"RANKLOG_SHARED": "none"}, lab.script(TASK)

    def launch(variables, **more):
        tasks = [lab.python(script, RANKLOG_HOME=lab.path / f"n{r}", **env, **variables(r, **more)) for r in range(2)]
        (id, *first), (same, *second) = (only(task.wait().reports) for task in tasks)
        assert (same, first, second) == (id, [0, 2], [1, 2])
        return id

    first = launch(slurm)
    others = [
        launch(slurm, SLURM_STEP_ID=1),
        launch(slurm, SLURM_JOB_ID=8),
        launch(mpi),
        launch(mpi, PMIX_NAMESPACE="b"),
    ]
    assert launch(slurm, SLURM_RESTART_COUNT=1) == first
    assert {run["id"]: run["attempts"] for run in lab.runs()} == {first: 2} | dict.fromkeys(others, 1)


def test_scripts_inside_a_batch_script_are_no_tasks(lab):
    script = lab.script(TASK)
    reports = [only(lab.python(script, **slurm(0, SLURM_STEP_ID=None)).wait().reports) for _ in range(2)]
    assert reports[0][0] != reports[1][0]
    assert reports[0][1:] == [0, 1]


def test_a_node_that_missed_a_launch_joins_the_next_one_and_not_that(lab):
    """Nothing but the master's address is common to these launches."""
    launcher = lab.script(
        "import subprocess\nsubprocess.run(sys.argv[1:], env=os.environ | {'RANK': os.environ['NODE_RANK']})"
    )
    script, job = (
        lab.script(TASK),
        {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 1, "WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 1},
    )
    waiting = lab.script(TASK + "\ntouch('opened')\nwait_for('joined')")

    def start(node, script):
        return lab.python(
            launcher, sys.executable, script, NODE_RANK=node, RANKLOG_HOME=lab.path / f"n{node}", **job, **NO_EXIT_WAIT
        )

    missed = only(start(0, script).wait().reports)[0]
    early = start(1, waiting)
    lab.wait_for("opened")
    second = only(start(0, script).wait().reports)[0]
    lab.touch("joined")
    assert only(early.wait().reports)[0] == second != missed


def test_the_other_nodes_join_though_node_0_calls_the_master_localhost(lab, cluster):
    """As some of Kubernetes's operators have it. The job is watched from its start, on both nodes."""
    script = lab.script("import torch\n" + textwrap.dedent(RANK))
    jobs = []
    for number, master in enumerate(["localhost", "n1"]):
        options = "--nnodes=2", f"--node-rank={number}", f"--master-addr={master}", "--master-port=29500"
        jobs.append(cluster.start(f"n{number + 1}", "ranklog", "run", "--", "torchrun", *options, script, "pods"))
    assert [job.wait().stderr.count("ranklog: ") for job in jobs] == [1, 0]
    assert cluster.outcomes() == {"pods": ("finished", means(2))}
