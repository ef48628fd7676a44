"""RANKLOG_DEBUG says what is otherwise silent."""

import pytest

SCRIPT = """
    ranklog.init(id="r")
    for _ in range(3):
        with ranklog._base.suppress(OSError, ValueError):
            open("missing")
        with ranklog._base.suppress(ValueError):
            int("a secret")
"""


@pytest.mark.parametrize("switch", ["1", None])
def test_it_tells_the_rank_the_run_and_each_swallowed_error_once(lab, switch):
    said = lab.python(SCRIPT, RANKLOG_DEBUG=switch, RANK=1, WORLD_SIZE=2).wait().stderr
    expected = [
        "it takes the run r from its id; its launch is rank 1, by rank variables",
        "went on after FileNotFoundError: [Errno 2] No such file or directory: 'missing'",
        ", went on after ValueError\n",
    ]
    assert [said.count(text) for text in expected] == [int(bool(switch))] * 3, said
    assert ("a secret" in said, "nothing reads" in said) == (False, False)


def test_each_patch_has_a_switch(lab):
    source = """
        def state():
            return [sys.exit, sys.excepthook, vars(SystemExit)["code"]]
        before = state()
        ranklog.init()
        report([now is not earlier for now, earlier in zip(state(), before)])
    """
    changed = {off: lab.python(source, RANKLOG_NO_PATCH=off) for off in ("", "exit_codes", "exits", "all")}
    assert {off: job.wait().reports for off, job in changed.items()} == {
        "": [[True, True, True]],
        "exit_codes": [[True, True, False]],
        "exits": [[False, False, True]],
        "all": [[False, False, False]],
    }
    assert "names 'exit', which is no patch" in lab.python(source, RANKLOG_NO_PATCH="exit").wait(1).stderr
