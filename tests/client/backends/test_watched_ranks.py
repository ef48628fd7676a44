"""What a rank that is only watched repeats of a post that anyone may have written."""

import pytest

from ranklog._backends import choice
from ranklog._contract.protocol import Destination
from tests.support.lab import WANDB_KEY

OURS, THEIRS = "http://127.0.0.1:9", "http://127.0.0.1:10"


@pytest.fixture(autouse=True)
def settings(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("WANDB_BASE_URL", OURS)
    monkeypatch.setenv("WANDB_API_KEY", WANDB_KEY)


def test_a_forged_post_cannot_name_a_server_or_a_directory():
    posted = {"wandb": Destination(url=THEIRS), "tensorboard": Destination(url="/elsewhere")}
    assert choice.for_watching(posted, is_genuine=False, needs_keys=True) == ({}, {})


def test_a_forged_post_cannot_take_an_offline_job_online(monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    found = choice.for_watching({"wandb": Destination(url=OURS)}, is_genuine=False, needs_keys=True)
    assert (found.destinations["wandb"].offline, found.keys) == (True, {})


@pytest.mark.parametrize(("url", "keys"), [(OURS, {"wandb": WANDB_KEY}), (THEIRS, {})])
def test_a_key_goes_only_to_its_own_server_even_for_a_genuine_post(url, keys):
    assert choice.for_watching({"wandb": Destination(url=url)}, is_genuine=True, needs_keys=True).keys == keys
