"""Four ranks of an unchanged script, while the daemon and the exporter are killed."""

import hashlib

from tests.support.lab import eventually, only

FOUR_RANKS = """
    import subprocess
    places = [{"RANK": str(rank), "WORLD_SIZE": "4"} for rank in range(4)]
    ranks = [subprocess.Popen([sys.executable, *sys.argv[1:]], env=os.environ | place) for place in places]
    sys.exit(max(rank.wait() for rank in ranks))
"""

TRAIN = """
    import pathlib, numpy as np, wandb
    rank, turn = int(os.environ["RANK"]), sys.argv[1]
    run = wandb.init(project="p", id="r", resume="allow", name="mine" if turn == "first" else None)
    report([run.resumed, run.step, run.name])
    touch(f"{turn}{rank}")
    for peer in range(4):
        wait_for(f"{turn}{peer}")
    for _ in range(4):
        step = run.step
        same, own = (wandb.Image(np.full((2, 2, 3), shade, "uint8")) for shade in (step, 100 + 10 * rank + step))
        run.log({"loss": step + rank, "same": same, "own": own})
        if step % 4 == 1:
            wait_for(f"{turn}-killed")
    pathlib.Path(f"net{rank}").write_text(f"weights of {turn}")
    artifact = wandb.Artifact("net", "model")
    artifact.add_file(f"net{rank}", "net.bin")
    report(run.log_artifact(artifact).wait().version)
    run.finish()
"""


def test_media_an_artifact_and_a_resume_are_right_through_kills_of_the_exporter_and_the_daemon(lab, wandb):
    script = lab.unchanged(TRAIN)

    def kill_exporter():
        only(lab.exporters()).kill()

    for number, (turn, kill) in enumerate([("first", kill_exporter), ("second", lab.kill_daemon)]):
        job = lab.intercepted(FOUR_RANKS, script, turn, RANKLOG_GRACE=10_000)
        eventually(lambda number=number: "r" in wandb.runs and len(wandb.runs["r"].history) > 4 * number)
        kill()
        lab.touch(f"{turn}-killed")
        assert job.wait().reports == [[number > 0, 4 * number, "mine"]] * 4 + [f"v{number}"] * 4
        lab.wait()

    run = only(wandb.runs)
    assert [(row["_step"], row["loss"]) for row in run.history] == [(step, step + 1.5) for step in range(8)]
    for row in run.history:
        images = {key: value for key, value in row.items() if isinstance(value, dict)}
        assert sorted(images) == ["own", "own/rank1", "own/rank2", "own/rank3", "same"]
        assert len({hashlib.sha256(run.files[image["path"]]).hexdigest() for image in images.values()}) == 5
    assert [each["files"]["net.bin"] for each in wandb.artifacts] == [b"weights of first", b"weights of second"]
    assert (run.fields["displayName"], run.exit_code, lab.show()["attempts"]) == ("mine", 0, 2)
