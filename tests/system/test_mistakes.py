"""The DDP mistakes that leave the loss falling, in real gloo jobs."""

import pytest

from tests.support import mistakes
from tests.support.lab import only

SLOW_TO_IMPORT = ("Compiled", "Hsdp", "Fsdp")
QUICK = [name for name in (*mistakes.MISTAKEN, *mistakes.SOUND) if not name.startswith(SLOW_TO_IMPORT)]
ONE_RANK = ("One", "BitFlip", "CompiledOne")


def check(lab, names, size, seed=1, **env):
    mistakes.run(lab, names, size, seed, **env)
    wanted = mistakes.MISTAKEN | mistakes.MISTAKEN_IN_FRAMEWORKS
    for name in names:
        alerts = mistakes.alerts_of(lab, f"{name}-{seed}")
        if name not in wanted:
            assert alerts == [], name
            continue
        kind, words = wanted[name]
        assert [(alert["kind"], words in alert["message"]) for alert in alerts] == [(kind, True)], (name, alerts)
        is_named = size > 2 and name.startswith(ONE_RANK)
        assert alerts[0]["rank"] == (mistakes.odd_rank(seed, size) if is_named else None), name


def test_each_mistake_is_named_with_its_cause_and_no_sound_job_is(lab):
    check(lab, QUICK, size=3)
    line = next(n for n, text in enumerate(mistakes.SCRIPT.read_text().splitlines(), 1) if text.endswith("# the loop"))
    assert f"`TensorDataset` at mistaken_job.py:{line}." in only(mistakes.alerts_of(lab, "NoSampler-1"))["message"]
    assert "`0.weight` on rank 0 came to differ from the others' at optimizer step 1" in lab.read("why", "OneClips-1")


@pytest.mark.heavy
@pytest.mark.long
def test_shards_are_left_alone_but_their_replicas_are_compared(lab):
    check(lab, ["CompiledOneClips", "Fsdp", "Hsdp", "HsdpOneChangesItsRate", "PeersShareABatch"], size=4)


@pytest.mark.heavy
@pytest.mark.long
def test_the_same_holds_under_the_frameworks(lab):
    check(lab, [*mistakes.MISTAKEN_IN_FRAMEWORKS, *mistakes.SOUND_IN_FRAMEWORKS], size=2)


@pytest.mark.heavy
def test_weights_generators_collectives_and_graphs_are_the_same_without_it_and_no_model_is_kept(lab):
    names = ["OwnBatchSampler", "BatchNorm", "NoSamplerWithWorkers", "OutsideTheWrapper", "Compiled"]
    mistakes.run(lab, names, 2, 1, TRACES="with")
    mistakes.run(lab, names, 2, 1, TRACES="without", RANKLOG_CAPTURE="none", RANKLOG_HOME=lab.path / "other")
    assert [lab.load(f"with{rank}") for rank in range(2)] == [lab.load(f"without{rank}") for rank in range(2)]
    assert all(lab.load("with0")[name]["is freed"] for name in names[:-1])
    assert mistakes.alerts_of(lab, "OutsideTheWrapper-1")
    assert lab.show("OutsideTheWrapper-1", RANKLOG_HOME=lab.path / "other")["alerts"] == []


def test_a_script_that_has_never_heard_of_ranklog_is_told_in_its_output(lab):
    command = lab.torchrun_command(lab.unchanged(mistakes.BYPASSING), 2)
    output = lab.cli("run", "--", *command).stderr
    assert "diverged: `weight` came to differ on ranks 0 and 1 at optimizer step 1. The forward pass goes" in output
