import pytest
from hypothesis import given
from hypothesis import strategies as st

from ranklog._capture.time_use.naming import doing
from ranklog._contract.time_use import Interval, Place
from ranklog._contract.vitals import Frame
from ranklog_sidecar.model.time_use.accounting import USES, AttemptFacts, Window, account
from ranklog_sidecar.model.time_use.verdict import verdict

TORCH = "/lib/site-packages/torch"


def stepping(began, ended, **seconds):
    """With a step each second."""
    return Interval(began, ended, seconds, steps=ended - began, first_step=began + 1, last_step=ended)


def spent(intervals, span, ended=None, **history):
    seconds = account(intervals, ended or span[1], AttemptFacts(Window(*span), **history))
    return {use: round(each, 6) for use, each in seconds.items() if round(each, 6)}


def test_what_comes_before_the_first_step_is_the_start_and_what_follows_the_last_is_other():
    first = Interval(1, 11, {"training": 6, "compile": 3, "data": 1}, steps=2, first_step=10, last_step=11)
    last = Interval(21, 25, {"training": 3, "checkpoint": 1})
    assert spent([first, stepping(11, 21, training=10), last], (0, 26), ended=25) == {
        "startup": 6,
        "compile": 3,
        "training": 11,
        "data": 1,
        "checkpoint": 1,
        "other": 4,
    }


def test_a_stall_and_a_restart_take_their_time_from_what_the_stack_showed():
    intervals = [stepping(0, 10, training=6, data=4), Interval(10, 20, {"waiting": 10}), stepping(20, 30, training=10)]
    found = spent(intervals, (0, 30), stalls=[Window(10, 20)], redone_from=5)
    assert {use: round(each) for use, each in found.items()} == {"training": 3, "data": 2, "stalled": 10, "redone": 15}


def test_a_wait_for_data_counts_only_while_the_gpu_is_idle():
    interval = stepping(0, 10, training=4, data=6)
    interval.gpu_busy = 0.9
    assert spent([interval], (0, 10)) == {"training": 9, "data": 1}


def test_a_job_with_no_optimizer_trains_from_its_first_value_to_its_last():
    assert spent([Interval(0, 10, {"training": 10})], (0, 10), logging=Window(2, 9)) == {
        "startup": 2,
        "training": 7,
        "other": 1,
    }


moments = st.integers(0, 100)
windows = st.builds(Window, moments, moments)
intervals = st.builds(
    Interval,
    moments,
    moments,
    st.dictionaries(st.sampled_from(USES), moments),
    steps=moments,
    first_step=moments,
    last_step=moments,
    gaps=st.lists(windows, max_size=2),
    gpu_busy=st.none() | st.floats(0, 1),
)


@given(st.lists(intervals, max_size=5), moments, st.lists(windows, max_size=2), st.none() | moments)
def test_whatever_a_rank_says_the_uses_add_up_to_the_span(told, ended, stalls, redone_from):
    seconds = account(told, ended, AttemptFacts(Window(10, 90), None, stalls, redone_from))
    assert sum(seconds.values()) == pytest.approx(80)
    assert min(seconds.values()) > -1e-9


def test_the_verdict_names_the_largest_loss_and_its_line():
    places = [Place("data", Frame("/work/data.py", line, "decode"), seconds) for line, seconds in ((30, 1), (31, 3))]
    seconds = dict.fromkeys(USES, 0.0) | {"startup": 20, "training": 59, "data": 41}
    assert verdict(seconds, [Interval(0, 1, {}, places)]).startswith(
        "41% of each step waits for data, mostly in `decode`, data.py:31. Give the loader worker"
    )
    assert verdict(seconds | {"startup": 1, "data": 1}, []).startswith("97% of the time goes into training.")


@pytest.mark.parametrize(
    ("functions", "use"),
    [
        ([("train.py", "validate"), (f"{TORCH}/distributed/distributed_c10d.py", "all_reduce")], "evaluation"),
        ([("train.py", "train_and_evaluate")], "training"),
        ([(f"{TORCH}/utils/checkpoint.py", "checkpoint")], "training"),
        ([(f"{TORCH}/autograd/function.py", "save_for_backward")], "training"),
        ([(f"{TORCH}/serialization.py", "save")], "checkpoint"),
        ([("trainer.py", "_save_checkpoint")], "checkpoint"),
        ([("train.py", "get_batch")], "data"),
        ([(f"{TORCH}/_dynamo/convert_frame.py", "<module>")], "training"),
        ([(f"{TORCH}/_dynamo/eval_frame.py", "compile_wrapper")], "training"),
        ([("train.py", "evaluate"), (f"{TORCH}/_dynamo/convert_frame.py", "_compile")], "compile"),
        ([(f"{TORCH}/distributed/distributed_c10d.py", "barrier")], "waiting"),
        ([(f"{TORCH}/distributed/distributed_c10d.py", "get_rank")], "training"),
    ],
)
def test_a_stack_is_named_by_its_functions(functions, use):
    assert doing(functions, is_evaluating=False, is_in_a_pause=True) == use


def test_what_comes_within_every_step_is_training_whatever_it_is_called():
    assert doing([("ppo.py", "evaluate_actions")], is_evaluating=False, is_in_a_pause=False) == "training"
