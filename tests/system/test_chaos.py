import pytest

from tests.system import chaos


@pytest.mark.heavy
def test_random_faults_lose_nothing_and_double_nothing(lab, wandb, comet):
    report = chaos.run(lab, wandb, comet, faults=40, seed=3)
    assert chaos.is_clean(report), report
    assert len(report["faults"]) >= 5
