"""Where a job's MLflow variables lead, and what of them is a key."""

import os

import pytest

from ranklog import RanklogError
from ranklog._backends import choice, installed, mlflow_keys
from ranklog._backends.mlflow import Mlflow
from ranklog._contract.protocol import Destination
from ranklog_sidecar.cli.delivering.requests import request_for
from ranklog_sidecar.model.spec import resumed


@pytest.fixture
def find(monkeypatch, tmp_path):
    monkeypatch.setitem(installed.loaded, "mlflow", Mlflow())
    monkeypatch.setattr(os, "environ", {"HOME": str(tmp_path)})
    monkeypatch.chdir(tmp_path)

    def with_variables(options=None, **variables):
        os.environ.update(variables)
        found = choice.find({"mlflow": options}, None)
        return found.destinations["mlflow"], found.keys.get("mlflow")

    return with_variables


def test_a_sign_in_comes_from_mlflows_file_and_one_in_the_url_is_not_stored_with_it(find, tmp_path):
    (tmp_path / ".mlflow").mkdir()
    saved = "[mlflow]\nmlflow_tracking_username = ana\nmlflow_tracking_password = saved\n"
    (tmp_path / ".mlflow/credentials").write_text(saved)
    bare = Destination(url="http://127.0.0.1:9/m")
    assert find(MLFLOW_TRACKING_URI="http://127.0.0.1:9/m") == (bare, "ana:saved")
    assert find(MLFLOW_TRACKING_URI="http://ben:p%40ss@127.0.0.1:9/m") == (bare, "ben:p@ss")
    assert find({"base_url": "http://cy:own@127.0.0.1:9/m"}) == (bare, "cy:own")
    assert find({"base_url": "http://127.0.0.1:10"})[1] == "ana:saved"


@pytest.mark.parametrize("uri", ["postgresql://ana:s3/c#r?3t@db:5432/m", "postgresql://db:5432/m?password=s3cr3t"])
def test_a_databases_password_is_in_the_key_alone(find, uri):
    destination, key = find(MLFLOW_TRACKING_URI=uri)
    assert (destination.url, mlflow_keys.from_key(key)) == ("postgresql://db:5432/m", {"MLFLOW_TRACKING_URI": uri})
    assert request_for("r", {"mlflow": destination}, ["mlflow"], []).keys == {"mlflow": key}
    assert installed.get("mlflow").key_for_account(key) is None


def test_an_address_without_a_scheme_is_an_error_and_no_folder(find):
    with pytest.raises(RanklogError, match=r"MLFLOW_TRACKING_URI .* http://"):
        find(MLFLOW_TRACKING_URI="127.0.0.1:5000")


def test_a_sync_that_brings_a_buckets_sign_in_keeps_the_jobs_token_and_mixes_no_two(find):
    _, stored = find(MLFLOW_TRACKING_TOKEN="job", AWS_ACCESS_KEY_ID="old", AWS_SESSION_TOKEN="expired")
    renewed = Mlflow().renewed_key(stored, mlflow_keys.to_key({"AWS_PROFILE": "new"}))
    assert mlflow_keys.from_key(renewed) == {"MLFLOW_TRACKING_TOKEN": "job", "AWS_PROFILE": "new"}
    assert mlflow_keys.from_key(Mlflow().renewed_key("ana:old", "token")) == {"MLFLOW_TRACKING_TOKEN": "token"}


def test_a_variable_that_is_too_long_for_a_key_costs_no_other(find):
    _, key = find(MLFLOW_TRACKING_TOKEN="job", GOOGLE_SOMETHING="x" * 20_000)
    assert mlflow_keys.from_key(key) == {"MLFLOW_TRACKING_TOKEN": "job"}


def test_a_resume_or_a_sync_from_another_directory_keeps_the_runs_place(find, monkeypatch, tmp_path):
    first, _ = find(MLFLOW_EXPERIMENT_ID="3", MLFLOW_RUN_ID="abc", MLFLOW_WORKSPACE="team")
    assert first == Destination(owner="team", project_id="3", continues="abc", directory=str(tmp_path))
    monkeypatch.setattr(os, "environ", {"HOME": str(tmp_path)})
    monkeypatch.chdir("/")
    assert resumed(first, find()[0]) == first
    assert request_for("r", {"mlflow": first}, ["mlflow"], []).backends == {"mlflow": first}
    served = Destination(url="http://127.0.0.1:9")
    assert request_for("r", {"mlflow": served}, ["mlflow"], []).backends == {"mlflow": served}
