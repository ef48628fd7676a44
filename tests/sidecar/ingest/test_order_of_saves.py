"""Versions follow the calls, whenever their records and their content arrive."""

import itertools

import pytest
from msgspec import structs

from ranklog._contract.records import Blob, Files
from ranklog_sidecar.read import versions
from tests.support.wire import Bench, Stream

KINDS = pytest.mark.parametrize("type", ["model", None])


def save(stream, letter, type="model", name="net", aliases=()):
    return stream.add(Files, name, [Blob(letter * 64, 0, name)], type, list(aliases))


def upload(bench, letters):
    (directory := bench.path.parent / "blobs").mkdir(exist_ok=True)
    for letter in letters:
        (directory / (letter * 64)).touch()
    return bench


def shown(bench):
    return "".join(view.sha256[0] for view in versions.of_files(bench.journal, bench.reader.roster))


def exported(bench, *, contested=False):
    return "".join(
        each.record.files[0].sha256[0] for each in bench.journal.files_after(0) if each.contested == contested
    )


def newest(bench):
    return versions.find(bench.journal, bench.reader.roster, "net", None)[0].sha256[0]


@KINDS
def test_a_checkpoint_that_comes_back_is_the_newest(lab, type):
    source = """
        import pathlib
        run = ranklog.init(id="r")
        for content in (b"best", os.urandom(30 << 20), b"best"):
            pathlib.Path("model.pt").write_bytes(content)
            run.log_artifact("model.pt", "net") if sys.argv[1] == "model" else run.log_file("model.pt", "net")
            if content == b"best":
                run.flush(300)
    """
    lab.python(source, type).wait()
    assert [file["size"] for file in lab.show("r")["files"]] == [4, 30 << 20, 4]
    lab.read("download", "r", "net", "--to", lab.path / "got")
    assert [path.read_bytes() for path in (lab.path / "got").iterdir()] == [b"best"]


@KINDS
def test_a_save_waits_for_the_content_of_earlier_ones_across_a_restart(bench, type):
    stream = Stream(0, 1)
    for letter in "ab" + "ca" * 20:
        save(stream, letter, type)
    assert exported(upload(bench, "ac").send(stream)) == "a"
    bench.restart()
    assert exported(upload(bench, "b").send(stream)) == shown(bench) == "ab" + "ca" * 20


def test_files_of_other_names_keep_their_places_too(bench):
    stream = save(save(Stream(0, 1), "a", name="first"), "b", name="second")
    assert exported(upload(bench, "b").send(stream)) == ""
    assert exported(upload(bench, "a").send(stream)) == "ab"


def test_content_that_is_lost_holds_nothing_up(bench):
    stream = save(save(Stream(0, 1), "a"), "b")
    (stream.position,) = upload(bench, "bc").recorder.commit(
        [structs.replace(stream.batch(), uploaded=True)], bench.now
    )
    assert exported(bench) == "b"
    assert exported(bench.send(save(stream, "c"))) == "bc"


@KINDS
def test_an_earlier_attempts_late_save_does_not_become_the_newest(bench, type):
    old = save(save(Stream(0, 1, started=1), "a", type), "b", type, aliases=["best"])
    new = save(save(Stream(0, 1, started=50), "c", type, aliases=["best"]), "d", type)
    upload(bench, "acd").send(old).send(new)
    upload(bench, "b").send(old.end("vanished", 9))
    assert (shown(bench), newest(bench)) == ("abcd", "d")
    assert exported(bench) == "acdbcd"  # so that a backend gives `best` and `latest` back


def test_a_clock_that_is_set_back_changes_no_order(bench):
    stream = Stream(0, 1)
    for letter, time in zip("abc", (30, 10, 20), strict=True):
        stream.add(Files, "net", [Blob(letter * 64, 0, "net")], "model", time=time)
    assert exported(upload(bench, "abc").send(stream)) == shown(bench) == "abc"


@KINDS
def test_ranks_that_all_save_count_once_whoever_comes_first_each_time(tmp_path, type):
    for turn, firsts in enumerate(itertools.product((0, 1), repeat=3)):
        bench = upload(Bench(tmp_path / f"{turn}.db"), "ab")
        ranks = [Stream(rank, 2) for rank in range(2)]
        for step, (letter, first) in enumerate(zip("aba", firsts, strict=True)):
            for rank in (ranks[first], ranks[1 - first]):
                bench.send(save(rank.log(step, x=1.0), letter, type))
        assert (shown(bench), exported(bench), newest(bench)) == ("aba", "aba", "a"), firsts


@pytest.mark.parametrize("first", [0, 1])
def test_a_file_that_differs_between_ranks_is_rank_0s_and_the_others_is_kept_apart(bench, first):
    ranks = [Stream(rank, 2) for rank in range(2)]
    for step, letters in enumerate(["ab", "cd", "ee"]):
        for rank in (first, 1 - first):
            upload(bench, letters).send(save(ranks[rank].log(step, x=1.0), letters[rank], None))
    assert (exported(bench)[-3:], exported(bench, contested=True), newest(bench)) == ("ace", "bde", "e")
    assert sorted(shown(bench)) == list("abcdee")
