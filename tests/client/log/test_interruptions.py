"""`log()` inside `log()`, from a signal handler or another thread, with each order of events forced."""

import pytest

from tests.support.lab import source_of


def test_a_handler_does_not_wait_for_a_thread_that_is_inside_log(lab):
    job = lab.python("""
        import threading
        run, inside, handled = ranklog.init(id="r"), threading.Semaphore(0), threading.Event()

        class Slow:
            shape = ()
            def item(self):
                inside.release()
                handled.wait()
                return 1.0
            tolist = item

        calls = [lambda: run.log({"slow": Slow()}), lambda: run.config.update(slow=Slow())]
        threads = [threading.Thread(target=call) for call in calls]
        for thread in threads:
            thread.start()
            inside.acquire()
        signal.signal(signal.SIGUSR1, lambda *_: (run.log({"new": 2.0}), run.log({"new": 3.0}), handled.set()))
        signal.raise_signal(signal.SIGUSR1)
        for thread in threads:
            thread.join()
        report(run.latest())
    """).wait()
    assert (job.reports, lab.show("r")["config"]) == ([{"slow": 1, "new": 3}], {"slow": 1})


@pytest.mark.parametrize("intruder", ["handler", "thread"])
def test_a_call_at_every_point_of_another_gets_a_step_of_its_own_and_is_kept(lab, intruder):
    """A profiler's events are the calls and returns, at which Python lets handlers and threads in."""
    job = lab.python(
        source_of("interruptions"),
        intruder,
    ).wait()
    assert (job.reports, lab.show("r")["dropped"]) == ([[True] * 3] * 2, {})


def test_signals_that_arrive_during_every_write_do_not_nest_without_end(lab):
    job = lab.python("""
        run, handled = ranklog.init(id="r", world_size=1), []
        spool = run._member().output.writer.spool
        real = spool._file

        class Interrupted:
            def write(self, data):
                written = real.write(data)
                if len(handled) < 3000:
                    signal.raise_signal(signal.SIGUSR1)
                return written

        signal.signal(signal.SIGUSR1, lambda *_: (handled.append(1), run.log({"signal": 1.0})))
        spool._file = Interrupted()
        while len(handled) < 3000:
            run.log({"main": 1.0})
        signal.signal(signal.SIGUSR1, signal.SIG_IGN)
        spool._file, real = real, None
        report(len(run.history("signal")) - len(handled))
    """).wait()
    assert (job.reports, lab.show("r")["dropped"]) == ([0], {})


@pytest.mark.parametrize("opener", ["main", "thread"])
def test_a_handler_that_logs_while_the_run_is_being_opened_neither_waits_nor_opens_it_twice(lab, opener):
    lab.python("import pickle\nopen('handle', 'wb').write(pickle.dumps(ranklog.init(id='r')))").wait()
    job = lab.python(
        """
        import pickle, threading
        from ranklog._spool import writing
        run, handled, real = pickle.load(open("handle", "rb")), threading.Event(), writing.OwnSpool.__init__

        def interrupted(*args):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
            handled.wait()
            real(*args)

        writing.OwnSpool.__init__ = interrupted
        signal.signal(signal.SIGUSR1, lambda *_: (run.log({"signal": 1.0}), handled.set()))
        thread = threading.Thread(target=run.log, args=({"first": 2.0},))
        thread.start() if sys.argv[1] == "thread" else thread.run()
        while not handled.is_set() or thread.is_alive():
            time.sleep(0.01)
        report(run.latest())
        """,
        opener,
    ).wait()
    assert (job.reports, lab.show("r")["attempts"]) == ([{"first": 2, "signal": 1}], 2)


def test_a_handler_that_finishes_the_run_inside_log_loses_neither_value(lab):
    lab.python("""
        run = ranklog.init(id="r", world_size=1)
        run.log({"x": 0.0})
        signal.signal(signal.SIGTERM, lambda *_: (run.log({"last": 1.0}), run.finish()))

        def at_the_append(frame, event, _):
            if frame.f_code.co_name == "append":
                sys.setprofile(None)
                signal.raise_signal(signal.SIGTERM)

        sys.setprofile(at_the_append)
        run.log({"x": 1.0})
    """).wait()
    assert (lab.series("r", "x"), lab.series("r", "last")) == ([(0, 0), (1, 1)], [(0, 1)])
    assert (lab.show("r")["dropped"], lab.show("r")["state"]) == ({}, "finished")
