"""How long a run of a million steps takes to open in headless Chromium."""

from __future__ import annotations

import statistics
import time
from collections.abc import Iterator
from typing import Any

from benchmarks.report import Line
from benchmarks.trackers import rig
from tests.support.browser import chromium, find_chromium

ROUNDS = 5
LOG = """
import random
run = ranklog.init("bench", name="long", backends=[])
for step in range(1_000_000):
    run.log({f"metric_{n}": random.random() + 100 * (step == 654_321) for n in range(6)}, step=step)
run.flush(600)
"""
DRAWN = "[...document.querySelectorAll('.plot')].filter(plot => plot.querySelector('.js-line')).length == 6"


def until_drawn(page: Any, act: Any) -> float:
    start = time.perf_counter()
    act()
    while not page.evaluate(DRAWN):
        time.sleep(0.02)
    seconds = time.perf_counter() - start
    assert page.evaluate("Math.max(...document.querySelector('.plot').data.at(-1).y)") > 100  # the spike
    return seconds


def visit(browser: Any, link: str) -> tuple[float, float, float]:
    page = browser.new_page(viewport={"width": 1320, "height": 900})
    page.goto("about:blank")
    time.sleep(1)
    cold = until_drawn(page, lambda: page.goto(link))
    page.get_by_role("link", name="ranklog").click()
    time.sleep(1)
    warm = until_drawn(page, page.get_by_role("link", name="long").click)
    again = until_drawn(page, page.reload)
    page.close()
    return cold, warm, again


def measure() -> Iterator[Line]:
    if find_chromium() is None:
        yield Line("A million steps on the web page", "not run: Chromium is not on PATH")
        return
    with rig() as (lab, _, _), chromium() as browser:
        lab.serve()
        for job in lab.ranks(LOG, 2):
            job.wait()
        visits = [visit(browser, lab.cli("ui", "long").stdout.strip()) for _ in range(ROUNDS)]
    cold, warm, again = map(statistics.median, zip(*visits, strict=True))
    yield Line("Six curves of a million steps, opened from the run list", f"{warm:.2f} s", "", "", "1 s", warm < 1)
    yield Line("The same page, reloaded", f"{again:.2f} s", "", "", "1 s", again < 1)
    yield Line("The same on a browser's first visit", f"{cold:.2f} s", "", "", "1 s", cold < 1)
