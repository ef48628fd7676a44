"""What an artifact holds, and how its versions are told apart."""

import hashlib
import os
import subprocess
import sys

import msgspec
import pytest

from ranklog._contract.records import Blob, Files, Values
from ranklog_sidecar.read import versions
from ranklog_sidecar.store.blobs import Blobs
from tests.support.lab import only
from tests.support.wire import Bench, Stream


def test_links_are_followed_and_what_is_left_out_is_named_and_counted(lab):
    for name in ("model/weights.pt", "model/shut/a", "model/secret", "common/tokenizer/vocab.txt", "cache/0af3"):
        (lab.work / name).parent.mkdir(parents=True, exist_ok=True)
        (lab.work / name).write_text(name)
    links = {"tokenizer": "../common/tokenizer", "config.json": "../cache/0af3", "up": "..", "gone": "no", "me": "me"}
    for name, target in links.items():
        (lab.work / "model" / name).symlink_to(target)
    (lab.work / "common/tokenizer/back").symlink_to("../../model")
    os.mkfifo(lab.work / "model/pipe")
    for name in ("shut", "secret"):
        (lab.work / "model" / name).chmod(0)
    script = lab.script("""
        run = ranklog.init(id="r")
        run.log_artifact("model")
        run.log_file("model/config.json")
    """)
    # Without these capabilities, permissions hold for root too.
    unprivileged = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] * (os.getuid() == 0)
    job = lab.start(*unprivileged, sys.executable, script).wait()
    shown = lab.show("r")
    kept = ["config.json", "tokenizer/vocab.txt", "weights.pt"]
    listing = subprocess.run(["sha256sum", *kept], cwd=lab.work / "model", capture_output=True, check=True).stdout
    assert [(file["name"], file["sha256"]) for file in shown["files"]] == [
        ("model", hashlib.sha256(listing).hexdigest()),
        ("config.json", hashlib.sha256(b"cache/0af3").hexdigest()),
    ]
    assert shown["dropped"] == {"unloggable": 7}
    for words in ("model/gone (a broken link)", "model/pipe (not a regular file)", "shut (Permission denied), and 2"):
        assert words in job.stderr


def test_each_checkpoint_has_its_version_aliases_step_hash_and_metadata(lab):
    lab.python("""
        run = ranklog.init(id="r")
        for epoch in range(6):
            run.log({"loss": 1.0}, step=100 * epoch)
            with open("last.pt", "w") as file:
                file.write(str(epoch))
            run.log_artifact("last.pt", "net", "model", aliases=["best"] * (epoch == 4), metadata={"epoch": epoch})
    """).wait()
    hashes = [hashlib.sha256(str(epoch).encode()).hexdigest() for epoch in range(6)]
    fields = ("version", "aliases", "step", "sha256", "metadata")
    assert [tuple(map(file.get, fields)) for file in lab.show("r")["files"]] == [
        (n, ["best"] * (n == 4), 100 * n, hashes[n], {"epoch": n}) for n in range(6)
    ]


@pytest.fixture
def bench(tmp_path):
    made = Bench(tmp_path / "journal.db")
    (blobs := Blobs(tmp_path / "blobs")).directory.mkdir()
    for digit in "012":
        blobs.path(digit * 64).touch()
    yield made
    made.journal.close()


def save(stream, content, aliases=(), **metadata):
    return stream.add(Files, "net", [Blob(str(content) * 64, 0, "last.pt")], "model", list(aliases), metadata)


def listed(bench):
    return versions.of_files(bench.journal, bench.reader.roster)


def test_a_rank_that_lags_adds_no_versions_and_new_labels_are_kept(bench):
    ranks = [Stream(rank, 2) for rank in range(2)]
    for rank in ranks:
        for step in range(3):
            save(rank.log(step, x=1.0), step)
        bench.send(rank)
    bench.send(save(save(save(save(ranks[0], 2), 2, ["best"]), 2, score=1), 0))
    assert [(file.version, file.aliases, file.metadata) for file in listed(bench)] == [
        *((n, [], {}) for n in range(3)),
        (2, ["best"], {}),
        (2, [], {"score": 1}),
        (3, [], {}),
    ]


def test_a_resumed_runs_checkpoints_are_at_the_steps_of_its_curve(bench):
    for attempt in range(2):
        stream = Stream(0, 1, started=1.0 + 100 * attempt)
        for step in range(3):
            stream.add(Values, step, 1.0, {"x": 1.0}, True)
        bench.send(save(stream, attempt))
    bench.send(save(stream, 2))
    assert [file.step for file in listed(bench)] == [2, 5, 5]


def test_an_artifact_that_a_released_version_stored_is_listed_without_a_step(bench):
    old = msgspec.msgpack.encode([6, 0, 1.0, "net", [Blob("1" * 64, 3, "a")], "model", ["best"], {"epoch": 1}])
    bench.journal._tables["files"].put([(1, "net", 0, 0, old)])
    file = only(listed(bench))
    assert (file.version, file.step, file.aliases, file.sha256) == (0, None, ["best"], "1" * 64)
