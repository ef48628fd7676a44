"""Media, files and artifacts, from any rank to each vendor's own kinds."""

import hashlib
import io
import json
import os
import signal
import zipfile

import PIL.Image
import pytest

from tests.standins import comet_offline, wandb_offline
from tests.support.lab import NO_EXIT_WAIT, eventually, only

EVERYTHING = """
    import numpy as np, pathlib, shutil
    run = ranklog.init()
    image = ranklog.Image(np.full((4, 6, 3), 100 * run.rank, "uint8"), caption="flat")
    run.log({
        "image": image,
        "audio": ranklog.Audio(np.sin(np.arange(800) + run.rank), sample_rate=8000),
        "video": ranklog.Video(np.arange(2 * 3 * 4 * 4).reshape(2, 3, 4, 4) + run.rank),
        "html": ranklog.Html(f"<b>{run.rank}</b>"),
        "table": ranklog.Table(["n", "picture"], [[run.rank, image]]),
        "histogram": ranklog.Histogram([1, 2, 2, 9 + run.rank], num_bins=4),
        "text": ranklog.Text(f"from {run.rank}"),
    }, step=7)
    folder = pathlib.Path(f"out{run.rank}")
    (folder / "inner").mkdir(parents=True)
    (folder / "inner/weights.pt").write_bytes(b"weights")
    (folder / "own.txt").write_text(f"of {run.rank}")
    run.log_file(folder / "inner/weights.pt", "config.yaml")
    run.log_file(folder / "own.txt")
    if run.rank == 1:
        run.log_artifact(folder, "my model", "model", aliases=["best"], metadata={"epoch": 3})
    shutil.rmtree(folder)
"""
COMET_KINDS = ["audio", "dataframe", "histogram3d", "image", "text-sample", "video"]


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def assert_native_on_wandb(row):
    kinds = {key: value["_type"] for key, value in row.items() if isinstance(value, dict)}
    assert kinds == {
        "image": "images/separated",
        "audio": "audio",
        "video": "videos",
        "html": "html",
        "text": "table-file",
        **{f"table/rank{rank}": "table-file" for rank in range(2)},
        **{f"histogram/rank{rank}": "histogram" for rank in range(2)},
    }
    assert (row["global_step"], row["image"]["captions"]) == (7, ["rank 0: flat", "rank 1: flat"])
    assert row["histogram/rank0"]["values"] == [3, 0, 0, 1]


def test_every_kind_arrives_from_every_rank_though_the_files_are_gone(lab, wandb, comet):
    for rank in lab.ranks(EVERYTHING, 2, RANKLOG_GRACE=60):
        rank.wait()
    lab.wait()
    assert lab.show()["dropped"] == {}

    run = only(wandb.runs)
    assert_native_on_wandb(row := only(run.received))
    pictures = [PIL.Image.open(io.BytesIO(run.files[name])) for name in row["image"]["filenames"]]
    assert [(picture.size, picture.getpixel((0, 0))) for picture in pictures] == [((6, 4), (n,) * 3) for n in (0, 100)]
    assert json.loads(run.files[row["text"]["path"]])["data"] == [[0, "from 0"], [1, "from 1"]]
    assert run.files["logged/config.yaml"] == b"weights"
    assert sorted(data for name, data in run.files.items() if name.endswith("own.txt")) == [b"of 0", b"of 1"]
    (model,) = [artifact for artifact in wandb.artifacts if artifact["artifactTypeName"] == "model"]
    assert (model["artifactCollectionName"], model["committed"]) == ("my-model", True)
    assert (model["files"]["inner/weights.pt"], json.loads(model["metadata"])) == (b"weights", {"rank": 1, "epoch": 3})

    experiment = only(comet.experiments)
    media = [u for u in experiment.uploads if "type" in u and not u["fileName"].startswith("table-")]
    found = sorted((upload["type"], upload["metadata"]["rank"], upload["step"]) for upload in media)
    assert found == [(kind, rank, "7") for kind in COMET_KINDS for rank in range(2)]
    assert [body["html"][-8:] for route, body in experiment.writes if route.endswith("html")] == [
        "<b>0</b>",
        "<b>1</b>",
    ]
    versioned = {upload["fileName"]: upload["sha256"] for upload in experiment.uploads if "artifactVersionId" in upload}
    assert versioned == {"inner/weights.pt": sha256(b"weights"), "own.txt": sha256(b"of 1")}
    assert [upload["fileName"] for upload in experiment.uploads].count("config.yaml") == 1
    assert [body["state"] for route, body in experiment.writes if route == "write/artifacts/state"] == ["CLOSED"]


def test_every_kind_is_in_the_offline_files_and_travels_in_a_snapshot(lab, wandb):
    for rank in lab.ranks(EVERYTHING, 2, RANKLOG_GRACE=60, RANKLOG_MODE="offline", RANKLOG_BACKENDS="wandb,comet"):
        rank.wait()
    lab.wait()
    backends = lab.show()["backends"]
    assert_native_on_wandb(row := only(wandb_offline.read_history(backends["wandb"]["url"])))
    assert all(os.path.isfile(f"{backends['wandb']['url']}/files/{name}") for name in row["image"]["filenames"])
    uploads = [message["payload"] for message in comet_offline.read_messages(backends["comet"]["url"], "file_upload")]
    assert sorted({upload["additional_params"].get("type", "audio") for upload in uploads}) == COMET_KINDS
    with zipfile.ZipFile(backends["comet"]["url"]) as archive:
        assert b"weights" in [archive.read(name) for name in archive.namelist()]

    lab.cli("snapshot", "job", "job.ranklog")
    lab.cli("sync", "job.ranklog", "--to", "wandb", RANKLOG_HOME=lab.path / "laptop", RANKLOG_MODE=None)
    assert only(wandb.runs).files["logged/config.yaml"] == b"weights"


def test_an_image_may_be_anything_that_people_have(lab):
    job = lab.python("""
        import matplotlib.figure, numpy as np, pandas, PIL.Image, torch
        red = PIL.Image.new("RGB", (5, 2), (255, 0, 0))
        red.save("red.png")
        pixels = np.array(red)
        tensor = torch.tensor(pixels).permute(2, 0, 1) / 255
        run = ranklog.init(id="r")
        images = {
            "pil": red, "cmyk": ranklog.Image(red.convert("CMYK")), "path": ranklog.Image("red.png"),
            "numpy": ranklog.Image(pixels), "float": ranklog.Image(pixels / 255.0),
            "signed": ranklog.Image(2 * tensor - 1),
            "tensor": ranklog.Image(tensor.requires_grad_()), "half": ranklog.Image(tensor.bfloat16()),
        }
        os.remove("red.png")
        pixels[:] = 0
        run.log(images)
        run.log({"batch": ranklog.Image(torch.zeros(3, 1, 2, 5)), "figure": matplotlib.figure.Figure((1, 1), 50)})
        run.log({"frame": pandas.DataFrame({"a": [1]}), "missing": ranklog.Image("none.png")})
        run.log({"shape": ranklog.Image(np.ones(3))})
        run.log({"ragged": ranklog.Table(["a"], [[1, 2]]), "mute": ranklog.Audio(np.ones(3))})
        run.log_file("none.pt")
        report(run.latest())
    """).wait()
    latest = {key: only(items) for key, items in job.reports[0].items()}
    assert latest.pop("frame")["kind"] == "table"
    pictures = {
        key: PIL.Image.open(only(lab.home.runs.glob(f"*/*/blobs/{item['files'][0]['sha256']}")))
        for key, item in latest.items()
    }
    assert (pictures.pop("batch").size, pictures.pop("figure").size) == ((15, 2), (50, 50))
    assert [(picture.size, picture.getpixel((0, 0))) for picture in pictures.values()] == [((5, 2), (255, 0, 0))] * 8
    assert lab.show("r")["dropped"] == {"unloggable": 5}
    assert all(words in job.stderr for words in ("none.png", "none.pt", "sample_rate=", "row 0"))


@pytest.mark.heavy
@pytest.mark.parametrize("transport", ["ipc", "http"])
def test_a_large_file_streams_behind_the_metrics_and_survives_the_ranks_death(lab, transport):
    env = lab.listen(transport, RANKLOG_MAX_FRAME_BYTES=65536)
    content = os.urandom(64 * 2**20)
    (lab.work / "big.pt").write_bytes(content)
    source = """
        run = ranklog.init(id="r")
        run.log_file("big.pt")
        os.remove("big.pt")
        run.log({"x": 1})
        time.sleep(600)
    """
    job = lab.python(source, **env)
    eventually(lambda: lab.peek("r").get("summary"))
    job.process.send_signal(signal.SIGSTOP)
    assert lab.peek("r")["files"] == []
    job.process.kill()
    eventually(lambda: lab.peek("r")["state"] == "crashed")
    assert only(lab.home.runs.glob(f"*/*/blobs/{sha256(content)}")).read_bytes() == content
    assert (lab.show("r")["files"][0]["size"], lab.show("r")["dropped"]) == (len(content), {})


def test_an_upload_that_a_vendor_stalls_holds_up_no_metric(lab, wandb, comet):
    wandb.fail["artifact"] = comet.faults["upload"] = "hang"
    source = """
        run = ranklog.init(id="r", world_size=1)
        run.log_artifact(__file__, "code")
        wait_for("stalled")
        run.log({"x": 1})
    """
    lab.python(source)
    eventually(lambda: "artifact" in wandb.calls and comet.hits["asset/upload"])
    lab.touch("stalled")
    eventually(lambda: only(wandb.runs).series("x") and only(comet.experiments).series("x"))
    assert "delivered" not in [view["state"] for view in lab.show("r")["backends"].values()]
    wandb.fail.clear()
    comet.faults.clear()
    lab.wait()
    assert (wandb.artifacts[-1]["committed"], len(only(comet.experiments).uploads)) == (True, 1)


def test_media_whose_upload_wandb_refused_is_sent_again_without_its_row(lab, wandb):
    lab.env |= NO_EXIT_WAIT
    wandb.fail["upload"] = 403
    source = "run = ranklog.init(id='r')\nrun.log({'page': ranklog.Html('hello')})\nrun.log_file(__file__, 'code.py')"
    lab.python(source).wait()
    eventually(lambda: lab.backend("r", "wandb")["error"])
    wandb.fail.clear()
    lab.wait()
    run = wandb.runs["r"]
    assert b"hello" in run.files[only(run.received)["page"]["path"]]
    assert "code.py" in run.files


def test_media_that_the_sdk_cannot_read_is_counted_and_blocks_nothing(lab, wandb):
    source = "ranklog.init(id='r').log({'bad': ranklog.Image(b'GIF8 cut short')})\nranklog.log({'x': 1})"
    lab.python(source).wait()
    lab.wait()
    shown = lab.show("r")
    assert (wandb.runs["r"].series("x"), shown["dropped"]) == ([(0, 1)], {"wandb_rejected": 1})
    assert shown["backends"]["wandb"]["last_refusal"].startswith("bad at step 0: ")


@pytest.mark.parametrize("side", ["client", "daemon"])
def test_a_file_over_the_limit_is_refused_and_blocks_nothing(lab, side):
    limit = {"RANKLOG_MAX_FILE_BYTES": 1000}
    lab.serve(**limit if side == "daemon" else {})
    (lab.work / "big").write_bytes(bytes(1001))
    (lab.work / "empty").touch()
    source = "run = ranklog.init(id='r')\nrun.log_file('big')\nrun.log_file('empty')"
    lab.python(source, **limit if side == "client" else {}).wait()
    shown = lab.show("r")
    assert ([file["name"] for file in shown["files"]], shown["dropped"]) == (["empty"], {"too_large": 1})
