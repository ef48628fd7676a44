"""The store on a full disk, with bad pages, and under two processes at once."""

import contextlib
import hashlib
import os
import random
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest
from msgspec.structs import replace

from ranklog._base.errors import RanklogError
from ranklog_sidecar.store import Store, retention
from ranklog_sidecar.store.journal import Journal, JournalError, file, schema
from tests.support.lab import eventually, only
from tests.support.wire import Bench, Stream

FORMAT_1 = Path(__file__).parents[2] / "fixtures/format1/home/runs"
PAGE = 4096
STEPS = [(step, step / 2) for step in range(300)]


def store_run(lab, **config):
    """An ended run named `run`, with no backend."""
    (run := Store(lab.home.prepare()).place("_local", "run")).make("run")
    bench, stream = Bench(run.journal), Stream(0, 1).config(**config)
    for step, value in STEPS:
        stream.log(step, x=value)
    bench.send(stream.end()).send(after=100).journal.close()
    return run


def store_old_run(lab):
    shutil.copytree(FORMAT_1, lab.home.prepare().runs, dirs_exist_ok=True)
    return only(Store(lab.home).visible_to())


def leave_a_wal(run):
    """As a killed daemon does: the last commit, which renames the run, is in the WAL alone."""
    with contextlib.closing(Journal(run.journal, writable=True)) as journal:
        with journal.transaction():
            state = journal.state()
            state.spec = replace(state.spec, name="renamed")
            journal.save_state(state)
        copies = f"{run.path}-copy"
        shutil.copytree(run.path, copies)
    shutil.rmtree(run.path)
    os.rename(copies, run.path)
    os.truncate(f"{run.journal}-shm", 0)  # its blocks would make room


def fill(disk, *, files=False):
    with open(disk / "ballast", "ab", buffering=0) as ballast, pytest.raises(OSError, match="No space"):  # noqa: PT012
        while True:
            ballast.write(bytes(PAGE))
    if files:  # as on a full XFS, where not even an empty file can be made
        used = (status := os.statvfs(disk)).f_files - status.f_ffree
        subprocess.run(["mount", "-o", f"remount,nr_inodes={used}", disk], check=True)
        with pytest.raises(OSError, match="No space"):
            (disk / "empty").touch()


@pytest.mark.parametrize("files", [False, True], ids=["no-blocks", "no-files"])
@pytest.mark.parametrize("wal", [False, True], ids=["closed", "left-over-wal"])
def test_a_full_disk_is_read_exported_and_freed(lab, small_disk, wal, files):
    run = store_run(lab)
    if wal:
        leave_a_wal(run)
    name = "renamed" if wal else "name"
    fill(small_disk, files=files)
    assert [(each["name"], each["state"]) for each in lab.runs()] == [(name, "finished")]
    assert (lab.show(name)["summary"], lab.series("run", "x")) == ({"x": 149.5}, STEPS)
    assert "x=149.5" in lab.read("status")
    lab.read("snapshot", "run", lab.work / "run.ranklog")
    with contextlib.closing(Journal(lab.work / "run.ranklog")) as exported:
        assert (exported.state().spec.name, len(list(exported.entries_after(0)))) == (name, len(STEPS))
    assert lab.read("gc", "--local", "--dry-run") == lab.read("gc", "--local") == "run\n"
    assert list(lab.home.runs.glob("*/*")) == []
    (small_disk / "room").write_bytes(bytes(PAGE))


@pytest.mark.parametrize("files", [False, True], ids=["no-blocks", "no-files"])
def test_a_spool_that_a_full_disk_holds_up_stops_no_read_and_arrives_after_gc(lab, small_disk, files):
    store_run(lab, large=["x" * 50_000] * 20)
    shutil.copytree(FORMAT_1.with_name("spools"), lab.home.spools, dirs_exist_ok=True)
    fill(small_disk, files=files)
    assert lab.cli("gc", "--local").stdout == "run\n"
    if files:
        subprocess.run(["mount", "-o", "remount,nr_inodes=1000", small_disk], check=True)
    assert lab.series("spooled", "x") == [(0, 1.5), (1, 2.5)]


def test_a_daemon_on_a_full_disk_answers_reads_and_takes_data_again_after_gc(lab, small_disk):
    store_run(lab, large=["x" * 50_000] * 20)
    env = lab.listen("tcp")
    env |= {"RANKLOG_TOKEN": lab.cli("user", "add", "boss", "--admin").stdout.strip(), "RANKLOG_HOME": lab.path / "job"}
    fill(small_disk)
    job = lab.python("run = ranklog.init(id='late')\nrun.log({'x': 1})\nreport(run.flush(600))", **env)
    eventually(lambda: "refused" in job.stderr)
    assert (lab.show("run", **env)["state"], lab.series("run", "x", **env)) == ("finished", STEPS)
    assert lab.cli("gc", "--local").stdout == "run\n"
    assert (job.wait().reports, lab.series("late", "x")) == ([True], [(0, 1)])


def test_a_read_that_could_take_no_lock_notices_a_writer(lab, small_disk):
    run = store_run(lab)
    fill(small_disk, files=True)
    with contextlib.closing(Journal(run.journal)) as reader:
        (small_disk / "ballast").unlink()
        subprocess.run(["mount", "-o", "remount,nr_inodes=1000", small_disk], check=True)
        with contextlib.closing(Journal(run.journal, writable=True)) as writer:
            writer.save_state(replace(writer.state(), settled=False))
            with pytest.raises(JournalError, match="changed while it was read"), reader.transaction():
                reader.state()


def test_a_snapshot_to_a_full_disk_names_that_file_and_leaves_nothing(lab, small_disk):
    store_run(lab)
    fill(small_disk)
    with pytest.raises(RanklogError, match=r"cannot write .*out\.ranklog: database or disk is full"):
        lab.read("snapshot", "run", small_disk / "out.ranklog")
    assert list(small_disk.glob("*out.ranklog*")) == []


def test_a_locked_journal_and_a_newer_one_are_not_called_damaged(lab, monkeypatch):
    run = store_run(lab)
    monkeypatch.setattr(file, "_LOCK_WAIT", 0)

    def verdicts():
        return only(lab.runs())["state"], only(list(retention.collect(lab.home, 1e12, local=True, dry_run=False)[1]))

    with contextlib.closing(sqlite3.connect(run.journal)) as db:
        db.executescript(f"PRAGMA locking_mode = EXCLUSIVE; PRAGMA user_version = {schema.FORMAT + 1}")
        assert verdicts() == ("unreadable", f"cannot use {run.journal}: database is locked")
    state, reason = verdicts()
    assert (state, reason.endswith("upgrade it")) == ("unreadable", True)


def spoil(run, marker):
    """Zero the page that holds the marker."""
    data = bytearray(run.journal.read_bytes())
    start = data.rindex(marker) // PAGE * PAGE
    data[start : start + PAGE] = bytes(PAGE)
    run.journal.write_bytes(data)


@pytest.mark.parametrize("marker", [b"\x28\xb5\x2f\xfd", b"the end"], ids=["zstd-block", "end-of-a-long-record"])
def test_a_bad_page_in_the_middle_stops_snapshot_and_gc_and_fails_doctor(lab, marker):
    run = store_run(lab, long=[*range(5000), "the end"])
    assert "ok   journals  1 read whole" in lab.read("doctor")
    spoil(run, marker)
    assert only(lab.runs())["state"] == "finished"  # the list reads one page
    with pytest.raises(RanklogError, match=r"journal\.db is damaged.*Nothing was saved"):
        lab.read("snapshot", "run", lab.work / "run.ranklog")
    assert list(lab.work.iterdir()) == []
    assert lab.read("gc", "--local", "--dry-run") == lab.read("gc", "--local") == ""
    assert f"FAIL journals  {run.journal} is damaged" in lab.cli("doctor", code=1).stdout


def test_a_snapshot_is_not_saved_with_a_file_that_sync_would_refuse(lab):
    run = store_run(lab)
    content = random.Random(0).randbytes(3 * 2**20)
    run.blobs.directory.mkdir()
    (blob := run.blobs.path(hashlib.sha256(content).hexdigest())).write_bytes(content)
    lab.read("snapshot", "run", saved := lab.work / "run.ranklog")
    earlier = saved.read_bytes()
    blob.write_bytes(content[:-1])
    with pytest.raises(RanklogError, match="does not match its hash"):
        lab.read("snapshot", "run", saved)
    assert saved.read_bytes() == earlier


def test_no_command_that_reads_or_keeps_a_journal_changes_it(lab):
    run = store_old_run(lab)
    before = run.journal.read_bytes()
    assert lab.read("gc", "--dry-run") == "stored\n"
    assert lab.read("gc", "--older-than", 1e6) == ""
    for command in (["doctor"], ["status"], ["sync"], ["wait"], ["snapshot", "stored", lab.work / "run.ranklog"]):
        lab.read(*command)
    assert run.journal.read_bytes() == before
    assert list(run.path.glob("journal.db-*")) == []


def test_gc_keeps_a_run_that_is_resumed_while_it_checks(lab, monkeypatch):
    run = store_run(lab)
    source = """
        from pathlib import Path
        from msgspec.structs import replace
        from ranklog_sidecar.store.journal import Journal
        journal = Journal(Path(sys.argv[1]), writable=True)
        touch("open")
        wait_for("locking")
        journal.save_state(replace(journal.state(), settled=False))
    """
    lab.python(source, run.journal)
    lab.wait_for("open")
    wait = file.until

    def resume_first(take, timeout):
        assert not take()
        lab.touch("locking")
        return wait(take, 600)

    monkeypatch.setattr(file, "until", resume_first)
    assert retention.collect(lab.home, 1e12, local=True, dry_run=False) == ([], {"still running": 1})


def test_a_journal_that_another_process_upgrades_first_is_not_upgraded_twice(lab, monkeypatch):
    run, rivals, connect = store_old_run(lab), [], sqlite3.connect
    source = "import sys, pathlib, ranklog_sidecar.store.journal as j\n"
    source += "j.Journal(pathlib.Path(sys.argv[1]), writable=True)"

    def let_a_rival_go_first(statement):
        if "BEGIN IMMEDIATE" in statement and not rivals:  # the old format has been read, and the lock is not yet taken
            rivals.append(subprocess.run([sys.executable, "-c", source, run.journal]).returncode)

    def traced(*args, **options):
        (db := connect(*args, **options)).set_trace_callback(let_a_rival_go_first)
        return db

    monkeypatch.setattr(sqlite3, "connect", traced)
    Journal(run.journal, writable=True).close()
    with contextlib.closing(connect(run.journal)) as db:
        assert (rivals, db.execute("PRAGMA user_version").fetchone()) == ([0], (schema.FORMAT,))
    assert run.state().spec.id == "stored"
