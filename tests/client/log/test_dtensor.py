"""DTensors on four real ranks, against `full_tensor()`."""

import pytest

from tests.support.lab import eventually, source_of

SOURCE = source_of("dtensors")


@pytest.mark.heavy
def test_each_placement_gives_the_whole_or_costs_its_own_key_and_none_starts_a_collective(lab):
    job = lab.torchrun(SOURCE, 4)
    eventually(lambda: "'guarded' is a DTensor of which some ranks" in job.stderr or job.process.poll() is not None)
    lab.touch("told")
    job.wait()
    lab.wait()
    truth, touched = lab.load("truth")
    assert touched == []
    for step in (0, 1):
        rows = {row["key"]: row["value"] for row in lab.history("r") if row["step"] == step}
        assert rows == pytest.approx(truth | {"plain": -2}, rel=1e-6)
        assert rows["count"] == truth["count"]
    shown = lab.show("r")
    assert (shown["summary"]["whole"], "part" in shown["summary"]) == (7, False)
    assert shown["dropped"] == {"sharded": 4 * 7, "incomplete": 1}
    assert "its mesh holds only 2 of the ranks. Call .full_tensor() on every rank" in job.stderr
