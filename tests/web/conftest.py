import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.lab import PATIENCE

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture
def browser():
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None:
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        started = playwright.chromium.launch(executable_path=program, args=[*QUIET, only_loopback])
        yield started
        started.close()


@pytest.fixture
def page(browser):
    """A tab in which no script may fail, and nothing may load from elsewhere."""
    tab = browser.new_page(viewport={"width": 1280, "height": 1600})
    tab.set_default_timeout(PATIENCE * 1000)
    expect.set_options(timeout=PATIENCE * 1000)
    errors, loaded = [], []
    tab.on("pageerror", lambda error: errors.append(error.stack))
    tab.on("request", lambda request: loaded.append(request.url))
    yield tab
    assert errors == []
    assert [url for url in loaded if not url.startswith(("http://127.0.0.1:", "blob:", "data:"))] == []
