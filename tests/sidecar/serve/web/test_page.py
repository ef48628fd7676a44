"""One run's page in headless Chromium."""

import hashlib
import json
import math
import re

import pytest
from playwright.sync_api import expect

from ranklog._contract.records import Console
from tests.support import planted
from tests.support.lab import eventually
from tests.support.page import MARKUP, drag, drawing, fits_a_phone, link, pixels, plot_of, traces, visit
from tests.support.wire import Stream, send_all


def gallery(page, key):
    return page.locator(".gallery", has=page.get_by_role("heading", name=key, exact=True))


def test_a_private_daemons_link_signs_in_a_live_curve_grows_and_the_page_outlasts_a_restart(lab, page, wandb):
    page.goto(link(lab))
    expect(page.get_by_text("No runs yet")).to_be_visible()
    assert "code" not in page.url
    source = """
        run = ranklog.init("proj", name="live", config={"net": {"depth": 3}})
        for step in range(6):
            if step == 3:
                wait_for("go")
            run.log({"loss": step + 2.0 * run.rank}, step=step)
        wait_for("end")
    """
    lab.ranks(source, 2)
    page.get_by_role("link", name="live").click()
    eventually(lambda: drawing(page, "loss")["band"] == [[0, 0, 2], [1, 1, 3], [2, 2, 4]])
    lab.touch("go")
    eventually(lambda: traces(page, "loss") == {"mean": [1, 2, 3, 4, 5, 6]} and pixels(page, "loss", "accent") > 100)

    page.get_by_label("Per rank").check()
    eventually(lambda: list(traces(page, "loss")) == ["rank 0", "rank 1", "mean"])
    page.locator(".squares button").nth(1).click()
    eventually(lambda: traces(page, "loss") == {"rank 1": [2, 3, 4, 5, 6, 7], "mean": [1, 2, 3, 4, 5, 6]})
    drag(page, "loss", 0.5, 0.75)
    eventually(lambda: traces(page, "loss")["mean"] == [3, 4, 5])
    plot_of(page, "loss").locator(".u-over").dblclick()
    eventually(lambda: len(traces(page, "loss")["mean"]) == 6)
    expect(page.get_by_role("row", name="net.depth")).to_contain_text("3")

    lab.touch("end")
    expect(page.locator("h1 .badge")).to_have_text("finished")
    expect(page.locator(".backend")).to_contain_text("delivered0 pending")
    expect(page.locator(".backend a")).to_have_attribute("href", lab.backend("job", "wandb")["url"])
    lab.cli("stop")
    expect(page.get_by_role("status")).to_contain_text("does not answer")
    lab.cli("edit", "job", "--name", "renamed")
    expect(page.locator("h1")).to_contain_text("renamed")


def test_a_failed_run_shows_its_traceback_media_and_files_and_what_users_wrote_stays_text(lab, page):
    source = f"""
        import numpy
        text = {MARKUP!r}
        run = ranklog.init(name=text, config={{text: text}}, tags=[text], notes=text)
        html = "<p id=p>safe</p><script>p.textContent = 'ran'; parent.document.title = 'ran'</script>"
        run.log({{text: 1.0, "said": ranklog.Text(text), "page": ranklog.Html(html)}}, step=0)
        rows = [[text, float("nan"), 2**63 - 25, *["unbreakable"] * 7]] * 101
        run.log({{"table": ranklog.Table([text, *"abcdefghi"], rows), "bins": ranklog.Histogram([1, 2])}}, step=0)
        for step in (1, 2000):
            run.log({{"image": [ranklog.Image(numpy.zeros((4, 3 + (step > 1))), text)] * 33}}, step=step)
            run.log({{"loss": 1.0}}, step=step)
            open("last.pt", "w").write(str(step))
            run.log_artifact("last.pt", "net", "model", aliases=[text], metadata={{"epoch": step}})
        open("page.html", "w").write(html)
        run.log_file("page.html")
        print(text)
        raise ValueError(text)
    """
    lab.python(source, RANKLOG_RUN_ID="bad/id").wait(1)
    page.set_viewport_size({"width": 1280, "height": 3200})
    page.goto(link(lab, "bad"))
    expect(page.locator("h1")).to_contain_text(f"{MARKUP}failed")
    expect(page.locator(".failure .stack-trace")).to_contain_text(f"ValueError: {MARKUP}")
    expect(page.locator(".failure .last-output")).to_have_text(MARKUP)
    expect(gallery(page, "said").locator("pre")).to_have_text(MARKUP)
    eventually(lambda: gallery(page, "bins").locator(".plot").evaluate("plot => plot.drawing.bars.length"))
    expect(page.frame_locator("iframe").locator("#p")).to_have_text("safe")
    assert page.locator("iframe").evaluate("frame => frame.contentDocument") is None
    eventually(lambda: traces(page, MARKUP) == {"mean": [1]})
    fits_a_phone(page)

    rows = gallery(page, "table").locator("tbody tr")
    expect(rows.first.locator("td")).to_have_text([MARKUP, "NaN", "9223372036854775783", *["unbreakable"] * 7])
    assert rows.first.locator("td").last.bounding_box()["width"] > 80
    gallery(page, "table").get_by_role("button", name="Show 1 more row").click()
    expect(rows).to_have_count(101)

    images = gallery(page, "image").locator("img")
    gallery(page, "image").get_by_role("button", name="Show 1 more item").click()
    expect(images.nth(32)).to_have_js_property("naturalWidth", 4)
    page.get_by_label("Item of image").press("ArrowLeft")  # one item back, and not one step
    expect(images.first).to_have_js_property("naturalWidth", 3)
    images.first.click()
    assert page.get_by_role("dialog").locator("img").bounding_box()["width"] > 600
    page.keyboard.press("Escape")

    digest = hashlib.sha256(b"1").hexdigest()[:12]
    cells = ["net", "model", "v0", MARKUP, "1", "0", "1 byte", digest, "epoch=1", "OpenDownload"]
    expect(page.locator(".files tr", has=page.get_by_label("Open net v0")).locator("td")).to_have_text(cells)
    with page.expect_download() as started:
        page.get_by_label("Download net v0").click()
    assert (started.value.suggested_filename, started.value.path().read_text()) == ("last.pt", "1")
    assert page.request.get(started.value.url).status == 404  # its link works once
    page.get_by_label("Open net v1").click()
    expect(page.get_by_role("dialog").locator("pre")).to_have_text("2000")
    page.keyboard.press("Escape")
    page.get_by_label("Open page.html").click()
    expect(page.get_by_role("dialog").frame_locator("iframe").locator("#p")).to_have_text("safe")
    assert (page.locator("b, img[src=x]").count(), "ran" in page.title().split()) == (0, False)


def test_a_new_step_does_not_cut_off_a_clip_that_plays(lab, page):
    source = """
        import numpy
        run = ranklog.init(id="r")
        for step in range(2):
            run.log({"song": ranklog.Audio(numpy.zeros(8000 + step), sample_rate=8000)}, step=step)
            wait_for("go")
    """
    lab.python(source)
    page.goto(f"{link(lab)}&id=r")
    page.get_by_role("heading", name="song").click()  # a browser plays nothing before a click
    source = page.locator("audio").evaluate("async (clip) => ((clip.loop = true), await clip.play(), clip.src)")
    lab.touch("go")
    expect(page.locator(".gallery .latest")).to_have_text("step 0 (1 of 2)")
    assert page.locator("audio").evaluate("clip => [clip.src, clip.paused]") == [source, False]
    page.get_by_label("Item of song").press("End")
    expect(page.locator(".gallery .latest")).to_have_text("step 1 (2 of 2)")


def test_numbers_are_exact_keys_are_in_order_and_an_earlier_attempt_stays_in_sight(lab, page):
    env = lab.listen("http")
    first = Stream(0, 1).config(seed=2**63 - 25)
    for step in range(100):
        first.log(step, layer10=100_123_457 + 1000 * step, layer2=math.inf if step % 2 else float(step), layer1=1.0)
    for number in range(250):
        first.add(Console, f"line {number}", False)
    second = Stream(0, 1, started=99.0).log(90, layer1=2.0).log(91, layer1="done")
    send_all(env, first.end("failed", message="ValueError: early"), second.end(time=100.0))
    visit(page, env, "id=run")
    expect(page.locator(".chart h3")).to_have_text(["layer1", "layer2", "layer10"])
    expect(page.get_by_role("row", name="seed")).to_contain_text("9223372036854775783")
    expect(page.locator(".attempt").last).to_contain_text("ValueError: early")
    eventually(lambda: traces(page, "layer1") == {"superseded": [1] * 11, "mean": [1] * 90 + [2]})
    assert drawing(page, "layer1")["dividers"] == [[90, "attempt 2"]]
    eventually(lambda: len(drawing(page, "layer2").get("faults", ())) == 50 and pixels(page, "layer2", "accent") > 100)

    eventually(lambda: traces(page, "layer10"))
    plot_of(page, "layer10").press("Home")
    expect(plot_of(page, "layer10").locator(".readout")).to_have_text("step 0mean100,123,457")
    plot_of(page, "layer10").press("+")
    eventually(lambda: drawing(page, "layer2").get("window") == [0, 50])
    labels = """async (plot) => {
        const { yScale } = await import(document.querySelector("script[type=module]").src.replace("main", "scale"));
        const scale = yScale(plot.drawing);
        return scale.ticks(5).map(scale.label);
    }"""
    eventually(lambda: plot_of(page, "layer10").evaluate(labels) == ["100.14M", "100.16M"])
    page.get_by_label("Filter keys").fill("nothing")
    expect(page.get_by_text("No key matches “nothing”")).to_be_visible()

    lines = page.locator(".console .line")
    expect(lines).to_have_count(200)
    page.get_by_role("button", name="Show earlier lines").click()
    expect(lines.first).to_have_text("[rank 0] line 0")
    page.get_by_label("Search the output").fill("LINE 24")
    expect(lines).to_have_count(11)


@pytest.mark.long
def test_one_rank_in_1024_is_found_in_the_grid_the_heat_map_and_the_console(lab, page):
    env = lab.listen("http", RANKLOG_SILENT_AFTER=3000)
    ranks = [Stream(rank, 1024, host=f"node{rank // 8}").add(Console, f"I am {rank}", False) for rank in range(1024)]
    for number, rank in enumerate(ranks):
        rank.log(0, x=math.nan if number == 700 else 1.0, loss=5.0 if number == 333 else 1 + number % 5 / 10)
    send_all(env, *ranks)
    page.set_viewport_size({"width": 1280, "height": 2400})
    visit(page, env, "id=run")
    expect(page.locator(".squares button")).to_have_count(1024)
    expect(page.locator(".alert")).to_contain_text("'x' is NaN on rank 700 at step 0")
    assert page.locator(".squares .ailing").get_attribute("title").startswith("rank 700: non_finite")
    grid, square = page.locator(".squares").bounding_box(), page.locator(".squares button").first.bounding_box()
    assert (grid["height"] < 300, square["width"] >= 8) == (True, True)

    expect(page.locator(".host")).to_have_count(128)
    assert page.locator(".heat").bounding_box()["height"] < 700
    page.locator(".chip").click()  # the only one that is far from the rest
    eventually(lambda: traces(page, "loss").get("rank 333") == [5])
    page.get_by_label("node41: ranks 328-335").hover(position={"x": 5, "y": 11})
    expect(page.locator(".pointed")).to_have_text("Rank 333 on node41, from step 0: 5")
    page.get_by_label("Console of rank").fill("12")
    expect(page.locator(".console .line")).to_have_text(["[rank 12] I am 12"])


def test_a_hang_is_told_as_why_tells_it_and_the_heat_map_shows_who_does_not_wait(lab, page):
    planted.start(lab, "hang", size=2, logs=True)
    eventually(lambda: "stalled" in {alert["kind"] for alert in lab.peek("job").get("alerts", ())})
    why = json.loads(lab.read("why", "job", "--json"))
    page.goto(link(lab, "job"))
    verdict = page.locator(".failure h2")
    said = re.split(r"waited [\d.]+ \w+", why["cause"].replace("`", ""))
    expect(verdict).to_have_text(re.compile(r"waited [\d.]+ \w+".join(map(re.escape, said))))
    expect(verdict).not_to_have_text(verdict.text_content())  # the wait goes on
    expect(page.locator(".failure .stack-trace")).to_have_text(why["stack"])

    page.get_by_label("Heat map of").select_option("Time spent waiting")
    heat = page.locator(".heat canvas")

    def last_cell(rank):
        box = eventually(heat.bounding_box)  # there is none while it is drawn anew
        heat.hover(position={"x": box["width"] - 2, "y": box["height"] * (rank + 0.5) / 2})
        return page.locator(".pointed").inner_text().rpartition(": ")[2]

    eventually(lambda: [last_cell(0), last_cell(1)] == ["100%", "0%"])


def test_a_step_that_waits_for_ranks_is_not_passed_off_as_final(lab, page):
    env = lab.listen("http", RANKLOG_GRACE=3000, RANKLOG_SILENT_AFTER=3000)
    first, second = (Stream(rank, 2).define("tokens", "sum").log(0, tokens=10, loss=1.0) for rank in range(2))
    send_all(env, first.log(1, tokens=11, loss=2.0), second)
    held = []
    page.route("**/ui/curves*key=loss*", lambda route: route.continue_() if held else held.append(route))
    visit(page, env, "id=run")
    waiting = page.locator(".chart").get_by_text("ranks to come").locator("visible=true")
    expect(waiting).to_have_count(2)
    expect(page.get_by_text("20 (ranks to come)")).to_be_visible()
    assert eventually(lambda: traces(page, "tokens")) == {"sum": [20]}

    send_all(env, second.log(1, tokens=11, loss=2.0))
    expect(waiting).to_have_count(0)
    eventually(lambda: traces(page, "tokens") == {"sum": [20, 22]})

    # A choice that is made while a curve loads is not lost.
    eventually(lambda: page.wait_for_timeout(50) or held)
    page.get_by_label("Per rank").check()
    held[0].continue_()
    eventually(lambda: traces(page, "loss").get("rank 0") == [1, 2])


def test_a_curve_that_could_not_be_read_is_asked_for_again_and_the_remarks_cover_every_line(lab, page):
    env = lab.listen("http")
    send_all(env, Stream(0, 2).log(0, loss=-1.0).end(), Stream(1, 2).log(0, loss=5.0).end())
    eventually(lambda: lab.show("run", **env)["state"] == "finished")
    page.route("**/curves?*", lambda route: route.fulfill(json=[{"error": "the disk is busy"}]))
    visit(page, env, "id=run&log=1&rank=0")
    expect(page.locator(".chart")).to_contain_text("the disk is busy")
    page.unroute("**/curves?*")
    expect(page.locator(".chart")).to_contain_text("values ≤ 0 left out")
    assert traces(page, "loss") == {"rank 0": [-1], "mean": [2]}
