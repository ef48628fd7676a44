import json
import os
import socket

import pytest

from ranklog._base import Home, RanklogError, RefusedError
from ranklog_sidecar.serve.access import peers
from ranklog_sidecar.serve.access.sessions import Sessions
from ranklog_sidecar.store import Store
from ranklog_sidecar.store.accounts import Accounts
from tests.support.lab import eventually, free_port
from tests.support.page import call, link, named, sign_in
from tests.support.wire import Stream, send_all

ROUTES = ("me", "runs", "columns", "run", "briefs", "curves", "heat", "media", "console", "files", "blob")


def test_a_private_daemon_serves_only_the_page_and_a_link_works_once(lab):
    port = free_port()
    address, _, code = link(lab, "--port", port).partition("/#code=")
    assert address == f"http://127.0.0.1:{port}"
    assert {call(address, f"ui/{route}", secret).status_code for route in ROUTES for secret in ("", code)} == {401}
    changes = ("edit", "stop", "remove", "share", "ticket")
    assert {call(address, f"ui/{route}", code, "POST", {}).status_code for route in changes} == {401}
    session = sign_in(address, code)
    assert call(address, "ui/runs", session).json()["total"] == 0
    assert "was used" in call(address, "ui/session", code, "POST").json()["detail"]
    assert "has no accounts" in call(address, "ui/session", "rl_x", "POST").json()["detail"]
    assert {call(address, route, session).status_code for route in ("v1/runs", "metrics", "docs")} == {404}
    assert lab.files_holding(session) == []
    call(address, "ui/session", session, "DELETE")
    assert call(address, "ui/runs", session).status_code == 401


def test_a_bookmark_and_its_session_outlast_a_restart_unless_somebody_has_taken_the_port(lab):
    address, _, code = link(lab).partition("/#code=")
    session, place = sign_in(address, code), ("127.0.0.1", int(address.rpartition(":")[2]))
    lab.cli("stop")
    lab.python("ranklog.init(id='r').flush(60)\nsignal.pause()")  # any job starts the daemon again

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(place) == 0

    eventually(is_listening)
    assert call(address, "ui/me", session).json()["user"] == "_local"
    assert link(lab).startswith(f"{address}/#")

    lab.close()
    with socket.create_server(place):
        moved = link(lab).partition("/#")[0]
    assert (moved != address, call(moved, "ui/me", session).status_code) == (True, 401)


def test_a_session_reads_its_own_accounts_runs_and_ends_with_the_account(lab):
    ana = lab.listen("http")
    address, accounts = ana["RANKLOG_ADDRESS"], Accounts(lab.home)
    bo, admin = ana | {"RANKLOG_TOKEN": accounts.add("bo")}, accounts.add("root", admin=True)
    send_all(ana, Stream(0, 1).log(0, x=1.0))
    anas, bos = (sign_in(address, link(lab, **env).partition("code=")[2]) for env in (ana, bo))
    admins = sign_in(address, admin)

    def statuses(session, run="ana/run"):
        routes = ("run", "heat", "media", "console", "files")
        return {call(address, f"ui/{route}", session, run=run, key="x", index=0).status_code for route in routes}

    assert (statuses(anas), statuses(admins), statuses(bos)) == ({200}, {200}, {404})
    assert (statuses(admins, "../runs/ana/run"), statuses(anas, "ana/ru"), statuses(anas, "ana/name")) == ({404},) * 3
    assert call(address, "v1/runs/ru", ana["RANKLOG_TOKEN"]).json()["id"] == "run"
    assert [
        list(call(address, f"ui/{route}", bos, run="ana/run", key="x").json()[0]) for route in ("curves", "briefs")
    ] == [["error"]] * 2
    assert call(address, "ui/runs", bos).json()["total"] == 0
    assert call(address, "ui/edit", admins, "POST", {"name": "x"}, run="ana/run").status_code == 409
    assert call(address, "v1/runs/run/log", anas, "POST").status_code == 401
    accounts.remove("ana")
    with pytest.raises(RanklogError, match="an earlier user 'ana' has left runs here"):
        accounts.add("ana")
    accounts.add("ana", with_runs=True)
    assert statuses(anas) == {401}


def test_a_shared_project_is_read_by_all_and_changed_by_its_owner_alone(lab):
    ana = lab.listen("http")
    address, bo = ana["RANKLOG_ADDRESS"], ana | {"RANKLOG_TOKEN": Accounts(lab.home).add("bo")}
    send_all(ana, named("open", project="paper").log(0, x=1.0).end(), named("closed", project="secret").end())
    send_all(bo, named("own", project="paper").end())
    bos = sign_in(address, bo["RANKLOG_TOKEN"])

    def seen():
        listed = sorted(row["id"] for group in call(address, "ui/runs", bos).json()["groups"] for row in group["rows"])
        return listed, [call(address, "ui/run", bos, run=f"ana/{id}").status_code for id in ("open", "closed")]

    assert (lab.read("share", "paper", **bo), seen()) == ("paper\n", (["own"], [404, 404]))
    assert "no run in a project 'secret'" in lab.cli("share", "secret", code=1, **bo).stderr
    assert (lab.read("share", "paper", **ana), seen()) == ("paper\n", (["open", "own"], [200, 404]))
    assert (lab.series("ana/open", "x", **bo), [run["id"] for run in lab.runs(**bo)]) == ([(0, 1)], ["own"])
    assert {
        call(address, f"ui/{act}", bos, "POST", {}, run="ana/open").status_code for act in ("edit", "stop", "remove")
    } == {409}
    assert "not change them" in lab.cli("rm", "ana/open", "--yes", code=1, **bo).stderr
    assert (lab.read("share", "paper", "--undo", **ana), seen()) == ("", (["own"], [404, 404]))


def test_undoing_a_share_that_is_not_there_fails_and_names_those_that_are(lab):
    ana = lab.listen("http")
    send_all(ana, named("open", project="paper").end())
    lab.read("share", "paper", **ana)
    assert "'papre'; you share 'paper'" in lab.cli("share", "papre", "--undo", code=1, **ana).stderr


@pytest.mark.parametrize("by_hand", [False, True], ids=["by the command", "from the file alone"])
def test_a_users_shares_end_with_the_account_and_do_not_come_back_with_its_name(lab, by_hand):
    ana = lab.listen("http")
    address, bos = ana["RANKLOG_ADDRESS"], sign_in(ana["RANKLOG_ADDRESS"], Accounts(lab.home).add("bo"))
    send_all(ana, named("open", project="paper").end())
    lab.read("share", "paper", **ana)

    def seen():
        return call(address, "ui/runs", bos).json()["total"], call(address, "ui/run", bos, run="ana/open").status_code

    assert seen() == (1, 200)
    if by_hand:
        content = json.loads((file := lab.home.path / "accounts.json").read_text())
        del content["accounts"]["ana"]
        file.write_text(json.dumps(content))
    else:
        lab.read("user", "remove", "ana")
    assert seen() == (0, 404)
    lab.read("user", "add", "ana", "--with-runs")
    assert seen() == (0, 404)


@pytest.mark.parametrize("name", ["accounts.json", "shares.json"])
def test_another_programs_file_in_the_home_is_not_overwritten(lab, name):
    (file := lab.home.prepare().path / name).write_text('{"mine": 1}')
    with pytest.raises(RanklogError, match=name):
        Accounts(lab.home).add("ana")
    assert file.read_text() == '{"mine": 1}'


def test_a_session_from_another_machine_outlasts_the_daemon_only_behind_a_certificate(tmp_path):
    home = Home(tmp_path).prepare()
    token = (accounts := Accounts(home)).add("ana").encode()
    session = Sessions(home, accounts, has_tls=True).open(token, is_token=True, uid=None).encode()
    assert Sessions(home, accounts, has_tls=True).authenticate(session, None).name == "ana"
    with pytest.raises(RefusedError, match="signed out"):
        Sessions(home, accounts, has_tls=False).authenticate(session, None)


@pytest.mark.parametrize(("host", "family"), [("127.0.0.1", socket.AF_INET), ("::1", socket.AF_INET6)])
def test_the_kernel_names_the_user_of_an_open_connection_and_of_no_other(host, family):
    with socket.create_server((host, 0), family=family) as server:
        here = server.getsockname()[:2]
        with socket.create_connection(here) as client:
            there = client.getsockname()[:2]
            assert peers.unix_user(there, here) == os.geteuid()
        assert peers.unix_user(there, here) is None
        assert peers.unix_user(here, (host, 9)) is None  # the kernel offers the listening socket


def test_every_error_has_a_code_and_a_detail_and_no_path_of_the_server(lab):
    address, token = (env := lab.listen("http")).values()
    (broken := Store(lab.home).place("ana", "broken")).make("broken")
    broken.journal.write_bytes(b"no database" * 100)
    send_all(env, Stream(0, 1))
    replies = [
        call(address, "v1/runs/run/history", token, rank="first"),
        call(address, "v1/nothing", token),
        call(address, "v1/runs", token, "PUT"),
        call(address, "v1/runs/broken", token),
        call(address, "ui/run", sign_in(address, token), run="ana/broken"),
        call(address, "ui/runs", sign_in(address, token), where="lr"),
    ]
    codes = [(reply.status_code, reply.json()["code"]) for reply in replies]
    assert codes == [
        (422, "malformed"),
        (404, "not_found"),
        (405, "malformed"),
        *[(503, "unavailable")] * 2,
        (400, "malformed"),
    ]
    assert replies[0].json()["detail"].startswith("rank: ")
    assert {(type(reply.json()["detail"]), str(lab.path) in reply.text) for reply in replies} == {(str, False)}


def test_a_daemon_with_no_http_listener_tells_a_lab_user_whom_to_ask(lab):
    refused = lab.cli("ui", code=1, **lab.listen("tcp"))
    assert (refused.stdout, "ask its admin to start it with --http" in refused.stderr) == ("", True)
