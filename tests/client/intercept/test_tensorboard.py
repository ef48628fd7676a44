import pytest

from tests.support.lab import only

WRITING = """
    import numpy as np
    from {package} import SummaryWriter
    for trial in range(2):
        with SummaryWriter(f"events/trial{{trial}}") as writer:
            writer.add_text("command", "train")
            for step in (0, 10):
                writer.add_scalar("loss", trial + step / 4, step)
            writer.add_scalars("both", {{"train": 1.0}}, 10)
            writer.add_image("image", np.zeros((3, 4, 4)), 10)
            writer.add_histogram("spread", np.linspace(-1e6, 1e6, 50), 10)
            writer.add_pr_curve("pr", np.array([0, 1]), np.array([0.2, 0.8]), 10)
            writer.add_embedding(np.eye(2))
            writer.add_hparams({{"lr": 0.5, "kind": "adam"}}, {{}})
"""


@pytest.mark.parametrize("package", ["torch.utils.tensorboard", "tensorboardX"])
def test_as_the_only_tracker_each_log_folder_is_a_run_and_its_files_are_still_written(lab, wandb, package):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    lab.intercepted(WRITING.format(package=package)).wait()
    assert [run["name"] for run in lab.runs()] == ["events/trial0", "events/trial1"]
    for trial in range(2):
        shown, expected = lab.show(f"events/trial{trial}"), [(0, trial), (10, trial + 2.5)]
        assert lab.series(shown["id"], "loss") == expected
        written = EventAccumulator(str(lab.work / shown["name"])).Reload().Scalars("loss")
        assert [(event.step, event.value) for event in written] == expected
        kinds = {key: value[0]["kind"] for key, value in shown["summary"].items() if isinstance(value, list)}
        assert kinds == {"command/text_summary": "text", "image": "image", "spread": "histogram"}
        assert [value for key, value in shown["summary"].items() if key.endswith("train/both")] == [1]
        assert (shown["config"], shown["dropped"]) == ({"lr": 0.5, "kind": "adam"}, {})
        assert (shown["state"], list(shown["ignored"])) == (
            "finished",
            ["TensorBoard's add_embedding", "TensorBoard's pr_curves"],
        )
    assert wandb.calls == []  # the job has a key, and never asked for W&B


def test_beside_another_tracker_it_is_only_written(lab):
    lab.intercepted("""
        import wandb
        sys.modules["torch"] = None  # tensorboardX would import it
        from tensorboardX import SummaryWriter
        writer = SummaryWriter("events")
        writer.add_text("command", "train")
        wandb.init(project="p").log({"x": 1})
        writer.add_scalar("loss", 1.0, 0)
        writer.close()
    """).wait()
    assert (lab.show()["summary"], only(lab.runs())["project"]) == ({"x": 1}, "p")
