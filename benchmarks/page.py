"""How soon the web page shows long runs and many runs, in headless Chromium."""

from __future__ import annotations

import contextlib
import random
import shutil
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import msgspec
from msgspec import structs

from benchmarks.report import Line
from benchmarks.trackers import rig
from ranklog_sidecar.model.roster import StoredSetting
from ranklog_sidecar.serve.web.values import write_card
from ranklog_sidecar.store import LOCAL, Store
from ranklog_sidecar.store.journal import Journal
from tests.support.browser import chromium, find_chromium
from tests.support.lab import Lab, eventually

ROUNDS = 5
LONG = """
import random
run = ranklog.init("bench", name="run0", backends=[])
for step in range(1_000_000):
    run.log({f"metric_{n}": random.random() + 100 * (step == 654_321) for n in range(6)}, step=step)
run.flush(600)
"""
SHORT = """
run = ranklog.init("bench", id="run0", backends=[], config={f"option_{n}": n for n in range(40)})
run.log({f"metric_{n}": n / 7 for n in range(10)})
"""
# Whether so many charts have so many lines, each with the one-step spike.
DRAWN = """([charts, lines]) => [...document.querySelectorAll(".plot")].filter((plot) =>
    plot.drawing?.lines.filter((line) => line.points.some(([, y]) => y > 100)).length == lines).length >= charts"""
BYTES = """() => performance.getEntries().filter((each) => each.transferSize).reduce(
    ([files, all], each) => [files + each.transferSize * !each.name.includes("?"), all + each.transferSize], [0, 0])"""


def multiply(lab: Lab, count: int) -> None:
    """Copies the home's one run, each time with an id, a name and a learning rate of its own."""
    (first,) = (store := Store(lab.home)).visible_to()
    eventually(lambda: first.state().settled)
    lab.cli("stop")
    for id in (f"run{number}" for number in range(1, count)):
        (run := store.place(LOCAL.name, id)).make(id)
        shutil.copyfile(first.journal, run.journal)
        with contextlib.closing(Journal(run.journal, writable=True)) as journal, journal.transaction():
            state = journal.state()
            journal.save_state(structs.replace(state, spec=structs.replace(state.spec, id=id, name=id)))
            journal.save_settings("config", [StoredSetting("lr", 1, 0.0, msgspec.msgpack.encode(random.random()))])
        write_card(run)  # as the daemon does when a run ends
    time.sleep(2.5)  # until the list of runs trusts their times


@contextlib.contextmanager
def first_visit(lab: Lab, browser: Any) -> Iterator[tuple[Any, str]]:
    """A new daemon and a new browser profile, so that neither has anything cached."""
    link = lab.cli("ui").stdout.strip()
    page = browser.new_page(viewport={"width": 1440, "height": 900})
    page.goto("about:blank")
    time.sleep(1)
    yield page, link
    page.close()
    lab.cli("stop")


def until(page: Any, act: Callable[[], object], *conditions: tuple[str, Any]) -> list[float]:
    start, seconds = time.perf_counter(), []
    act()
    for condition in conditions:
        while not page.evaluate(*condition):
            time.sleep(0.01)
        seconds.append(time.perf_counter() - start)
    return seconds


def long_runs(lab: Lab, browser: Any) -> Iterator[tuple[str, float]]:
    with first_visit(lab, browser) as (page, link):
        seconds = until(page, lambda: page.goto(f"{link}&id=run0"), (DRAWN, [1, 1]), (DRAWN, [6, 1]))
        yield from zip(("first", "six", "files", "bytes"), (*seconds, *page.evaluate(BYTES)), strict=True)
    with first_visit(lab, browser) as (page, link):
        page.goto(link)
        page.get_by_label("Choose all that are shown").check()
        seconds = until(page, page.get_by_role("link", name="Compare").click, (DRAWN, [1, 20]), (DRAWN, [6, 20]))
        yield from zip(("overlay", "overlays"), seconds, strict=True)
        smoothed = "() => [...document.querySelectorAll('.plot')].some((plot) => plot.drawing.lines.length == 40)", None
        page.get_by_label("Filter keys").fill("metric_0")
        yield "smoothed", until(page, lambda: page.get_by_label("Smoothing").fill("0.8"), smoothed)[0]


def many_runs(lab: Lab, browser: Any) -> Iterator[tuple[str, float]]:
    def tally(text: str) -> tuple[str, str]:
        return "(text) => document.querySelector('.tally')?.textContent == text", text

    with first_visit(lab, browser) as (page, link):
        yield "table", until(page, lambda: page.goto(link), tally("10,000"))[0]
        is_sorted = "() => document.querySelector('.runs tbody td:nth-child(4)').textContent.startsWith('0.999')", None
        yield "sort", until(page, page.get_by_role("button", name="lr").click, is_sorted)[0]
        yield "search", until(page, lambda: page.get_by_label("Search").fill("run777"), tally("11 of 10,000"))[0]


def rounds(measure: Callable[[], Iterator[tuple[str, float]]]) -> dict[str, list[float]]:
    figures = defaultdict(list)
    for name, figure in (pair for _ in range(ROUNDS) for pair in measure()):
        figures[name].append(figure)
    return figures


def measure() -> Iterator[Line]:
    if find_chromium() is None:
        yield Line("The web page", "not run: Chromium is not on PATH")
        return
    with chromium() as browser:
        with rig() as (lab, _, _):
            for job in lab.ranks(LONG, 2, id="run0"):
                job.wait()
            multiply(lab, 20)
            figures = rounds(lambda: long_runs(lab, browser))
        with rig() as (lab, _, _):
            lab.python(SHORT).wait()
            multiply(lab, 10_000)
            figures |= rounds(lambda: many_runs(lab, browser))

    def line(measure: str, name: str, target: float | None = None) -> Line:
        seconds = statistics.median(figures[name])
        return Line(measure, f"{seconds:.2f} s", "", "", f"{target} s" if target else "", seconds < (target or 0))

    files, everything = (statistics.median(figures[name]) / 1000 for name in ("files", "bytes"))
    yield Line(
        "A first visit's files", f"{files:.0f} kB", "", f"{everything:.0f} kB with six curves", "300 kB", files < 300
    )
    yield line("A first visit's first chart, of a million steps", "first", 0.5)
    yield line("All six charts", "six")
    yield line("20 runs of a million steps overlaid: the first chart", "overlay", 1)
    yield line("All six charts", "overlays", 1)
    yield line("One of them, smoothed", "smoothed")
    first = figures["table"][0]
    yield Line("A table of 10,000 runs that was never shown", f"{first:.1f} s", "", "", "2 s", first <= 2)
    yield line("The same on later first visits", "table")
    yield line("Sorting it", "sort")
    yield line("Searching it", "search")
