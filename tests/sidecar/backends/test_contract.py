"""What every backend must do. A real supervisor starts real exporters, whose SDKs talk to the stand-ins."""

import hashlib
import json
import threading
from importlib.metadata import distribution
from pathlib import Path

import pytest
from msgspec import structs

from ranklog._backends import installed
from ranklog._contract.protocol import Upload
from ranklog._contract.records import Attachments, Blob, Files, Media
from ranklog_sidecar import backends
from ranklog_sidecar.store import uploads
from tests.sidecar.backends.adapters import ADAPTERS
from tests.support.lab import under


class Trap:
    """Makes the server hold the first request of a stage, and all that follow, and then hang up on them."""

    def __init__(self, vendor, stage, *, taken):
        self.sprung, self._released = False, threading.Event()
        self._vendor, self._stage, self._taken = vendor, stage, taken

    def __enter__(self):
        self._usual, self._vendor.server.watch = self._vendor.server.watch, self._watch
        return self

    def __exit__(self, *exc):
        self._vendor.server.watch = self._usual
        self._released.set()

    def _watch(self, route, body, taken):
        if taken == self._taken and self._vendor.stages(route, body).get(self._stage):
            self.sprung = True
        if self.sprung:
            self._released.wait()
            raise ConnectionAbortedError


def each(names):
    backends = [pytest.param(name, marks=[pytest.mark.heavy] * (name == "mlflow")) for name in names]
    return pytest.mark.parametrize("delivery", backends, indirect=True)


every_backend, every_server = each(ADAPTERS), each(name for name in ADAPTERS if name != "tensorboard")


def points(steps):
    return [(step, step) for step in steps]


def test_every_backend_that_ships_has_an_adapter():
    folders = {path.parent.name for path in Path(backends.__file__).parent.glob("*/__init__.py")}
    declared = {point.name for point in distribution("ranklog").entry_points.select(group="ranklog.backends")}
    assert folders | declared | set(installed.AUTOMATIC) == set(ADAPTERS) - {"tiny"}


@every_backend
def test_rows_arrive_in_the_journals_order_across_pages_and_a_late_step_is_not_dropped(delivery):
    for step in range(1, 1100):  # more values than the largest page holds
        delivery.rank.log(step, x=step, **{f"other{n}": n for n in range(19)})
    delivery.log([])
    delivery.log([0])
    delivery.end()
    delivery.finish()
    assert delivery.vendor.series("x") == points(range(1100) if delivery.vendor.by_step else [*range(1, 1100), 0])
    assert delivery.vendor.series("other18") == [(step, 18) for step in range(1, 1100)]


@every_backend
def test_an_integer_beyond_64_bits_arrives(delivery):
    delivery.rank.log(0, x=2**80).log(1, x=1)
    delivery.end()
    delivery.finish()
    assert delivery.vendor.series("x") == [(0, 2**80), (1, 1)]


@pytest.mark.parametrize(
    "point", ["open-lost", "open-taken", "between-pages", "rows-lost", "rows-taken", "close-lost", "close-taken"]
)
@every_server
def test_an_exporter_that_is_killed_at_any_point_leaves_no_gap(delivery, point):
    """A request that is lost has no effect. One that is taken has its effect, and gets no answer."""
    vendor, (stage, fate) = delivery.vendor, point.split("-")
    delivery.log(range(10))
    if stage != "open":
        delivery.until(lambda: delivery.view.sent == 10)
    if stage == "between":
        delivery.kill()
    with Trap(vendor, stage, taken=fate == "taken") as trap:
        delivery.log(range(10, 20))
        delivery.end("failed", exit_code=3, message="ValueError: bad batch")
        if stage != "between":
            delivery.until(lambda: trap.sprung)
            delivery.kill()
    assert delivery.view.state != "delivered"
    if point == "rows-taken":
        assert len(vendor.series("x")) > delivery.view.sent

    delivery.finish()
    assert vendor.series("x") == points(range(20))
    assert vendor.ending() == ("failed", delivery.bench.state.failure.headline)


@every_server
def test_one_row_that_is_refused_is_counted_and_blocks_no_other(delivery):
    delivery.vendor.refuse("poison")
    delivery.rank.log(0, x=0).log(1, poison=1)
    delivery.log([2, 3])
    delivery.end()
    delivery.finish()
    assert (delivery.vendor.series("x"), delivery.vendor.series("poison")) == (points([0, 2, 3]), [])
    assert (delivery.progress.rejected, delivery.view.last_refusal[:8]) == (1, "one row:")
    assert delivery.vendor.ending() == ("finished", None)


@every_server
def test_throttling_is_shown_and_waited_out_by_the_same_exporter(delivery):
    delivery.log(range(10))
    delivery.until(lambda: delivery.view.sent == 10)
    exporter = delivery.exporter
    assert delivery.vendor.ending() is None
    delivery.vendor.throttle(True)
    delivery.log(range(10, 20))
    delivery.until(lambda: delivery.view.error)
    assert (delivery.view.state, delivery.view.pending, "429" in delivery.view.error) == ("retrying", 10, True)
    assert delivery.progress.throttled_since
    delivery.vendor.throttle(False)
    delivery.until(lambda: delivery.view.sent == 20)
    assert delivery.exporter == exporter
    delivery.end()
    delivery.finish()
    assert (delivery.vendor.series("x"), delivery.progress.rejected) == (points(range(20)), 0)


@pytest.mark.parametrize(
    ("state", "kind", "cause"),
    [("finished", "finished", None), ("failed", "failed", "ValueError"), ("crashed", "vanished", "vanished")],
)
@every_backend
def test_the_end_state_arrives_with_its_cause(delivery, kind, state, cause):
    delivery.log([0])
    delivery.end(kind, message=cause or "")
    delivery.finish()
    told, why = delivery.vendor.ending()
    assert (told, delivery.vendor.series("x")) == (state, points([0]))
    assert cause in why if cause else why is None


TEXTS = [
    "007", "1e3", "true", "null", "NaN", '{"_type": "image-file", "path": "a.png"}', "[1, 2]", "<b>bold</b> &amp;",
    "{x} %s $HOME `id`", "two\nlines\t\\n \"quoted\"", " naïve ✓ 🙂 ", "../up", "s3://bucket/key",
]  # fmt: skip


@every_backend
def test_a_users_text_stays_text(delivery):
    rank, name, config = delivery.rank, "<i>1e3</i> ✓ {x}", {f"key{n}": text for n, text in enumerate(TEXTS)}
    rank.hello = structs.replace(rank.hello, run=structs.replace(rank.hello.run, name=name, named=True))
    rank.config(**config)
    logged = list(enumerate([*TEXTS, "wandb-artifact://a/b/c:v0"]))
    for step, text in logged:
        rank.log(step, note=text)
    delivery.end()
    delivery.finish()
    shown, stored = delivery.vendor.description()
    assert (shown, {key: stored[key] for key in config}) == (name, config)
    assert delivery.vendor.series("note") == logged


def stored(delivery, name, data):
    blob = Blob(hashlib.sha256(data).hexdigest(), len(data), name)
    uploads.receive(delivery.run.blobs, Upload("run", "writer", blob.sha256, blob.size, 0, data), blob.size)
    return blob


@each(name for name in ADAPTERS if name != "tiny")
def test_a_key_or_a_name_never_leaves_its_folder_or_takes_anothers_place(delivery):
    lab, rank, climbing = delivery.lab, delivery.rank, "../../../escaped"
    rank.log(0, **{climbing: "text"})
    rank.add(Attachments, 1, {f"{climbing}-page": [Media("html", (stored(delivery, "a.html", b"<p>hi</p>"),))]})
    for name in (f"{climbing}.txt", "escaped.txt"):
        rank.add(Files, name, [stored(delivery, name, name.encode())])
    rank.add(Files, f"{climbing}-model", [stored(delivery, f"{climbing}.pt", b"weights")], "model")
    delivery.end()
    delivery.finish()
    written = [*lab.path.parent.glob("escaped*"), *under(lab.path, "escaped*")]
    assert [path for path in written if not path.is_relative_to(delivery.run.backend(delivery.name) / "work")] == []
    verdict = json.loads(lab.read("verify", "run", "--json"))[delivery.name]
    if delivery.name == "tensorboard":  # a key is a tag there, and it takes no files
        assert verdict["values"]["arrived"] == 1
        return
    assert (verdict["result"], verdict["values"]["arrived"]) == ("whole", 2)
    paths = delivery.vendor.paths()
    assert len([path for path in paths if path.endswith(".txt") and "escaped" in path.rpartition("/")[2]]) == 2
    assert not [path for path in paths if ".." in path.split("/")]
