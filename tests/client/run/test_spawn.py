import functools
import io
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from multiprocessing import reduction

import pytest

import ranklog
from ranklog._run.spawning import carrying_closures
from tests.support.lab import source_of


def test_spawn_carries_closures_and_the_current_run_while_tensors_and_queues_stay_shared(lab):
    job = lab.python(source_of("spawned_closures")).wait()
    assert job.reports[0] == [[10, 20], True, True, [[0, 0.5]]]
    assert job.reports[1].startswith("cannot send top['guard'] (a lock)")


def test_threads_that_carry_closures_side_by_side_leave_multiprocessing_as_it_was():
    def dump():
        try:
            reduction.dump([lambda: None], io.BytesIO())
        except (AttributeError, pickle.PicklingError):
            return "plain"
        return "carried"

    first, second = (ThreadPoolExecutor(1) for _ in range(2))
    with first, second:
        one, other = carrying_closures({}), carrying_closures({})
        first.submit(one.__enter__).result()
        second.submit(other.__enter__).result()
        assert (first.submit(dump).result(), dump()) == ("carried", "plain")
        first.submit(one.__exit__, None, None, None).result()  # the first to come is the first to leave
        assert (first.submit(dump).result(), second.submit(dump).result()) == ("plain", "carried")
        second.submit(other.__exit__, None, None, None).result()
        assert (second.submit(dump).result(), dump()) == ("plain", "plain")


class DaemonInfo:
    def __init__(self, **fields):
        vars(self).update(fields)


class Careful(DaemonInfo):
    def __getstate__(self):
        return {"kept": self.kept}


class Slotted:
    __slots__ = ("inner",)


def test_what_can_never_be_pickled_is_named_by_its_shortest_path():
    lock, slotted = threading.Lock(), Slotted()
    slotted.inner = (n for n in ())
    other = threading.Lock()
    data = DaemonInfo(
        cache={"guard": lock, "fine": lambda: 1},
        again=[[[lock]]],
        careful=Careful(kept=1, skipped=threading.Lock()),
        slotted=slotted,
        hook=functools.partial(print, lambda: other),
    )
    data.cycle = data
    assert sorted(ranklog.why_unpicklable(data, "datamodule")) == [
        "datamodule.cache['guard']",
        "datamodule.hook.args[0].<uses other>",
        "datamodule.slotted.inner",
    ]
    assert ranklog.why_unpicklable(DaemonInfo(fine=lambda: 1)) == []
    assert ranklog.why_unpicklable(lock) == ["obj"]


def test_a_run_at_the_top_of_a_spawning_script_gets_what_its_ranks_write_to_tensorboard(lab):
    source = """
        import torch.multiprocessing
        from torch.utils.tensorboard import SummaryWriter

        ranklog.init(id="r", sync_tensorboard=True)

        def train(rank):
            with SummaryWriter(f"events/{rank}") as writer:
                writer.add_scalar("loss", rank + 1, 0)

        if __name__ == "__main__":
            torch.multiprocessing.spawn(train, nprocs=2)
    """
    lab.python(source).wait()
    assert lab.series("r", "loss") == [(0, 1.5)]


@pytest.mark.heavy
def test_what_is_written_to_tensorboard_goes_once_to_the_newest_open_run(lab):
    lab.python("""
        from torch.utils.tensorboard import SummaryWriter

        writer = SummaryWriter("events")
        ranklog.init(id="outer", sync_tensorboard=True)
        for step in (0, 1):
            trial = ranklog.init(id="trial", sync_tensorboard=True)
            writer.add_scalar("loss", 1, step)
            trial.finish()
        writer.add_scalar("loss", 2, 2)
    """).wait()
    lab.wait()
    assert (lab.series("trial", "loss"), lab.series("outer", "loss")) == ([(0, 1), (1, 1)], [(2, 2)])
