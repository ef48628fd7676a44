"""What is left of a job's description, figures and alerts once a vendor's privacy switches are applied."""

from ranklog._contract.privacy import ARGUMENTS, Privacy
from ranklog._contract.records import Console, System
from ranklog._contract.views import Failure
from ranklog_sidecar.backends import AlertMessage
from ranklog_sidecar.export.withholding import Withholding
from ranklog_sidecar.store.journal import Observation
from tests.support.wire import Stream


def withholding(privacy):
    """Only rank 0 has set the switches."""
    ranks = Stream(0, host="gpu-1.lab", spec={"privacy": {"wandb": privacy}}), Stream(1, host="gpu-2.lab")
    return Withholding([rank.hello for rank in ranks], "wandb")


def test_no_host_is_named_in_figures_alerts_or_the_failure():
    hiding = withholding(Privacy(replaced={"host": "alias"}))
    assert [
        observation.host
        for observation in hiding.observations([Observation(1, 1, "gpu-2.lab", System(0, 0, {"cpu_percent": 1}))])
    ] == ["alias-1"]
    assert hiding.alert(AlertMessage("dead", "rank 1 on gpu-2.lab: gone", 1)).text == "rank 1 on alias-1: gone"
    failure = hiding.failure(Failure(0, "gpu-1.lab", 3, "cannot reach gpu-2.lab."))
    assert failure.headline == "rank 0 on alias (last logged step 3): cannot reach alias-1."


def test_only_the_chosen_figures_are_left_and_another_ranks_console_is_withheld_too():
    figures = {"cpu_percent": 1, "memory_bytes": 2, "gpu.0.watts": 3, "gpu.1.watts": 4, "gpu.1.celsius": 5}
    observations = [
        Observation(1, 1, "gpu-2.lab", Console(0, 0, "text", False)),
        Observation(2, 1, "gpu-2.lab", System(1, 0, figures)),
    ]
    shown = withholding(Privacy(withheld=("console", "cpu_percent", "gpu.celsius"), gpus=(1,))).observations(
        observations
    )
    assert [observation.record.data for observation in shown] == [{"memory_bytes": 2, "gpu.1.watts": 4}]


def test_facts_are_replaced_or_left_out():
    privacy = Privacy(withheld=(ARGUMENTS, "os"), replaced={"program": "job", "user": "team", "git_commit": "abc"})
    facts = {"command": ["train.py", "--lr", "1"], "os": "Linux", "user": "ana", "python": "3.11"}
    assert withholding(privacy).environment(facts) == {"command": ["job"], "user": "team", "python": "3.11"}
