"""`ranklog gc` asks at a terminal, and removes only what ranklog made."""

import os
import pty
import subprocess

import pytest

from ranklog._base import claims
from ranklog._contract.protocol import Destination
from ranklog_sidecar.store import Store
from ranklog_sidecar.store.progress import Progress
from tests.support.lab import RANKLOG
from tests.support.wire import Bench, Stream


def store_run(lab, id, *, lacking=None, whole_rows=False):
    """It is sent to W&B and Comet. The one named in `lacking` has refused a value."""
    (run := Store(lab.home.prepare()).place("_local", id)).make(id)
    bench = Bench(run.journal, whole_rows=whole_rows)
    bench.send(Stream(0, 1).log(0, x=1).end())
    bench.recorder.redirect(dict.fromkeys(("wandb", "comet"), Destination()))
    state = bench.send(after=100).send(after=100).state
    bench.journal.close()
    for name in state.spec.backends:
        done = Progress(state.uid, Destination(), backend=name, position=1, closed=(state.counts.revision, True))
        if name == lacking:
            done.ledger.tally("it was refused").add_values(1, first=1, last=1)
        done.save(run)
    return run


def at_a_terminal(lab, *options, answer, before_answering=lambda: None):
    screen, terminal = pty.openpty()
    with subprocess.Popen([*RANKLOG, "gc", *options], env=lab.env, stdin=terminal, stderr=terminal) as gc:
        os.close(terminal)
        shown = b""
        with pytest.raises(OSError, match="Input/output"):  # noqa: PT012
            while True:
                shown += os.read(screen, 4096)
                if answer and b"[y/N]" in shown:
                    before_answering()
                    os.write(screen, answer)
                    answer = b""
    os.close(screen)
    return gc.returncode, shown.decode()


def ids(lab):
    return sorted(run.id for run in Store(lab.home).own())


def test_at_a_terminal_it_deletes_only_what_it_listed_and_only_after_a_yes(lab):
    store_run(lab, "whole")
    store_run(lab, "partial", lacking="comet")
    code, shown = at_a_terminal(lab, "--local", answer=b"\n")
    assert (code, ids(lab)) == (1, ["partial", "whole"])
    assert ("(whole) of project" in shown, shown.count("its only whole copy"), "Delete 2 runs" in shown) == (
        True,
        1,
        True,
    )

    code, shown = at_a_terminal(lab, answer=b"y\n", before_answering=lambda: store_run(lab, "later"))
    assert (code, ids(lab)) == (0, ["later", "partial"])
    assert "kept 1: part of the run is only in the journal" in shown
    assert (at_a_terminal(lab, "--yes", answer=b"")[0], ids(lab)) == (0, ["partial"])


def test_it_keeps_a_run_that_holds_what_another_machine_went_on_without(lab):
    (store_run(lab, "r").path / "left-behind-0123.ranklog").touch()
    assert (lab.read("gc"), lab.read("gc", "--local")) == ("", "r\n")


def test_it_sweeps_only_what_has_a_name_of_ours(lab):
    home = lab.home.prepare()
    spool = "123-0123456789abcdef-0"
    ours = [home.secrets / spool, home.spools / f".{spool}", home.claims / claims.name_of("any")]
    theirs = [home.secrets / "id_rsa", home.spools / ".gitkeep", home.claims / "insurance.pdf"]
    for path in (*ours, *theirs):
        path.touch()
        os.utime(path, (0, 0))
    lab.read("gc")
    assert [path for path in (*ours, *theirs) if path.exists()] == theirs


def test_an_intercepted_run_that_was_sent_with_no_ledger_is_kept(lab):
    store_run(lab, "native")
    store_run(lab, "uncounted", whole_rows=True)
    counted = store_run(lab, "counted", whole_rows=True)
    for name in ("wandb", "comet"):
        done = Progress.load(counted, counted.state(), name)
        done.is_counted = True
        done.save(counted)
    assert "did not count what it left out" in lab.cli("gc").stderr
    assert ids(lab) == ["uncounted"]
