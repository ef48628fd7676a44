"""The web page in headless Chromium."""

import hashlib

from playwright.sync_api import expect

from tests.support.lab import eventually
from tests.support.wire import Stream, send_all

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"


def link(lab, *run, **env):
    return lab.cli("ui", *run, **env).stdout.strip()


def traces(page, key):
    """What the chart library holds, by the trace's name."""
    plot = page.locator(".chart", has=page.get_by_role("heading", name=key, exact=True)).locator(".plot")
    return plot.evaluate("plot => Object.fromEntries((plot.data ?? []).map(trace => [trace.name, trace.y]))")


def test_a_private_daemons_link_signs_in_and_a_live_curve_grows(lab, page, wandb):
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
    eventually(lambda: traces(page, "loss") == {"lowest rank": [0, 1, 2], "highest rank": [2, 3, 4], "mean": [1, 2, 3]})
    drawn = page.locator(".scatterlayer .js-line").last
    before = drawn.get_attribute("d")
    lab.touch("go")
    eventually(lambda: traces(page, "loss")["mean"] == [1, 2, 3, 4, 5, 6])
    expect(drawn).not_to_have_attribute("d", before)

    page.get_by_label("Per rank").check()
    eventually(lambda: list(traces(page, "loss")) == ["rank 0", "rank 1", "mean"])
    page.locator(".squares button").nth(1).click()
    eventually(lambda: traces(page, "loss") == {"rank 1": [2, 3, 4, 5, 6, 7], "mean": [1, 2, 3, 4, 5, 6]})
    plot = page.locator(".nsewdrag").bounding_box()
    middle = plot["y"] + plot["height"] / 2
    page.mouse.move(plot["x"] + plot["width"] / 2, middle)
    page.mouse.down()
    page.mouse.move(plot["x"] + plot["width"] * 0.85, middle, steps=5)
    page.mouse.up()
    eventually(lambda: traces(page, "loss")["mean"][0] == 3)
    # The library takes two clicks for one double-click only if they are close in time.
    eventually(lambda: page.mouse.dblclick(plot["x"] + 50, middle) or len(traces(page, "loss")["mean"]) == 6)
    expect(page.get_by_role("row", name="net.depth")).to_contain_text("3")

    lab.touch("end")
    expect(page.locator("h1 .badge")).to_have_text("finished")
    expect(page.locator(".backend")).to_contain_text("delivered0 pending")
    expect(page.locator(".backend a")).to_have_attribute("href", lab.backend("job", "wandb")["url"])
    lab.cli("stop")
    expect(page.get_by_role("status")).to_contain_text("does not answer")


def test_a_failed_run_shows_its_traceback_and_media_and_what_users_wrote_stays_text(lab, page):
    source = f"""
        import numpy
        text = {MARKUP!r}
        run = ranklog.init(name=text, config={{text: text}}, tags=[text], notes=text)
        html = "<p id=p>safe</p><script>p.textContent = 'ran'; parent.document.title = 'ran'</script>"
        run.log({{text: 1.0, "said": ranklog.Text(text), "page": ranklog.Html(html)}}, step=0)
        run.log({{"table": ranklog.Table([text, "n"], [[text, float("nan")]])}}, step=0)
        run.log({{"bins": ranklog.Histogram([1, 2])}}, step=0)
        for step in (1, 2):
            run.log({{"image": ranklog.Image(numpy.zeros((4, 3 * step)), text)}}, step=step)
            run.log({{"loss": 1.0}}, step=step)
            open("last.pt", "w").write(str(step))
            run.log_artifact("last.pt", "net", "model", aliases=[text], metadata={{"epoch": step}})
        raise ValueError(text)
    """
    lab.python(source, RANKLOG_RUN_ID="bad/id").wait(1)
    page.goto(link(lab, "bad"))
    expect(page.locator("h1")).to_contain_text(f"{MARKUP}failed")
    expect(page.locator(".failure pre")).to_contain_text(f"ValueError: {MARKUP}")
    expect(page.locator(".gallery td")).to_have_text([MARKUP, "NaN"])
    expect(page.locator(".gallery pre")).to_have_text(MARKUP)
    expect(page.locator(".gallery .bars path").first).to_be_attached()
    expect(page.frame_locator("iframe").locator("#p")).to_have_text("safe")
    assert page.locator("iframe").evaluate("frame => frame.contentDocument") is None
    expect(page.locator("figure img")).to_have_js_property("naturalWidth", 6)
    page.get_by_label("Step of image").fill("1")
    expect(page.locator("figure img")).to_have_js_property("naturalWidth", 3)
    eventually(lambda: traces(page, MARKUP) == {"mean": [1]})
    for n, row in enumerate(page.locator(".files tbody tr").nth(n) for n in range(2)):
        digest = hashlib.sha256(str(n + 1).encode()).hexdigest()[:12]
        cells = ["net", "model", f"v{n}", MARKUP, str(n + 1), "0", "1", digest, f"epoch={n + 1}"]
        expect(row.locator("td")).to_have_text(cells)
    assert page.locator("main b, img[src=x]").count() == 0


def test_a_lab_user_signs_in_with_a_token_filters_runs_and_finds_one_rank_in_1024(lab, page):
    env = lab.listen("http", RANKLOG_SILENT_AFTER=3000)
    ranks = [Stream(rank, 1024, run="big").log(0, x=float("nan") if rank == 700 else 1.0) for rank in range(1024)]
    send_all(env, *ranks, Stream(0, 1, run="small").end())
    page.goto(env["RANKLOG_ADDRESS"])
    for token in ("rl_wrong", f" {env['RANKLOG_TOKEN']} "):
        page.get_by_label("Token").fill(token)
        page.get_by_role("button", name="Sign in").click()
        expect(page.get_by_text("the token is wrong" if token == "rl_wrong" else "small")).to_be_visible()

    rows = page.locator("tbody tr")
    page.get_by_label("state").select_option("finished")
    expect(rows).to_contain_text(["small"])
    page.get_by_label("Search").fill("BIG")
    expect(page.get_by_text("No run matches")).to_be_visible()
    page.get_by_label("state").select_option("")
    rows.get_by_role("link").click()
    expect(page.locator(".squares button")).to_have_count(1024)
    expect(page.locator(".alert")).to_contain_text("'x' is NaN on rank 700 at step 0")
    assert page.locator(".squares .ailing").get_attribute("title").startswith("rank 700: non_finite")
    grid, square = page.locator(".squares").bounding_box(), page.locator(".squares button").first.bounding_box()
    assert (grid["height"] < 300, square["width"] >= 8) == (True, True)

    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()


def test_a_step_that_waits_for_ranks_is_not_passed_off_as_final(lab, page):
    env = lab.listen("http", RANKLOG_GRACE=3000, RANKLOG_SILENT_AFTER=3000)
    first, second = (Stream(rank, 2).define("tokens", "sum").log(0, tokens=10, loss=1.0) for rank in range(2))
    send_all(env, first.log(1, tokens=11, loss=2.0), second)
    page.goto(link(lab, "run", **env))
    waiting = page.locator(".chart").get_by_text("ranks to come").locator("visible=true")
    expect(waiting).to_have_count(2)
    expect(page.get_by_text("20 (ranks to come)")).to_be_visible()
    assert eventually(lambda: traces(page, "tokens")) == {"sum": [20]}

    send_all(env, second.log(1, tokens=11, loss=2.0))
    expect(waiting).to_have_count(0)
    eventually(lambda: traces(page, "tokens") == {"sum": [20, 22]})


def test_ranks_that_are_asked_for_while_a_curve_loads_are_drawn(lab, page):
    lab.python("ranklog.init(id='r').log({'loss': 1.0}, step=0)").wait()
    held = []
    page.route("**/ui/curve*", lambda route: route.continue_() if held else held.append(route))
    page.goto(link(lab, "r"))
    eventually(lambda: page.wait_for_timeout(50) or held)
    page.get_by_label("Per rank").check()
    held[0].continue_()
    eventually(lambda: traces(page, "loss").get("rank 0") == [1])
