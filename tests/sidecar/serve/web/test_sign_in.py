import httpx

from ranklog_sidecar.store.accounts import Accounts
from tests.support.lab import free_port
from tests.support.wire import Stream, send_all

ROUTES = ("runs", "run", "curve", "media", "blob")


def call(address, route, secret="", method="GET", **query):
    headers = {"Authorization": f"Bearer {secret}"} if secret else {}
    return httpx.request(method, f"{address}/{route}", params=query, headers=headers, trust_env=False)


def sign_in(address, secret):
    return call(address, "ui/session", secret, "POST").json()["session"]


def test_a_private_daemon_serves_only_the_page_and_a_link_works_once(lab):
    port = free_port()
    address, _, code = lab.cli("ui", "--port", port).stdout.strip().partition("/#code=")
    assert address == f"http://127.0.0.1:{port}"
    assert {call(address, f"ui/{route}", secret).status_code for route in ROUTES for secret in ("", code)} == {401}
    session = sign_in(address, code)
    assert call(address, "ui/runs", session).json() == []
    assert "was used" in call(address, "ui/session", code, "POST").json()["detail"]
    assert {call(address, route, session).status_code for route in ("v1/runs", "metrics", "docs")} == {404}
    assert lab.files_holding(session) == []
    call(address, "ui/session", session, "DELETE")
    assert call(address, "ui/runs", session).status_code == 401


def test_a_session_reads_its_own_accounts_runs_and_ends_with_the_account(lab):
    ana = lab.listen("http")
    address, accounts = ana["RANKLOG_ADDRESS"], Accounts(lab.home)
    bo, admin = ana | {"RANKLOG_TOKEN": accounts.add("bo")}, accounts.add("root", admin=True)
    send_all(ana, Stream(0, 1).log(0, x=1.0))
    anas, bos = (sign_in(address, lab.cli("ui", **env).stdout.strip().partition("code=")[2]) for env in (ana, bo))
    admins = sign_in(address, admin)

    def statuses(session, user="ana"):
        query = {"user": user, "id": "run", "key": "x"}
        return {call(address, f"ui/{route}", session, **query).status_code for route in ("run", "curve", "media")}

    assert (statuses(anas), statuses(admins), statuses(bos)) == ({200}, {200}, {404})
    assert statuses(admins, "../runs/ana") == {404}
    assert call(address, "ui/runs", bos).json() == []
    assert call(address, "v1/runs/run/log", anas, "POST").status_code == 401
    accounts.remove("ana")
    accounts.add("ana")
    assert statuses(anas) == {401}


def test_a_daemon_with_no_http_listener_tells_a_lab_user_whom_to_ask(lab):
    refused = lab.cli("ui", code=1, **lab.listen("tcp"))
    assert (refused.stdout, "ask its admin to start it with --http" in refused.stderr) == ("", True)
