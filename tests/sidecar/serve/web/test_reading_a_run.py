"""The page as a person uses it after a job: the machines, the console, downloads, and a table of long names."""

import tarfile
import time

import pytest
from playwright.sync_api import expect

from ranklog._contract.records import Console, System, TimeUse, UserAlert
from ranklog._contract.time_use import Interval
from tests.support.lab import eventually, is_alive, only
from tests.support.page import call, link, named, plot_of, sign_in, traces, visit
from tests.support.wire import Stream, send_all

in_a_browser = pytest.mark.heavy


@in_a_browser
def test_a_hosts_memory_is_a_curve_on_the_losss_cursor_beside_the_report(lab, page):
    env, ranks = lab.listen("http"), [Stream(rank, 2, host=f"node{rank}") for rank in range(2)]
    for number, rank in enumerate(ranks):
        for step in range(0, 500, 100):
            figures = {"memory_bytes": (number + 1) * 1e9 + step * 1e7, "network_sent_bytes": step * 5e5}
            rank.log(step, loss=float("nan") if number else 1.0, time=10 + step).add(System, figures, time=10 + step)
        rank.add(TimeUse, Interval(1, 410, {"training": 309, "data": 100}), time=410)
        rank.add(UserAlert, "Look", "at this", "WARN").end(time=410)
    send_all(env, *ranks)
    visit(page, env, "id=run")
    page.get_by_role("heading", name="Machines").scroll_into_view_if_needed()

    wanted = {"node0": [1, 2, 3, 4, 5], "node1": [2, 3, 4, 5, 6]}
    eventually(lambda: traces(page, "Host memory, GB") == wanted)
    assert traces(page, "Network out, MB/s")["node0"] == [0.5] * 4
    plot_of(page, "Host memory, GB").press("End")
    expect(plot_of(page, "Host memory, GB").locator(".readout")).to_contain_text("step 400")
    expect(plot_of(page, "loss").locator(".u-cursor-x")).not_to_have_class("u-cursor-x u-off")
    expect(page.locator(".report")).to_contain_text("of each step waits for data")
    expect(page.locator(".alert", has_text="Look: at this")).not_to_contain_text("cleared")
    expect(page.get_by_text("NaN or an infinity on rank 1")).to_be_visible()


@in_a_browser
def test_the_console_follows_whatever_was_done_to_it_and_searches_all_of_itself(lab, page):
    env, rank = lab.listen("http"), Stream(0, 1, started=time.time())
    rank.add(Console, "\x1b[31mthe\x1b[0m needle", False)
    for number in range(101_000):
        rank.add(Console, f"line {number}", False)
    send_all(env, rank)
    visit(page, env, "id=run")
    lines = page.locator(".console .line")
    page.get_by_role("button", name="Show earlier lines").click()
    expect(lines).to_have_count(400)

    for number in range(300):
        rank.add(Console, f"frame {number}", True)
    send_all(env, rank.end(time=time.time()))
    expect(lines).to_have_count(700)
    expect(lines.last).to_have_text("[rank 0] frame 299")
    expect(page.get_by_role("button", name="New lines")).to_be_visible()
    page.get_by_label("Search the output").fill("the needle")
    expect(lines).to_have_text(["[rank 0] the needle"])


@in_a_browser
def test_media_and_a_sharded_checkpoint_download_and_what_cannot_be_shown_says_so(lab, page):
    env = lab.listen("http")
    script = """
        run = ranklog.init(id="r", backends=[])
        os.mkdir("shards")
        for number in range(3):
            open(f"shards/{number}.pt", "w").write(str(number) * 700)
        run.log_artifact("shards", "model")
        open("clip.mp4", "wb").write(b"no codec plays this")
        run.log({"clip": ranklog.Video("clip.mp4"), "plot": ranklog.Html("<script>draw()</script>")})
        for step in range(3):
            run.log({"sample": f"text {step}"}, step=step)
        run.log({"odd": object()})
    """
    lab.python(script, **env).wait()
    visit(page, env, "id=r")
    expect(page.get_by_text("This browser cannot play this video")).to_be_visible()
    expect(page.get_by_text("This HTML has scripts")).to_be_visible()
    expect(page.get_by_text("1 (unloggable) such as “odd”")).to_be_visible()
    page.get_by_label("Item of sample").fill("0")
    expect(page.locator(".gallery pre")).to_have_text("text 0")

    with page.expect_download() as clip:
        page.get_by_label("Download this video").click()
    assert clip.value.path().read_bytes() == b"no codec plays this"
    with page.expect_download() as model:
        page.get_by_label("Download model v0").click()
    with tarfile.open(model.value.path()) as archive:
        assert {each.name: archive.extractfile(each).read() for each in archive} == {
            f"model/{number}.pt": b"%d" % number * 700 for number in range(3)
        }

    page.get_by_role("button", name="Edit").click()
    page.get_by_label("Notes").fill("typed")
    page.get_by_label("Name", exact=True).fill(" ")
    page.mouse.click(5, 5)
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("alert").filter(has_text="A name must have 1 to 256")).to_be_visible()
    expect(page.get_by_label("Notes")).to_have_value("typed")


@in_a_browser
def test_the_table_keeps_the_ends_of_names_its_headings_and_its_place(lab, page):
    env, name = lab.listen("http"), "a-very-long-name-for-one-trial-of-the-learning-rate-sweep-seed"
    send_all(env, *(named(f"{name}{n}", 1.0 + n).log(0, loss=float(n)).end(time=100.0 + n) for n in range(60)))
    page.set_viewport_size({"width": 900, "height": 600})
    visit(page, env)
    last = page.get_by_role("link", name=f"{name}3", exact=True)
    last.scroll_into_view_if_needed()
    expect(last.get_by_text("sweep-seed3")).to_be_in_viewport(ratio=1)
    expect(page.get_by_role("button", name="loss")).to_be_in_viewport()
    last.click()
    expect(page.get_by_role("heading", name="Curves")).to_be_visible()
    page.go_back()
    expect(last).to_be_in_viewport()

    page.get_by_label("Group by").select_option("By state")
    page.get_by_label("Choose the group finished").check()
    expect(page.get_by_role("link", name="Compare 50 runs")).to_be_visible()
    table, actions = page.locator(".card.table").bounding_box(), page.locator(".actions").bounding_box()
    assert table["y"] + table["height"] <= actions["y"]


def test_filters_on_tags_texts_durations_and_dates_match_or_say_why_not(lab):
    env, new_year = lab.listen("http"), 1_767_225_600
    keys = {f"a{n}": float(n) for n in range(5)}
    runs = [
        named("old", new_year - 10, tags=("sw",)).config(optimizer="adam").log(0, **keys, val_acc=0.5),
        named("new", new_year + 86_400).config(optimizer="sgd").log(0, **dict.fromkeys(keys, 9.0), val_acc=0.6),
    ]
    send_all(env, runs[0].end(time=new_year - 9.5), runs[1].end(time=new_year + 86_700))
    session = sign_in(address := env["RANKLOG_ADDRESS"], env["RANKLOG_TOKEN"])

    def matching(where, **more):
        answer = call(address, "ui/runs", session, where=where, **more).json()
        return answer.get("detail") or [row["name"] for group in answer["groups"] for row in group["rows"]]

    eventually(lambda: matching("state=finished") == ["new", "old"])
    for where in ("tag=sw", 'optimizer="adam"', "duration<1s", "started<2026-01-01", "started=2025-12-31"):
        assert matching(where) == ["old"], where
    for where in ("tag!=sw", "duration>=5min", "started>2026-01-01", "started=2026-01-02 00:00"):
        assert matching(where) == ["new"], where
    assert matching("started=2026-01-01", offset=60) == ["old"]
    assert matching("optimiser=adam") == "No run has a key 'optimiser'. Did you mean 'optimizer'?"
    assert "no duration" in matching("duration>long")
    assert "no date" in matching("started>yesterday")
    assert call(address, "ui/runs", session).json()["columns"][1] == "summary.val_acc"


def test_a_deleted_run_stays_deleted_when_its_process_logs_again_until_it_calls_init(lab):
    script = """
        run = ranklog.init(id="r", backends=[])
        run.log({"x": 1})
        run.finish()
        touch("finished"); wait_for("deleted")
        run.log({"x": 2, "image": ranklog.Html("late")})
        assert run.flush(100)
        touch("logged"); wait_for("again")
        ranklog.init(id="r", backends=[]).log({"x": 3})
    """
    job = lab.python(script)
    lab.wait_for("finished")
    eventually(lambda: lab.peek("r").get("state") == "finished")
    lab.cli("rm", "r", "--yes")
    lab.touch("deleted")
    lab.wait_for("logged")
    assert lab.runs() == []
    lab.touch("again")
    assert "the run r has been deleted" in job.wait().stderr
    assert [value for _, value in lab.series("r", "x")] == [3]


def test_a_private_daemon_keeps_the_page_for_an_owner_who_is_signed_in(lab):
    address, _, code = link(lab).partition("/#code=")
    session = sign_in(address, code)
    lab.cli("stop")
    lab.python("ranklog.init(id='r').log({'x': 1})", RANKLOG_IDLE_EXIT=0).wait()
    daemon = only(lab.processes("ranklog_sidecar.private"))
    eventually(lambda: list(lab.home.runs.glob("*/*/card.cache")))  # its last work
    time.sleep(1)
    assert is_alive(daemon)
    assert call(address, "ui/runs", session).json()["total"] == 1


def test_show_lists_no_stopped_rank_as_dead_after_a_resume(lab):
    env = lab.listen("http")
    first, second = ([Stream(rank, 2, started=started) for rank in range(2)] for started in (1.0, 20.0))
    send_all(env, first[0].end("failed", time=5.0, message="ValueError: bad shard"), first[1].end("vanished", time=6.0))
    eventually(lambda: lab.show("run", **env)["state"] == "failed")
    send_all(env, *(rank.end(time=30.0) for rank in second))
    assert [alert["kind"] for alert in lab.show("run", **env)["alerts"]] == ["dead"]
    shown = lab.read("show", "run", **env)
    assert ("bad shard" in shown, "dead" in shown) == (True, False)
