"""Event files, as TensorBoard's own reader sees them."""

import json
import random
from collections import defaultdict

import pytest

from ranklog_sidecar.backends.tensorboard.order import Order
from ranklog_sidecar.store.journal import Entry
from tests.support.event_files import EventFiles
from tests.support.lab import NO_EXIT_WAIT, eventually, only, under


def test_each_kind_of_value_has_its_view_and_one_that_has_none_is_counted(lab, tensorboard):
    source = """
        import numpy as np
        config = {"lr": 0.1, "model": {"name": "mlp", "bias": True}}
        run = ranklog.init("digits", name="base", config=config, backends=["tensorboard"])
        run.define_metric("own", per_rank=True)
        run.log({"own": run.rank + 1.0}, step=3)
        if run.rank == 0:
            run.summary["best"] = 2
            image = ranklog.Image(np.zeros((4, 6, 3), "uint8"), caption="a cat")
            audio = ranklog.Audio(np.zeros(80), sample_rate=8000)
            weights = ranklog.Histogram([1, 1, 2, 5])
            run.log({"image": image, "audio": audio, "weights": weights, "note": "# hi"}, step=3)
            run.log({"page": ranklog.Html("<b>hi</b>"), "after": 1}, step=4)
    """
    for job in lab.ranks(source, 2):
        job.wait()
    lab.wait()
    events, shown = tensorboard.load(), lab.show()
    assert tensorboard.directory == tensorboard.root / "digits/base-job"
    assert shown["backends"]["tensorboard"]["url"] == str(tensorboard.directory)
    plugins = {"images": "image", "audio": "audio", "histograms": "weights", "text": "note/text_summary"}
    assert all(tag in events.PluginTagToContent(plugin) for plugin, tag in plugins.items())
    assert tensorboard.tensors("image")[0][1][2].startswith(b"\x89PNG")
    assert tensorboard.tensors("audio")[0][1][0].startswith(b"RIFF")
    assert sum(count for _, _, count in tensorboard.tensors("weights")[0][1]) == 4
    curves = {tag: tensorboard.tensors(tag) for tag in events.PluginTagToContent("scalars")}
    assert curves == {"own": [(3, 1.5)], "own/rank0": [(3, 1)], "own/rank1": [(3, 2)], "after": [(4, 1)]}
    assert tensorboard.session() == ("base", {"lr": 0.1, "model.name": "mlp", "model.bias": True})
    assert tensorboard.texts("image/caption") == [(3, "a cat")]
    assert json.loads(only(tensorboard.texts("ranklog/summary"))[1]) == {"best": 2}
    assert shown["dropped"] == {"tensorboard_rejected": 1}
    lab.cli("verify", "job")


def test_a_resumed_run_draws_one_curve(lab, tensorboard):
    source = """
        first, last = map(int, sys.argv[1:])
        run = ranklog.init(id="r", backends=["tensorboard"], config={"first": first})
        for step in range(first, last):
            run.log({"x": first}, step=step)
    """
    for first, last in ((0, 10), (5, 8)):
        lab.python(source, first, last).wait()
        lab.wait()
    assert tensorboard.tensors("x") == lab.series("r", "x") == [(step, 0 if step < 5 else 5) for step in range(8)]
    assert tensorboard.session()[1] == {"first": 5}
    lab.cli("verify", "r")
    file = only(tensorboard.directory.iterdir())
    file.write_bytes(file.read_bytes()[:100])
    lab.cli("verify", "r", code=1)


def test_runs_that_share_a_name_are_rows_of_their_own_in_the_hparams_tab(lab, tensorboard):
    source = """
        for lr in (0.1, 0.2):
            run = ranklog.init(id=str(lr), name="same", config={"lr": lr}, backends=["tensorboard"])
            run.log({"loss": 10 * lr})
            run.finish()
    """
    lab.python(source).wait()
    lab.wait()
    assert sorted(tensorboard.hparams_tab()) == [([0.1], [1]), ([0.2], [2])]


def test_an_id_that_comes_back_leaves_the_events_of_the_run_that_was_removed(lab, tensorboard):
    for step in (0, 1):
        lab.python(f"ranklog.init(id='r', name='r', backends=['tensorboard']).log(dict(x=1), step={step})").wait()
        lab.wait()
        lab.cli("rm", "r", "--yes")
    assert tensorboard.tensors("x") == [(0, 1), (1, 1)]


def test_the_default_directory_is_the_jobs_wherever_sync_is_run(lab):
    lab.python("os.mkdir('job'); os.chdir('job'); ranklog.init(id='r', backends=['tensorboard']).log({'x': 1})").wait()
    lab.wait()
    lab.cli("sync", "r", "--to", "tensorboard")
    assert EventFiles(lab.work).directory.parents[1] == lab.work / "job/tb_logs"


def test_a_directory_with_a_scheme_goes_through_tensorboards_own_file_systems(lab, tensorboard):
    source = "run = ranklog.init('a::b', id='r', backends=['tensorboard']); run.log({'x': 1}); wait_for('seen')"
    job = lab.python(source, RANKLOG_TENSORBOARD_DIR="nowhere://bucket/logs", **NO_EXIT_WAIT)
    assert "TensorBoard cannot use nowhere://" in eventually(lambda: lab.backend("r", "tensorboard")["error"])
    assert not under(lab.path, "nowhere:")
    lab.cli("sync", "r", "--timeout", 0.1, code=None, RANKLOG_TENSORBOARD_DIR=f"file://{tensorboard.root}")
    eventually(lambda: lab.backend("r", "tensorboard")["sent"])
    assert tensorboard.tensors("x") == [(0, 1)]
    lab.touch("seen")
    job.wait()
    lab.wait()
    assert tensorboard.texts("ranklog/state") == [(0, "finished")]
    lab.cli("verify", "r")


@pytest.mark.parametrize("delivery", ["tensorboard"], indirect=True)
def test_an_exporter_that_is_killed_in_the_middle_of_a_record_leaves_no_gap(delivery, tensorboard):
    delivery.log(range(10))
    delivery.until(lambda: delivery.view.sent == 10)
    assert len(tensorboard.tensors("x")) == 10
    delivery.kill()
    (file,) = tensorboard.directory.iterdir()
    file.write_bytes(file.read_bytes()[:-70])
    delivery.log(range(10, 20))
    delivery.end()
    delivery.finish()
    assert tensorboard.tensors("x") == [(step, step) for step in range(20)]


@pytest.mark.parametrize("seed", range(20))
def test_each_key_comes_by_step_with_its_last_value_and_without_what_a_resume_replaced(seed):
    rng, entries, wanted = random.Random(seed), [], defaultdict(dict)
    for attempt in range(1, 4):
        logged = defaultdict(dict)
        for step in range(first := rng.randrange(30), first + rng.randrange(1, 30)):
            key, step = rng.choice("ab"), step - rng.choice([0, 0, 0, 1, 5])
            logged[key][step] = number = len(entries) + 1
            entries.append(Entry(number, step, 1.0, 1.0, {key: number}, attempt=attempt))
        for key, values in logged.items():
            wanted[key] = {step: value for step, value in wanted[key].items() if step < min(values)} | values
    order = Order(entries)
    placed = [value for entry in entries for value in order.place(entry)]
    for key, values in wanted.items():
        assert [(each.step, each.value) for each in placed if each.key == key] == sorted(values.items())


def test_a_lab_daemon_writes_only_under_its_own_directory(lab, tensorboard):
    job = lab.listen("tcp") | {"RANKLOG_TENSORBOARD_DIR": lab.path / "theirs"}
    lab.python("ranklog.init('..', name='../../up', id='r', backends=['tensorboard']).log({'x': 1})", **job).wait()
    lab.wait(**job)
    assert tensorboard.directory.resolve().parents[1] == tensorboard.root / "ana"
    assert (tensorboard.tensors("x"), (lab.path / "theirs").exists()) == ([(0, 1)], False)


@pytest.mark.parametrize("mode", ["online", "offline"])
def test_a_lab_daemon_with_no_directory_writes_nothing_and_says_so(lab, mode):
    job = lab.listen("tcp") | NO_EXIT_WAIT | {"RANKLOG_TENSORBOARD_DIR": lab.path / "theirs", "RANKLOG_MODE": mode}
    lab.python("ranklog.init(id='r', backends=['tensorboard']).log({'x': 1})", **job).wait()
    assert "RANKLOG_TENSORBOARD_DIR" in eventually(lambda: lab.backend("r", "tensorboard")["error"])
    assert not under(lab.path, "events.out.*")
