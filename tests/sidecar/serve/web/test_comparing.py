"""The table of runs and their comparison, in headless Chromium."""

import re
import signal

import psutil
import pytest
from playwright.sync_api import expect

from ranklog_sidecar.store import Accounts, Store
from tests.support.lab import eventually
from tests.support.page import MARKUP, drag, drawing, fits_a_phone, named, pixels, plot_of, traces, visit
from tests.support.wire import send_all


def trial(number, lr, **spec):
    run = named(f"trial{number}", started=10.0 * number, **spec).config(lr=lr, batch=32)
    for step in range(11):
        run.log(step, time=10.0 * number + step / 2, loss=lr * (step + 1), epoch=step / 10)
    return run


def names(page):
    return page.locator(".runs .name a")


def test_runs_are_sorted_chosen_and_overlaid_and_the_link_gives_a_colleague_the_same_view(lab, page, browser):
    env = lab.listen("http", RANKLOG_SILENT_AFTER=3000)
    live = trial(3, 4.0)
    send_all(
        env, trial(1, 2.0).end(time=16.0), trial(2, 1.0).end(time=26.0), live, named("other", project="x").end(time=2.0)
    )
    visit(page, env)
    page.get_by_label("project").select_option("project")
    expect(names(page)).to_have_count(3)
    page.get_by_role("button", name="summary loss").click()
    expect(names(page)).to_have_text(["trial3", "trial1", "trial2"])
    page.get_by_label("Add a filter").fill("lr<3")
    page.keyboard.press("Enter")
    expect(names(page)).to_have_text(["trial1", "trial2"])
    page.go_back()
    page.get_by_role("button", name="Columns").click()
    page.get_by_label("config.batch").check()
    page.keyboard.press("Escape")
    expect(page.locator(".runs tbody tr td:nth-child(4)")).to_have_text(["32"] * 3)
    page.get_by_label("Choose all that are shown").check()
    page.get_by_role("link", name="Compare 3 runs").click()

    expect(page.locator(".differences tr")).to_contain_text(["Runlr", "4.0", "2.0", "1.0"])
    eventually(lambda: [values[-1] for values in traces(page, "loss").values()] == [44, 22, 11])
    over = plot_of(page, "loss").locator(".u-over")
    over.hover(position={"x": over.bounding_box()["width"] - 2, "y": 50})
    send_all(env, live.log(11, time=36.0, loss=48.0, epoch=1.1))
    expect(plot_of(page, "loss").locator(".readout")).to_contain_text("trial348")  # under a mouse that rests
    eventually(lambda: all(pixels(page, "loss", f"line-{n}") > 50 for n in range(3)))
    page.get_by_label("Leave out trial1").click()
    eventually(lambda: [pixels(page, "loss", f"line-{n}") > 50 for n in range(3)] == [True, False, True])

    plot_of(page, "loss").press("End")
    expect(plot_of(page, "loss").locator(".readout")).to_contain_text("trial348")
    expect(plot_of(page, "epoch").locator(".u-cursor-x")).to_be_visible()
    page.get_by_label("X axis").select_option("Running time")
    eventually(lambda: drawing(page, "loss")["lines"][1]["points"][-1][:2] == [5, 11])
    page.get_by_label("X axis").select_option("epoch")
    page.get_by_label("Log scale").check()
    page.get_by_label("Smoothing").fill("0.5")
    eventually(lambda: traces(page, "loss").get("trial2, smoothed", [])[:2] == pytest.approx([1, 5 / 3]))
    drag(page, "loss", 0.5, 0.8)
    zoomed = eventually(lambda: drawing(page, "epoch").get("window"))
    assert zoomed == pytest.approx([0.55, 0.88], abs=0.02)
    fits_a_phone(page)

    colleague = browser.new_page(color_scheme="dark")
    visit(colleague, env | {"RANKLOG_TOKEN": Accounts(lab.home).add("bo")}, page.url.partition("#")[2])
    expect(colleague.get_by_text("that you may see")).to_have_count(2)
    lab.read("share", "project", **env)
    eventually(lambda: plot_of(colleague, "loss").count() and drawing(colleague, "loss") == drawing(page, "loss"))
    colleague.get_by_role("link", name="trial2").click()
    expect(colleague.locator(".heading")).to_contain_text(re.compile("You can only read this run.*by ana"))
    expect(colleague.locator("#who")).to_contain_text("bo on ")
    colleague.close()
    page.go_back()
    eventually(lambda: drawing(page, "loss").get("window") is None)


def test_a_chart_says_so_if_its_runs_reduce_differently(lab, page):
    env = lab.listen("http")
    send_all(env, trial(1, 1.0).end(time=50.0), trial(2, 2.0).define("loss", "sum").end(time=50.0))
    visit(page, env, "")
    page.get_by_label("Choose all that are shown").check()
    page.get_by_role("link", name="Compare 2 runs").click()
    eventually(lambda: len(traces(page, "loss")) == len(traces(page, "epoch")) == 2)
    expect(page.locator(".chart", has_text="the runs differ: mean, sum").locator("h3")).to_have_text(["loss"])


def test_a_group_of_runs_is_chosen_whole_and_its_curves_follow_the_colour_scheme(lab, page):
    env = lab.listen("http")
    send_all(env, *(trial(number, lr).end(time=50.0) for number, lr in enumerate([2.0, 1.0, 2.0], 1)))
    visit(page, env, "sort=config.lr")
    page.get_by_label("Group by").select_option("By lr")
    expect(page.locator("tr.group")).to_contain_text(["lr: 1.0 1 run", "lr: 2.0 2 runs"])
    page.get_by_label("Choose the group 2.0").check()
    page.get_by_role("link", name="Compare 2 runs").click()
    eventually(lambda: set(traces(page, "loss")) == {"trial1", "trial3"})

    light = page.evaluate("getComputedStyle(document.body).getPropertyValue('--line-0')")
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).not_to_have_css("--line-0", light)
    eventually(lambda: pixels(page, "loss", "line-0") + pixels(page, "loss", "line-1") > 50)


def test_a_run_is_renamed_tagged_stopped_shared_and_deleted(lab, page):
    env = lab.listen("http")
    job = lab.python("run = ranklog.init('p', id='r')\nwhile not run.should_stop: time.sleep(0.05)", **env)
    visit(page, env, "user=ana&id=r")
    page.get_by_role("button", name="Edit").click()
    for label, text in {"Name": MARKUP, "Tags": "best, v2", "Notes": "two\nlines"}.items():
        page.get_by_role("dialog").get_by_label(label).fill(text)
    page.get_by_role("button", name="Save").click()
    expect(page.locator("h1")).to_have_text(f"{MARKUP}runningbestv2")
    assert [lab.show("r", **env)[field] for field in ("name", "tags", "notes")] == [
        MARKUP,
        ["best", "v2"],
        "two\nlines",
    ]
    page.get_by_role("button", name="Share the project").click()
    page.get_by_role("button", name="Share", exact=True).click()
    expect(page.locator(".heading")).to_contain_text("p (shared)")
    assert lab.read("share", **env) == "p\n"

    page.get_by_role("link", name="ranklog").click()
    page.get_by_label("Choose all").check()
    page.get_by_role("button", name="Delete").click()
    page.get_by_role("button", name="Delete", exact=True).click()
    expect(page.get_by_role("alert")).to_contain_text("the run is live")
    page.keyboard.press("Escape")
    names(page).click()
    page.get_by_role("button", name="Stop").click()
    page.get_by_role("button", name="Ask it to stop").click()
    job.wait()
    page.get_by_role("button", name="Delete").click()
    page.get_by_role("button", name="Delete", exact=True).click()
    expect(page.get_by_text("No runs yet")).to_be_visible()
    assert lab.runs(**env) == []


def test_the_list_keeps_its_filters_in_sight_pages_truly_and_puts_a_resumed_run_first(lab, page):
    env, long = lab.listen("http"), "x" * 128
    send_all(env, *(named(f"run{n}", started=n + 1.0).end(time=n + 1.5) for n in range(4)), named(long).end(time=1.2))
    visit(page, env, "rows=2&project=gone")
    expect(page.get_by_text("No run matches")).to_be_visible()
    page.get_by_label("project").select_option("")
    page.get_by_label("Choose run3").focus()
    send_all(env, named("run0", started=50.0).end(time=51.0))
    expect(names(page)).to_have_text(["run0", "run3"])
    expect(page.get_by_label("Choose run3")).to_be_focused()
    page.get_by_role("button", name="Show 3 more runs").click()
    expect(names(page)).to_have_text(["run0", "run3", "run2", "run1", long])
    fits_a_phone(page)
    page.get_by_label("Search").press_sequentially("XXX")
    names(page).filter(has_text=long).press("Enter")
    expect(page.locator("h1")).to_contain_text(long)
    fits_a_phone(page)
    page.go_back()
    page.go_back()  # the whole word was one step
    expect(page.get_by_label("Search")).to_have_value("")


def test_the_page_says_what_is_wrong_with_a_token_a_link_a_run_or_the_daemon(lab, page):
    env = lab.listen("http")
    address, daemon = env["RANKLOG_ADDRESS"], psutil.Process(lab.daemon().pid)
    send_all(env, named("exp1").end())
    page.goto(f"{address}/#user=ana&id=exp&code=old")
    expect(page.get_by_role("alert")).to_contain_text("This link was used already")
    for token, words in {
        "secret": "not a ranklog token",
        "rl_wrong": "No account here",
        f" {env['RANKLOG_TOKEN']} ": "No such run",
    }.items():
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")
        expect(page.get_by_text(words)).to_be_visible()
    send_all(env, named("exp").end())
    expect(page.locator("h1")).to_have_text("expfinished")

    (broken := Store(lab.home).place("ana", "broken")).make("broken")
    broken.journal.write_bytes(b"no database" * 100)
    page.goto(f"{address}/#id=broken")
    expect(page.locator("main")).to_contain_text("The run broken cannot be readthe run's journal is damaged")

    daemon.send_signal(signal.SIGSTOP)
    expect(page.get_by_role("status")).to_contain_text("slow to answer")
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    daemon.send_signal(signal.SIGCONT)


def test_the_api_pages_own_example_logs_a_sensible_value(lab, page):
    env = lab.listen("http")
    page.goto(f"{env['RANKLOG_ADDRESS']}/docs")
    page.get_by_role("button", name="Authorize", exact=True).click()
    page.locator(".modal-ux input").fill(env["RANKLOG_TOKEN"])
    page.locator(".modal-ux .authorize").click()
    page.locator(".modal-ux .btn-done").click()
    page.locator(".opblock-post .opblock-summary-control").click()
    page.get_by_role("button", name="Try it out").click()
    page.get_by_placeholder("id").fill("tried")
    page.get_by_role("button", name="Execute").click()
    expect(page.locator(".live-responses-table")).to_contain_text('"logged": 1')
    assert (lab.series("tried", "loss", **env), page.get_by_text("ValidationError").count()) == ([(1, 0.5)], 0)
