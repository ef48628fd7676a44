"""What the tests of the web page share."""

import httpx

from tests.support.lab import eventually
from tests.support.wire import Stream

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"


def link(lab, *run, **env):
    return lab.cli("ui", *run, **env).stdout.strip()


def call(address, route, secret="", method="GET", json=None, **query):
    headers = {"Authorization": f"Bearer {secret}"} if secret else {}
    return httpx.request(method, f"{address}/{route}", params=query, json=json, headers=headers, trust_env=False)


def sign_in(address, secret):
    return call(address, "ui/session", secret, "POST").json()["session"]


def visit(page, env, place=""):
    """As that account, with no form."""
    session = sign_in(env["RANKLOG_ADDRESS"], env["RANKLOG_TOKEN"])
    page.add_init_script(f"if (window == top) localStorage.setItem('ranklog-session', '{session}')")
    page.goto(f"{env['RANKLOG_ADDRESS']}/#{place}")


def named(name, started=1.0, **spec):
    return Stream(0, 1, run=name, started=started, spec={"name": name} | spec)


def plot_of(page, key):
    return page.locator(".chart", has=page.get_by_role("heading", name=key, exact=True)).locator(".plot")


def drawing(page, key):
    return plot_of(page, key).evaluate("plot => plot.drawing") or {"lines": [], "band": []}


def traces(page, key):
    """Each line's values, by its name."""
    return {line["name"]: [point[1] for point in line["points"]] for line in drawing(page, key)["lines"]}


def pixels(page, key, colour):
    """How much of the chart's canvas is in a colour of the style sheet."""
    count = """(canvas, name) => {
        const wanted = getComputedStyle(document.body).getPropertyValue(`--${name}`).match(/\\w\\w/g);
        const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
        const matches = (n) => wanted.every((part, m) => Math.abs(data[n - 3 + m] - parseInt(part, 16)) < 3);
        return data.filter((alpha, n) => n % 4 == 3 && alpha > 200 && matches(n)).length;
    }"""
    return plot_of(page, key).locator("canvas").evaluate(count, colour)


def drag(page, key, start, end):
    """Between two shares of the chart's width."""
    box = plot_of(page, key).locator(".u-over").bounding_box()
    page.mouse.move(box["x"] + box["width"] * start, box["y"] + 50)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * end, box["y"] + 50, steps=5)
    page.mouse.up()


def fits_a_phone(page):
    size = page.viewport_size
    page.set_viewport_size({"width": 360, "height": 740})
    eventually(lambda: page.evaluate("document.documentElement.scrollWidth") <= 360)
    page.set_viewport_size(size)
