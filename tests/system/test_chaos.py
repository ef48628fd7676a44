import random

import pytest

from tests.system import chaos, mlflow_chaos


@pytest.mark.heavy
def test_random_faults_lose_nothing_and_double_nothing(lab, wandb, comet):
    report = chaos.run(lab, wandb, comet, faults=40, seed=3)
    assert chaos.is_clean(report), report
    assert len(report["faults"]) >= 5


@pytest.mark.heavy
@pytest.mark.long
def test_mlflow_has_each_point_once_after_kills_of_the_exporter_the_daemon_and_the_server(tmp_path):
    victims = ["exporter", "daemon", "exporter", "server", "daemon"]
    logged, missing, doubled = mlflow_chaos.run(tmp_path, victims, random.Random(1))
    assert (logged > 0, missing, doubled) == (True, 0, 0)
