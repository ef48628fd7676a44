import threading

from ranklog._base.wakeup import Wakeup
from tests.support.lab import PATIENCE


def test_wakes_that_come_early_end_one_rest():
    wakeup = Wakeup()
    assert not wakeup.rest(0)
    wakeup.wake()
    wakeup.wake()
    assert [wakeup.rest(0), wakeup.rest(1e-6)] == [True, False]


def test_another_thread_ends_a_rest():
    wakeup = Wakeup()
    threading.Timer(0.01, wakeup.wake).start()
    assert wakeup.rest(PATIENCE)
