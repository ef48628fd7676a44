"""A backend may know a run's name though the journal does not, as after `gc`."""

from tests.support.lab import PATIENCE, only

TRAIN = """
    run = ranklog.init(id="r", name=os.environ.get("NAME"), backends=["wandb", "comet", "mlflow"])
    run.log({"x": 1})
    run.finish(wait=True)
"""


def test_a_made_up_name_replaces_none_and_a_chosen_one_does(lab, wandb, comet, mlflow):
    def names():
        experiment = mlflow.client.get_experiment_by_name(mlflow.experiment).experiment_id
        return [
            wandb.runs["r"].fields["displayName"],
            only(comet.experiments).others["Name"],
            only(mlflow.client.search_runs([experiment])).info.run_name,
        ]

    lab.python(TRAIN, NAME="baseline", RANKLOG_EXIT_WAIT=PATIENCE).wait()
    lab.wait()
    assert lab.cli("gc").stdout.split() == ["r"]

    lab.python(TRAIN, RANKLOG_EXIT_WAIT=PATIENCE).wait()
    lab.wait()
    assert names() == ["baseline"] * 3

    lab.python(TRAIN, NAME="winner", RANKLOG_EXIT_WAIT=PATIENCE).wait()
    lab.wait()
    assert names() == ["winner"] * 3
