import pytest
from playwright.sync_api import expect

from tests.support.browser import chromium, find_chromium
from tests.support.lab import PATIENCE


@pytest.fixture(scope="module")
def browser():
    if find_chromium() is None:
        pytest.skip("Chromium is not on PATH")
    with chromium() as started:
        yield started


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
