import collections
import itertools
import threading

run, logged, numbers = ranklog.init(id="r", world_size=1), collections.defaultdict(set), itertools.count()


def log(keys, kind=dict):
    number = float(next(numbers))
    for key in keys:
        logged[key].add(number)
    run.log(kind(dict.fromkeys(keys, number)))


def intrude(*call):
    if sys.argv[1] == "thread":
        (thread := threading.Thread(target=log, args=call)).start()
        thread.join()
    else:
        signal.signal(signal.SIGUSR1, lambda *_: log(*call))
        signal.raise_signal(signal.SIGUSR1)


calls = [("a",), ("ab",), ("ab", collections.UserDict)]
spool = run._member().output.writer.spool
for case, (before, outer, inner) in enumerate(itertools.product(calls[:2], calls, calls)):
    for moment in itertools.count():
        log(*before)
        if case == 0:  # both calls find that the segment must change
            spool._is_torn, spool._free_until = True, 0
        events = itertools.count()
        sys.setprofile(lambda *_: next(events) == moment and intrude(*inner))
        log(*outer)
        sys.setprofile(None)
        if next(events) <= moment:
            break
assert run.flush(200) and spool._number > 20
for key, values in logged.items():
    steps, stored = zip(*run.history(key))
    report([len(values) > 500, steps == tuple(range(len(values))), set(stored) == values])
