"""What the page deletes, what it says is shared, and whose it is, in headless Chromium."""

import re

from playwright.sync_api import expect

from ranklog._contract.protocol import Destination
from ranklog_sidecar.store import LOCAL, Accounts, Store
from ranklog_sidecar.store.progress import Progress
from tests.support.lab import eventually
from tests.support.page import call, fits_a_phone, link, named, traces, visit
from tests.support.wire import send_all


def names(page):
    return page.locator(".runs .name a")


def test_ticked_runs_that_a_filter_hides_are_neither_compared_nor_deleted(lab, page):
    env = lab.listen("http")
    send_all(env, *(named(name).log(0, x=1.0).end() for name in ("keep1", "keep2", "junk")))
    visit(page, env)
    expect(names(page)).to_have_count(3)
    page.get_by_label("Choose all that are shown").check()
    page.get_by_label("Search").fill("junk")
    expect(names(page)).to_have_text(["junk"])
    fits_a_phone(page)
    for button, compared in (("Compare 1 run", {"junk"}), ("Compare with 2 hidden", {"keep1", "keep2", "junk"})):
        page.get_by_role("link", name=button).click()
        eventually(lambda compared=compared: set(traces(page, "x")) == compared)
        page.go_back()
    page.get_by_role("button", name="Delete 1 run").click()
    expect(page.get_by_role("dialog").get_by_role("listitem")).to_have_text([re.compile("^junk.*its only copy")])
    page.get_by_role("button", name="Delete", exact=True).click()
    expect(page.get_by_text("No run matches")).to_be_visible()
    expect(page.get_by_role("button", name="Delete")).to_have_count(0)
    assert sorted(run["id"] for run in lab.runs(**env)) == ["keep1", "keep2"]


def test_an_ambiguous_filter_shows_the_choices_and_no_rows(lab, page):
    env = lab.listen("http")
    send_all(env, named("decayed").config(lr=0.5).log(0, lr=0.0).end())
    visit(page, env)
    page.get_by_label("Add a filter").fill("lr<0.1")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("could be config.lr or summary.lr")
    expect(names(page)).to_have_count(0)
    page.get_by_label("Remove the filter").click()
    expect(names(page)).to_have_text(["decayed"])


def test_what_is_only_in_the_journal_is_shown_and_named_before_a_deletion(lab, page):
    local = {"RANKLOG_ADDRESS": lab.home.address, "RANKLOG_TOKEN": None}
    lab.serve()
    send_all(local, named("r", destinations={"tensorboard": Destination(url=str(lab.path / "tb"))}).log(0, x=1.0).end())
    lab.wait("r")
    lab.cli("stop")
    run = Store(lab.home).place(LOCAL.name, "r")
    known = Progress.load(run, run.state(), "tensorboard")
    known.ledger.tally("a reason").add_values(3, first=1, last=1)
    known.save(run)

    page.goto(link(lab, "r"))
    expect(page.locator(".backend")).to_contain_text(
        re.compile(r"incomplete.*Only in the journal: 3 values \(a reason")
    )
    page.get_by_role("button", name="Delete").click()
    expect(page.get_by_role("dialog")).to_contain_text("not on tensorboard: 3 values (a reason)")
    assert "not on tensorboard: 3 values (a reason)" in lab.cli("rm", "r", "--yes").stderr


def test_an_open_page_follows_what_is_shared_and_lists_it(lab, page):
    env = lab.listen("http")
    send_all(env, named("r", project="paper").end(), named("gone", project="old").end())
    visit(page, env, "id=r")
    expect(page.get_by_role("button", name="Share the project")).to_be_visible()
    for command in (["share", "paper"], ["share", "old"], ["rm", "gone", "--yes"]):
        lab.read(*command, **env)
    expect(page.locator(".heading")).to_contain_text("paper (shared)")
    fits_a_phone(page)
    page.get_by_role("button", name="Sharing 2 projects").click()
    page.get_by_label("Make old private").click()
    page.get_by_role("button", name="Make it private", exact=True).click()
    expect(page.get_by_role("button", name="Sharing 1 project")).to_be_visible()
    assert lab.read("share", **env) == "paper\n"


def test_a_new_link_ends_the_session_before_it_and_every_tab_follows(lab, browser):
    ana = lab.listen("http")
    bo = ana | {"RANKLOG_TOKEN": Accounts(lab.home).add("bo")}
    send_all(ana, named("anas").end())
    send_all(bo, named("bos").end())
    with browser.new_context() as context:
        first, second = context.new_page(), context.new_page()
        sessions = []
        for tab, env, user in ((first, ana, "ana"), (second, bo, "bo")):
            tab.goto(link(lab, **env))
            for each in (tab, first):
                expect(names(each)).to_have_text([f"{user}s"])
                expect(each.locator("#who")).to_contain_text(f"{user} on")
            sessions.append(tab.evaluate("localStorage.getItem('ranklog-session')"))

        def statuses():
            return [call(ana["RANKLOG_ADDRESS"], "ui/me", session).status_code for session in sessions]

        assert statuses() == [401, 200]
        first.get_by_role("button", name="Sign out").click()
        expect(second.get_by_role("heading", name="Sign in")).to_be_visible()
        eventually(lambda: statuses() == [401, 401])
