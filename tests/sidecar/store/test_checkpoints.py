"""Large files: one copy on the way, a bounded cache once they have arrived, and a wait where there is no room."""

import hashlib
import os
import re
import shutil
import stat
from types import SimpleNamespace

import pytest

from ranklog._contract.limits import GIB, MIB, Limits
from ranklog._contract.protocol import Upload
from ranklog._contract.records import Blob
from ranklog._spool import contents
from ranklog_sidecar.cli.checking import disk_check
from ranklog_sidecar.export import reclaiming
from ranklog_sidecar.store import Blobs, RunDir, uploads
from ranklog_sidecar.store.file_cache import Holdings, is_safe_elsewhere, trim
from tests.support.lab import eventually, only, under

SAVES = """
    run = ranklog.init(id="r", project="p")
    for epoch in range(3):
        with open("model.pt", "wb") as file:
            file.write(bytes([epoch]) * 2**20)
        {call}
    os.remove("model.pt")
    wait_for("checked")
"""
ARTIFACT, FILE = 'run.log_artifact("model.pt", "model", "model")', 'run.log_file("model.pt")'
EPOCHS = [bytes([epoch]) * MIB for epoch in range(3)]


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def large_contents(folder):
    """Whatever their names, so that a link which an exporter has left counts too."""
    found = set()
    for path in under(folder, "*"):
        try:
            if path.is_file() and (content := path.read_bytes()) in EPOCHS:
                found.add(EPOCHS.index(content))
        except FileNotFoundError:
            pass
    return found


@pytest.mark.parametrize(
    ("backend", "call"),
    [
        ("wandb", ARTIFACT),
        ("comet", ARTIFACT),
        pytest.param("mlflow", ARTIFACT, marks=pytest.mark.long),
    ],
)
def test_a_live_run_keeps_only_a_bounded_cache_of_what_its_backend_holds(lab, request, backend, call):
    request.getfixturevalue(backend)
    shared = lab.path / "shared"
    lab.env |= {"RANKLOG_FILE_CACHE": "1.5 MiB", "RANKLOG_SHARED": str(shared), "RANKLOG_BACKENDS": backend}
    job = lab.python(SAVES.format(call=call))
    eventually(lambda: len(lab.peek("r").get("files", ())) == 3 and len(large_contents(lab.home.path)) == 1)
    eventually(lambda: under(shared, "journal.db") and not large_contents(shared))
    assert lab.peek("r")["state"] == "running"
    lab.touch("checked")
    job.wait()
    lab.wait()

    assert large_contents(lab.home.path) == {2}
    assert [file["sha256"] for file in lab.show("r")["files"]] == list(map(sha256, EPOCHS))
    assert lab.show("r")["backends"][backend]["only_in_journal"] == []
    lab.cli("verify", "r")
    name = "model"
    lab.read("download", "r", name, "--to", lab.path / "newest")
    assert (lab.path / "newest/model.pt").read_bytes() == EPOCHS[2]
    refusal = lab.cli("download", "r", name, "--version", 0, code=1).stderr
    assert f"sent to {backend} at {lab.show('r')['backends'][backend]['url']}" in refusal


@pytest.mark.parametrize("backend", ["wandb", "comet"])
def test_a_plain_file_that_its_backend_writes_over_is_never_evicted(lab, request, backend):
    request.getfixturevalue(backend)
    lab.touch("checked")
    last = """
    open("last.pt", "wb").write(bytes(2**20 + 1))
    run.log_artifact("last.pt", "last", "model")
"""
    lab.python(SAVES.format(call=FILE) + last, RANKLOG_FILE_CACHE=0, RANKLOG_BACKENDS=backend).wait()
    lab.wait()
    eventually(
        lambda: not list(lab.home.runs.glob(f"*/*/blobs/{sha256(bytes(MIB + 1))}"))
    )  # the cache has been trimmed
    for version, content in enumerate(EPOCHS):
        lab.read("download", "r", "model.pt", "--version", version, "--to", lab.path / "again")
        assert (lab.path / "again/model.pt").read_bytes() == content


NUMBERED = {
    "native": ("run = ranklog.init(id='r')", "run.log_file(name)"),
    "wandb": ("ranklog.intercept(); import wandb; run = wandb.init(id='r')", "run.save(name, policy='now')"),
    "comet": ("ranklog.intercept(); import comet_ml; run = comet_ml.start()", "run.log_asset(name, overwrite=True)"),
}
ONE_NAME_COMES_AGAIN = """
    {0}
    def save(name, epoch):
        with open(name, "wb") as file:
            file.write(bytes([epoch]) * 2**20)
        {1}
    save("epoch0.pt", 0)
    save("epoch1.pt", 1)
    wait_for("evicted")
    save("epoch0.pt", 2)
    wait_for("checked")
"""


def fail_downloads(server, status):
    faults, call = (server.fail, "download") if hasattr(server, "fail") else (server.faults, "get-asset")
    faults[call] = status
    return faults


def downloads(server):
    return server.calls.count("download") if hasattr(server, "fail") else server.hits["experiment/asset/get-asset"]


@pytest.mark.parametrize("backend", ["wandb", "comet"])
@pytest.mark.parametrize("allows_downloads", [True, False])
def test_a_plain_file_is_evicted_only_if_its_backend_would_give_it_back(lab, request, backend, allows_downloads):
    server = request.getfixturevalue(backend)
    if not allows_downloads:
        fail_downloads(server, 403)
    script = """
        run = ranklog.init(id="r")
        open("plain.pt", "wb").write(bytes([0]) * 2**20)
        run.log_file("plain.pt")
        open("model.pt", "wb").write(bytes([1]) * 2**20)
        run.log_artifact("model.pt", "model", "model")
    """
    lab.python(script, RANKLOG_FILE_CACHE=0, RANKLOG_BACKENDS=backend).wait()
    lab.wait()
    eventually(lambda: large_contents(lab.home.path) == (set() if allows_downloads else {0}))
    assert (downloads(server) > 0, lab.show("r")["backends"][backend]["state"]) == (True, "delivered")


def plain_files(server):
    if hasattr(server, "fail"):
        return server.runs["r"].files
    uploads = only(server.experiments.values()).uploads
    return {upload["fileName"]: server.contents[upload["sha256"]] for upload in uploads}


@pytest.mark.parametrize("backend", ["wandb", "comet"])
def test_with_no_room_to_fetch_it_back_a_first_content_gets_another_name_at_the_backend(
    lab, request, small_disk, backend
):
    server = request.getfixturevalue(backend)
    job = lab.python(ONE_NAME_COMES_AGAIN.format(*NUMBERED["native"]), RANKLOG_FILE_CACHE=0, RANKLOG_BACKENDS=backend)
    eventually(lambda: len(lab.peek("r").get("files", ())) == 2 and not large_contents(lab.home.path))
    (small_disk / "filler").write_bytes(bytes(shutil.disk_usage(small_disk).free - 3 * MIB // 2))
    lab.touch("evicted")
    lab.touch("checked")
    job.wait()
    lab.wait()
    files = plain_files(server)
    assert (files["earlier-files/v0/epoch0.pt"], files["epoch0.pt"]) == (EPOCHS[0], EPOCHS[2])
    assert "under earlier-files/" in lab.cli("download", "r", "epoch0.pt", "--version", 0, code=1).stderr
    assert lab.cli("download", "r", "epoch1.pt", code=1).stderr.endswith("download it from there\n")
    lab.cli("verify", "r")


@pytest.mark.parametrize("backend", ["wandb", "comet"])
@pytest.mark.parametrize("has_room", [True, False])
def test_other_content_under_that_name_is_neither_put_back_nor_set_aside(lab, request, small_disk, backend, has_room):
    server = request.getfixturevalue(backend)
    job = lab.python(ONE_NAME_COMES_AGAIN.format(*NUMBERED["native"]), RANKLOG_FILE_CACHE=0, RANKLOG_BACKENDS=backend)
    eventually(lambda: len(lab.peek("r").get("files", ())) == 2 and not large_contents(lab.home.path))
    if backend == "wandb":
        server.runs["r"].files["epoch0.pt"] = EPOCHS[1]
    else:
        server.contents[sha256(EPOCHS[0])] = EPOCHS[1]
    if not has_room:
        (small_disk / "filler").write_bytes(bytes(shutil.disk_usage(small_disk).free - 3 * MIB // 2))
    lab.touch("evicted")
    lab.touch("checked")
    job.wait()
    lab.wait()
    assert large_contents(lab.home.path) <= {2}
    files = plain_files(server)
    assert (files["epoch0.pt"], "earlier-files/v0/epoch0.pt" in files) == (EPOCHS[2], False)


LENT_EACH_TIME = """
    run = ranklog.init(id="r")
    for epoch in (0, 1, 2):
        open("last.pt", "wb").write(bytes([epoch]) * 12 * 2**20)
        run.log_file("last.pt")
"""


def epochs_at(server):
    return {name: set(content) for name, content in plain_files(server).items() if name.endswith("last.pt")}


@pytest.mark.parametrize("backend", ["wandb", "comet"])
def test_a_file_that_is_lent_at_every_save_keeps_all_its_versions_at_the_backend(lab, request, small_disk, backend):
    server = request.getfixturevalue(backend)
    lab.python(LENT_EACH_TIME, RANKLOG_BACKENDS=backend).wait()
    lab.wait()
    earlier = {f"earlier-files/v{epoch}/last.pt": {epoch} for epoch in range(2)}
    assert epochs_at(server) == earlier | {"last.pt": {2}}
    assert "under earlier-files/" in lab.cli("download", "r", "last.pt", "--version", 1, code=1).stderr
    lab.cli("verify", "r")


@pytest.mark.parametrize("backend", ["wandb", "comet"])
def test_a_key_that_may_not_download_still_sends_the_newest_of_a_lent_file(lab, request, small_disk, backend):
    server = request.getfixturevalue(backend)
    fail_downloads(server, 403)
    lab.python(LENT_EACH_TIME, RANKLOG_BACKENDS=backend).wait()
    lab.wait()
    assert epochs_at(server) == {"last.pt": {2}}
    assert "did not let it be downloaded" in lab.cli("show", "r").stdout
    assert "a later version takes its place" in lab.cli("download", "r", "last.pt", "--version", 1, code=1).stderr


@pytest.mark.parametrize(
    ("backend", "script"), [("wandb", "native"), ("comet", "native"), ("wandb", "wandb"), ("comet", "comet")]
)
def test_plain_files_with_a_name_each_are_a_cache_and_one_is_fetched_back_before_it_is_written_over(
    lab, request, backend, script
):
    server = request.getfixturevalue(backend)
    job = lab.python(ONE_NAME_COMES_AGAIN.format(*NUMBERED[script]), RANKLOG_FILE_CACHE=0, RANKLOG_BACKENDS=backend)
    id = only(eventually(lab.runs))["id"]
    eventually(lambda: {"epoch0.pt", "epoch1.pt"} <= {file["name"] for file in lab.peek(id).get("files", ())})
    eventually(lambda: not large_contents(lab.home.path))
    before = downloads(server)
    faults = fail_downloads(server, 403 if script == "wandb" else 503)
    lab.touch("evicted")
    eventually(lambda: downloads(server) > before)
    faults.clear()
    lab.touch("checked")
    job.wait()
    lab.wait()
    assert large_contents(lab.home.path) == {0, 2}
    lab.read("download", id, "epoch0.pt", "--version", 0, "--to", lab.path / "again")
    assert (lab.path / "again/epoch0.pt").read_bytes() == EPOCHS[0]
    lab.cli("verify", id)


@pytest.mark.parametrize("chunks", [[], [b"fir"], [b"wor", b"st"], [b"wor", b"st", b"!"], [b"fir", b"st!"]])
def test_other_content_is_cut_short_of_the_size_that_was_announced(chunks):
    passed = []
    with pytest.raises(reclaiming.OtherContentError):
        passed.extend(reclaiming.checked_as_they_pass(chunks, Blob(sha256(b"first"), 5, "name")))
    assert len(b"".join(passed)) < 5


def test_a_version_that_a_stalled_worker_has_left_in_the_cache_outlasts_the_upload_over_it(lab, monkeypatch):
    lab.touch("checked")
    lab.python(SAVES.format(call=FILE), RANKLOG_BACKENDS="none").wait()
    lab.wait()
    lab.cli("stop")
    run = RunDir(only(lab.home.runs.glob("*/r-*")))
    with run.reading() as journal:
        saves = list(journal.files_after(0))
    run.blobs.confirm(sha256(EPOCHS[0]))
    monkeypatch.setattr(reclaiming, "_FOR_THE_WORKER", 0.0)
    target = SimpleNamespace(saves=lambda name: saves, blobs=run.blobs)
    connection = SimpleNamespace(target=target, fetch=lambda save: [EPOCHS[saves.index(save)]])
    progress = SimpleNamespace(ledger=SimpleNamespace(files=set()))

    reclaiming.before_upload(saves[1], run, connection, progress)
    trim(lab.home.runs, most=0)  # as any other run's worker may
    assert large_contents(lab.home.path) == {0, 1, 2}


def save_again_after_each_eviction(lab, backends):
    lab.env |= {"RANKLOG_FILE_CACHE": "0", "RANKLOG_BACKENDS": backends}
    job = lab.python(SAVES.format(call=FILE + "; wait_for(f'evicted{epoch}')"))
    for epoch in range(3):
        eventually(lambda: len(lab.peek("r").get("files", ())) > epoch and not large_contents(lab.home.path))  # noqa: B023
        lab.touch(f"evicted{epoch}")
    lab.touch("checked")
    job.wait()
    lab.wait()


def test_mlflow_keeps_an_earlier_version_of_a_file_that_has_left_the_cache(lab, mlflow):
    save_again_after_each_eviction(lab, backends="mlflow")
    assert lab.show("r")["backends"]["mlflow"]["only_in_journal"] == []
    lab.cli("verify", "r")


def test_a_version_that_mlflow_keeps_is_not_fetched_back_for_another_backend(lab, mlflow, comet):
    save_again_after_each_eviction(lab, backends="mlflow,comet")
    assert (downloads(comet), plain_files(comet)) == (1, {"model.pt": EPOCHS[2]})  # the one is the trial
    advice = lab.cli("download", "r", "model.pt", "--version", 1, code=1).stderr
    assert ("mlflow at" in advice, "comet at" in advice) == (True, False)


def test_an_only_copy_is_never_evicted_and_is_published(lab, wandb):
    wandb.fail["artifact"] = "hang"
    lab.env |= {"RANKLOG_FILE_CACHE": "0", "RANKLOG_SHARED": str(lab.path / "shared"), "RANKLOG_PUBLISH_EVERY": "0"}
    job = lab.python(SAVES.format(call=ARTIFACT))
    eventually(lambda: "artifact" in wandb.calls and large_contents(lab.path / "shared") == {0, 1, 2})
    assert large_contents(lab.home.path) == {0, 1, 2}
    assert any(re.fullmatch(r"3\.\d MB in media, and files that no .*", line) for line in disk_check.describe(lab.home))
    wandb.fail.clear()
    eventually(lambda: not large_contents(lab.home.path) and not large_contents(lab.path / "shared"))
    lab.touch("checked")
    job.wait()
    assert [each["files"]["model.pt"] for each in wandb.artifacts if each["committed"]] == EPOCHS
    assert "lacks the content of 3 of the run's files" in lab.cli("snapshot", "r", "r.ranklog").stderr


HOLDS, AWAITS, REFUSES = Holdings(2, set()), Holdings(1, set()), Holdings(2, {1, 2})


@pytest.mark.parametrize(
    ("saves", "backends", "is_safe"),
    [
        ([1, 2], [HOLDS, HOLDS], True),
        ([1], [HOLDS, AWAITS], True),
        ([1, 2], [HOLDS, AWAITS], False),
        ([2], [HOLDS, REFUSES], True),
        ([2], [REFUSES], False),
        ([1], [], False),
    ],
)
def test_content_is_a_cache_only_if_a_backend_holds_it_and_none_awaits_it(saves, backends, is_safe):
    assert is_safe_elsewhere(saves, backends) == is_safe


LENDS = """
    import hashlib
    {opening}
    with open("model.pt", "wb") as file:
        file.write(content := os.urandom(12 * 2**20))
    os.chmod("model.pt", 0o644)
    {call}
    report([hashlib.sha256(content).hexdigest(), os.stat("model.pt").st_mode])
    {then}
"""
NATIVE = "run = ranklog.init(id='r')"
INTERCEPTED = "ranklog.intercept(); import wandb; run = wandb.init(id='r')"
IMMUTABLE = (
    "model = wandb.Artifact('m', 'model'); model.add_file('model.pt', policy='immutable'); run.log_artifact(model)"
)


@pytest.mark.parametrize(("opening", "call"), [(NATIVE, ARTIFACT), (NATIVE, FILE), (INTERCEPTED, IMMUTABLE)])
def test_with_no_room_for_a_copy_the_call_waits_for_the_upload(lab, small_disk, wandb, opening, call):
    job = lab.python(LENDS.format(opening=opening, call=call, then="open('model.pt', 'wb').close()")).wait()
    lab.wait()
    digest, mode = only(job.reports)
    files = wandb.runs["r"].files if call == FILE else only(wandb.artifacts)["files"]
    assert (sha256(files["model.pt"]), stat.S_IMODE(mode)) == (digest, 0o644)
    assert (lab.show("r")["files"][0]["sha256"], lab.show("r")["dropped"]) == (digest, {})
    assert "no room for a copy" in job.stderr


def test_with_no_room_and_no_backend_the_run_refers_to_the_file_and_says_so(lab, small_disk):
    job = lab.python(LENDS.format(opening=NATIVE, call=FILE, then="")).wait()
    assert ("only refers to your file" in job.stderr, lab.show("r")["dropped"]) == (True, {"not_copied": 1})
    lab.read("download", "r", "model.pt", "--to", lab.path / "again")
    assert sha256((lab.path / "again/model.pt").read_bytes()) == only(job.reports)[0]
    lab.read("rm", "r", "--yes")
    assert (lab.work / "model.pt").stat().st_size == 12 * MIB


def test_a_backend_in_trouble_does_not_hold_the_call_and_still_gets_the_file(lab, small_disk, wandb):
    wandb.fail["upload"] = 403
    job = lab.python(LENDS.format(opening=NATIVE, call=FILE, then=""), RANKLOG_EXIT_WAIT=1).wait()
    assert "Leave its files as they are" in job.stderr
    wandb.fail.clear()
    lab.wait()
    assert sha256(wandb.runs["r"].files["model.pt"]) == only(job.reports)[0]


def test_a_daemon_in_the_same_home_takes_the_spools_copy_and_makes_no_second(tmp_path):
    (file := tmp_path / "model.pt").write_bytes(content := os.urandom(3 * MIB))
    (spool := tmp_path / "spools/one").mkdir(parents=True)
    blob = contents.Contents(spool / "blobs").add_large(file, "model.pt", GIB)
    file.write_bytes(b"overwritten")
    blobs, first = Blobs(tmp_path / "blobs"), Upload("r", "w", blob.sha256, blob.size, 0, content[:9], is_ticket=True)
    assert uploads.receive(blobs, first, GIB, spool.parent) == blob.size
    assert blobs.hash_for(blob.sha256) == sha256(content)
    assert blobs.checked(sha256(content)).samefile(only(contents.waiting_in(spool / "blobs")))


def test_a_sparse_file_of_a_tebibyte_is_lent_and_any_change_to_it_shows(tmp_path):
    with (file := tmp_path / "model.pt").open("wb") as opened:
        opened.truncate(2**40)
    blob = contents.Contents(tmp_path / "blobs").add_large(file, "model.pt", Limits().file_bytes)
    waiting = only(contents.waiting_in(tmp_path / "blobs"))
    assert (blob.size, contents.has_changed(waiting, waiting.stat())) == (2**40, False)
    os.utime(file, (1, 1))
    assert contents.has_changed(waiting, waiting.stat()) == waiting.is_symlink()  # a reflink is a copy


def test_one_call_keeps_all_of_20_001_keys(lab):
    lab.python("ranklog.init(id='r').log({f'layer{n}/norm': 1.0 for n in range(20_000)} | {'loss': 0.5})").wait()
    shown = lab.show("r")
    assert (len(shown["summary"]), shown["summary"]["loss"], shown["dropped"]) == (20_001, 0.5, {})
