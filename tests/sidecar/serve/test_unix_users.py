"""Two Unix users, with defaults, on one machine."""

import json
import os
import shlex
import shutil
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import ranklog
from tests.support.lab import Lab, eventually, free_port, only

pytestmark = pytest.mark.heavy

OWNER, OTHER = 61001, 61002
ASKING = """
    import http.client, json, sys
    for method, route, secret, *more in json.loads(sys.argv[2]):
        connection = http.client.HTTPConnection("127.0.0.1", int(sys.argv[1]))
        connection.request(method, route, headers={"Authorization": f"Bearer {secret}", **dict(*more)})
        reply = connection.getresponse()
        print(json.dumps([reply.status, reply.read().decode()]))
"""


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


class Machine(Lab):
    """A lab with two Unix users, each with a home."""

    def __init__(self, path):
        super().__init__(path)
        path.chmod(0o755)
        self.homes = {uid: path / str(uid) for uid in (OWNER, OTHER)}
        for uid, home in self.homes.items():
            home.mkdir(mode=0o755)
            os.chown(home, uid, uid)

    def run_as(self, uid, *arguments, **env):
        become = f'{opening_the_way()}exec setpriv --reuid={uid} --regid={uid} --clear-groups "$@"'
        command = ["unshare", "--mount", "sh", "-c", become, "sh", sys.executable, *arguments]
        return self.start(*command, **{"HOME": self.homes[uid], "RANKLOG_HOME": None} | env)

    def cli_as(self, uid, *arguments):
        return self.run_as(uid, "-m", "ranklog_sidecar", *arguments).wait().stdout.strip()

    def ask_as(self, uid, port, *requests):
        """Each request is a method, a route and a secret. Return each one's status and body."""
        return self.run_as(uid, self.script(ASKING, prelude=""), port, json.dumps(requests)).wait().reports

    def session_of(self, uid, port, secret):
        ((_, body),) = self.ask_as(uid, port, ("POST", "/ui/session", secret))
        return json.loads(body)["session"]

    def statuses(self, uid, port, *requests):
        return [status for status, _ in self.ask_as(uid, port, *requests)]


@pytest.fixture
def machine():
    if os.geteuid() or subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode:
        pytest.skip("acting as two users needs root")
    with tempfile.TemporaryDirectory() as directory, Machine(Path(directory)) as made:
        yield made


def test_nothing_collides_and_neither_can_reach_the_others_runs(machine):
    lab, run_as, homes = machine, machine.run_as, machine.homes
    script = lab.script("run = ranklog.init(id='same')\nrun.log({'uid': os.getuid()})\nreport(run.latest())")
    assert [job.wait().reports for job in [run_as(uid, script) for uid in homes]] == [[{"uid": uid}] for uid in homes]
    assert sorted(daemon.uids().real for daemon in lab.processes("ranklog_sidecar.private")) == list(homes)

    theirs = homes[OWNER] / ".local/state/ranklog"
    journal = only(theirs.rglob("journal.db"))
    assert "Permission denied" in run_as(OTHER, "-c", f"open({str(journal)!r})").wait(1).stderr
    assert "RANKLOG_HOME" in run_as(OTHER, script, RANKLOG_HOME=theirs).wait(1).stderr
    intruder = lab.script("run = ranklog.init(id='same')\nrun.log({'uid': 0})\nreport(run.flush(1))")
    assert run_as(OTHER, intruder, RANKLOG_ADDRESS=f"ipc://{theirs}/control/daemon.sock").wait().reports == [False]
    rows = run_as(OWNER, "-m", "ranklog_sidecar", "history", "same").wait().reports
    assert [row["value"] for row in rows] == [OWNER]


def test_the_owners_link_and_session_are_of_no_use_to_another_user(machine):
    port, lab_port = free_port(), free_port()
    code = machine.cli_as(OWNER, "ui", "--port", port).partition("code=")[2]
    assert machine.statuses(OTHER, port, ("GET", "/", ""), ("POST", "/ui/session", code)) == [401, 401]
    reading = "GET", "/ui/runs", machine.session_of(OWNER, port, code)  # the other's try has not used it up

    # While the daemon is stopped, the other user could take the port and be shown the session.
    machine.cli_as(OWNER, "stop")
    daemon = machine.run_as(OWNER, "-m", "ranklog_sidecar", "serve", "--http", f"127.0.0.1:{lab_port}")
    eventually(lambda: "listening on" in daemon.stderr)
    code = machine.cli_as(OWNER, "ui", "--port", port).partition("code=")[2]
    for each in (port, lab_port):
        assert machine.statuses(OTHER, each, reading, ("POST", "/ui/session", code)) == [401, 401]
        assert machine.statuses(OWNER, each, reading) == [200]

    token = machine.cli_as(OWNER, "user", "add", "bo")
    as_account = "GET", "/ui/runs", machine.session_of(OTHER, lab_port, token)
    assert [machine.statuses(uid, lab_port, as_account) for uid in (OTHER, OWNER)] == [[200], [401]]


def test_a_connection_is_never_taken_for_another_users(machine):
    port = free_port()
    session = machine.session_of(OWNER, port, machine.cli_as(OWNER, "ui", "--port", port).partition("code=")[2])
    daemon = only(machine.processes("ranklog_sidecar.private"))
    holding = f"""
        import socket
        connection = socket.create_connection(("127.0.0.1", {port}))
        report(connection.getsockname()[1])
        signal.pause()
    """
    holder = machine.run_as(OWNER, machine.script(holding))
    forwarded = {"X-Forwarded-For": f"127.0.0.1:{only(eventually(lambda: holder.reports))}"}
    assert machine.statuses(OTHER, port, ("GET", "/ui/runs", session, forwarded)) == [401]

    # The kernel names root for a socket that has been closed.
    request = f"DELETE /ui/session HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {session}\r\n\r\n".encode()
    hanging_up = f"""
        import socket
        with socket.create_connection(("127.0.0.1", {port})) as connection:
            connection.sendall({request!r})
    """
    daemon.suspend()
    machine.run_as(OTHER, machine.script(hanging_up)).wait()
    daemon.resume()
    assert machine.statuses(OWNER, port, *[("GET", "/ui/runs", session)] * 2) == [200, 200]


def test_the_page_opens_through_the_owners_ssh_tunnel_and_no_other(machine):
    sshd = shutil.which("sshd") or pytest.skip("it needs sshd")
    port, ssh_port, key = free_port(), free_port(), machine.path / "key"
    reading = (
        "GET",
        "/ui/runs",
        machine.session_of(OWNER, port, machine.cli_as(OWNER, "ui", "--port", port).partition("code=")[2]),
    )
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    users = "".join(f"u{uid}:*:{uid}:{uid}::{home}:/bin/sh\n" for uid, home in machine.homes.items())
    (machine.path / "passwd").write_text(Path("/etc/passwd").read_text() + users)
    options = f"-o ListenAddress=127.0.0.1:{ssh_port} -o AuthorizedKeysFile={key}.pub -o StrictModes=no -o PidFile=none"
    serving = (
        f"mount --bind {machine.path}/passwd /etc/passwd && mount -t tmpfs -o mode=755 none /run && mkdir /run/sshd && "
        f"exec {sshd} -D -e -f /dev/null -h {key} {options}"
    )
    server = machine.start("unshare", "--mount", "sh", "-c", serving)
    try:
        eventually(lambda: "Server listening" in server.stderr)
        for uid, status in ((OWNER, 200), (OTHER, 401)):
            local = free_port()
            tunnel = machine.start(
                *f"ssh -v -N -F none -i {key} -p {ssh_port} -L 127.0.0.1:{local}:127.0.0.1:{port}".split(),
                *f"-o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null u{uid}@127.0.0.1".split(),
            )
            eventually(lambda tunnel=tunnel: "Entering interactive session" in tunnel.stderr)
            assert machine.statuses(OTHER, local, reading) == [status]
    finally:
        server.process.terminate()  # it has written its title over the variable that marks it as the lab's
