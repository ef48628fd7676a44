"""Two Unix users, with defaults, on one machine."""

import os
import shlex
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import ranklog
from tests.support.lab import Lab, only


def opening_the_way():
    """Shell lines that let anyone reach this Python and this checkout, in a private mount namespace only."""
    needed = {Path(sys.base_prefix), Path(sys.prefix), Path(ranklog.__file__).parents[2]}
    closed = {p for path in needed for p in path.parents if not p.stat().st_mode & stat.S_IXOTH}
    lines = []
    for number, top in enumerate(p for p in closed if not closed & set(p.parents)):
        lines += [
            f"exec {number + 7}<{shlex.quote(str(top))}",
            f"mount -t tmpfs -o mode=755 none {shlex.quote(str(top))}",
        ]
        for path in sorted(path for path in needed if path.is_relative_to(top)):
            source = shlex.quote(f"/proc/self/fd/{number + 7}/{path.relative_to(top)}")
            lines += [
                f"mkdir -p {shlex.quote(str(path))}",
                f"mount --no-canonicalize --bind {source} {shlex.quote(str(path))}",
            ]
    return "".join(f"{line} && " for line in lines)


@pytest.mark.heavy
def test_nothing_collides_and_neither_can_reach_the_others_runs():
    if os.geteuid() or subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode:
        pytest.skip("acting as two users needs root")
    with tempfile.TemporaryDirectory() as directory, Lab(Path(directory)) as lab:
        lab.path.chmod(0o755)
        homes = {uid: lab.path / str(uid) for uid in (61001, 61002)}
        for uid, home in homes.items():
            home.mkdir(mode=0o755)
            os.chown(home, uid, uid)

        def run_as(uid, *arguments, **env):
            become = f'{opening_the_way()}exec setpriv --reuid={uid} --regid={uid} --clear-groups "$@"'
            command = ["unshare", "--mount", "sh", "-c", become, "sh", sys.executable, *arguments]
            return lab.start(*command, **{"HOME": homes[uid], "RANKLOG_HOME": None} | env)

        script = lab.script("run = ranklog.init(id='same')\nrun.log({'uid': os.getuid()})\nreport(run.latest())")
        assert [job.wait().reports for job in [run_as(uid, script) for uid in homes]] == [
            [{"uid": uid}] for uid in homes
        ]
        assert sorted(daemon.uids().real for daemon in lab.processes("ranklog_sidecar.private")) == list(homes)

        theirs = homes[61001] / ".local/state/ranklog"
        journal = only(theirs.rglob("journal.db"))
        assert "Permission denied" in run_as(61002, "-c", f"open({str(journal)!r})").wait(1).stderr
        assert "RANKLOG_HOME" in run_as(61002, script, RANKLOG_HOME=theirs).wait(1).stderr
        intruder = lab.script("run = ranklog.init(id='same')\nrun.log({'uid': 0})\nreport(run.flush(1))")
        assert run_as(61002, intruder, RANKLOG_ADDRESS=f"ipc://{theirs}/control/daemon.sock").wait().reports == [False]
        rows = run_as(61001, "-m", "ranklog_sidecar", "history", "same").wait().reports
        assert [row["value"] for row in rows] == [61001]
