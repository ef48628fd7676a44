"""The tokens of a job's other nodes, with a clock that the test moves and ports that are only numbers."""

import pytest

from ranklog._base.errors import RefusedError
from ranklog._base.home import Home
from ranklog._contract.protocol import RunSpec
from ranklog_sidecar.serve.access.grants import Grants
from ranklog_sidecar.store import Store
from ranklog_sidecar.store.accounts import LOCAL, User
from ranklog_sidecar.store.journal import Journal, RunState
from tests.support.steps import Clock

HOUR = 3600
LOOPBACK = "127.0.0.1"


class Host:
    """A home and its daemon's grants. `opened` lists the ports that the present daemon listens on."""

    def __init__(self, path):
        self.home, self.clock, self._free_ports = Home(path).prepare(), Clock(), iter(range(5000, 5100))
        self.run = Store(self.home).place(LOCAL.name, "run")
        self.restart()

    def restart(self):
        self.opened = []
        self.grants = Grants(self.home, self._listen, self.clock)
        self.grants.reopen()

    def grant(self, run="run"):
        return self.grants.grant(run, LOOPBACK)

    def record(self, *, ended):
        self.run.make("run")
        state = RunState("uid", RunSpec("run", "name", "project"), 1.0, changed=self.clock.now, settled=ended)
        Journal.create(self.run.journal, state)

    def wait(self, seconds):
        self.clock.now += seconds
        self.grants.expire()
        return self

    def accepts(self, grant):
        try:
            return bool(self.grants.authenticate(grant.token.encode()))
        except RefusedError:
            return False

    def _listen(self, interface, port):
        self.opened.append(port or next(self._free_ports))
        return self.opened[-1]


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path)


def test_each_token_is_for_its_own_run_only_and_all_share_one_port(host):
    grants = host.grant("a"), host.grant("b")
    users = [host.grants.authenticate(grant.token.encode()) for grant in grants]
    assert users == [User(LOCAL.name, admin=False, only_run="a"), User(LOCAL.name, admin=False, only_run="b")]
    assert ([grant.port for grant in grants], host.opened) == ([5000, 5000], [5000])


def test_a_token_that_is_cut_short_or_missing_is_refused(host):
    for token in (host.grant().token[:-1], ""):
        with pytest.raises(RefusedError, match="wrong or has expired") as refused:
            host.grants.authenticate(token.encode())
        assert refused.value.code == "unauthorized"


def test_a_restarted_daemon_takes_the_token_on_the_same_port_though_it_never_stored_it(host):
    grant = host.grant()
    host.restart()
    assert (host.accepts(grant), host.opened) == (True, [grant.port])
    assert grant.token not in (host.home.control / "grants.json").read_text()


def test_a_token_lasts_as_long_as_its_run_and_an_hour_more(host):
    grant = host.grant()
    host.record(ended=False)
    assert host.wait(100 * HOUR).accepts(grant)
    host.record(ended=True)
    assert host.wait(HOUR - 1).accepts(grant)
    assert not host.wait(2).accepts(grant)


@pytest.mark.parametrize("ended_before", [False, True], ids=["a new run", "a resumed run"])
def test_a_token_that_is_never_used_lasts_an_hour(host, ended_before):
    if ended_before:
        host.record(ended=True)
    grant = host.wait(5 * HOUR).grant()
    assert host.wait(HOUR - 1).accepts(grant)
    assert not host.wait(2).accepts(grant)


def test_neither_a_resume_nor_a_restart_revives_an_expired_token(host):
    old = host.grant()
    host.record(ended=True)
    host.wait(2 * HOUR).record(ended=False)
    host.restart()
    new = host.grant()
    assert (host.accepts(old), host.accepts(new)) == (False, True)


def test_a_daemon_whose_tokens_expired_while_it_was_away_opens_no_port_and_forgets_the_old_one(host):
    old = host.grant()
    host.clock.now += 2 * HOUR
    host.restart()
    assert (host.accepts(old), host.opened) == (False, [])
    assert host.grant().port != old.port


def test_a_token_is_kept_while_its_journal_cannot_be_read(host):
    grant = host.grant()
    host.run.make("run")
    host.run.journal.write_bytes(b"no database" * 100)
    assert host.wait(2 * HOUR).accepts(grant)
    host.record(ended=True)
    assert not host.wait(2 * HOUR).accepts(grant)


def test_a_token_expires_even_if_that_cannot_be_recorded(host):
    grant = host.grant()
    assert host.accepts(grant)
    host.home.control.rename(host.home.path / "elsewhere")
    assert not host.wait(2 * HOUR).accepts(grant)


def test_a_damaged_file_of_grants_is_replaced(host):
    (host.home.control / "grants.json").write_text("{")
    host.restart()
    assert host.accepts(host.grant())
