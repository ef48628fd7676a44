"""One rank's time in one attempt, by use. The rank says what its stack showed, and the run's history corrects that."""

import statistics
from collections.abc import Iterable, Sequence
from typing import NamedTuple, get_args

from ranklog._contract.time_use import Interval, Use

USES: tuple[Use, ...] = get_args(Use)
_OF_STEPS: tuple[Use, ...] = "training", "data", "waiting"
_BESIDE_STEPS: tuple[Use, ...] = "checkpoint", "evaluation", "compile", "stalled"
_THROWN_AWAY: tuple[Use, ...] = *_OF_STEPS, "evaluation"

Seconds = dict[Use, float]


class Window(NamedTuple):
    """From one time to another."""

    began: float
    ended: float

    def overlap(self, other: "Window") -> float:
        return max(0.0, min(self.ended, other.ended) - max(self.began, other.began))


class AttemptFacts(NamedTuple):
    """What is known of an attempt as a whole."""

    span: Window
    logging: Window | None = None
    """From its first logged value to its last. It stands in for the steps of a job with no optimizer of torch's."""
    stalls: Sequence[Window] = ()
    redone_from: float | None = None
    """A later attempt has gone back to the step that this one had reached then."""
    is_live: bool = False


class _Stretch(NamedTuple):
    """Its seconds add up to its length."""

    window: Window
    seconds: Seconds


def account(intervals: Sequence[Interval], ended: float, history: AttemptFacts) -> Seconds:
    """It adds up to the attempt's span. `ended` is when this rank did, and the intervals are in their order."""
    span = history.span
    stretches = list(_stretches(intervals, min(ended, span.ended), span))
    for stall in history.stalls:
        _relabel(stretches, stall, "stalled", USES)
    if intervals:
        working = _working(intervals) or history.logging or Window(span.began, span.ended)
        _relabel(stretches, Window(span.began, working.began), "startup", (*_OF_STEPS, "other"), spared=("compile",))
        if not history.is_live:
            _relabel(stretches, Window(working.ended, span.ended), "other", ("training",), spared=_BESIDE_STEPS)
    for gap in {gap for interval in intervals for gap in interval.gaps}:
        _relabel(stretches, Window(*gap), "other", ("training",), spared=_BESIDE_STEPS)
    if history.redone_from is not None:
        _discard(stretches, Window(history.redone_from, span.ended))
    return total(stretch.seconds for stretch in stretches)


def total(parts: Iterable[Seconds], scale: float = 1.0) -> Seconds:
    sums = dict.fromkeys(USES, 0.0)
    for part in parts:
        for use, seconds in part.items():
            sums[use] += scale * seconds
    return sums


def _stretches(intervals: Sequence[Interval], ended: float, span: Window) -> Iterable[_Stretch]:
    """They tile the span. A rank that was killed is taken to have gone on as in its last interval."""
    position = span.began
    for interval in intervals:
        is_last = interval is intervals[-1]
        end = min(max(interval.ended, ended) if is_last else interval.ended, span.ended)
        if (start := min(max(interval.began, position), span.ended)) > position:
            yield _Stretch(Window(position, start), {"other": start - position})
        if (measured := sum(interval.seconds.values())) > 0 and end > start:
            seconds = {use: each * (end - start) / measured for use, each in _as_the_gpu_allows(interval).items()}
            yield _Stretch(Window(start, end), seconds)
            start = end
        position = start
    if span.ended > position:
        yield _Stretch(Window(position, span.ended), {"other": span.ended - position})


def _as_the_gpu_allows(interval: Interval) -> Seconds:
    """The host runs ahead of a GPU, so its wait for data is a loss only while the GPU is idle."""
    seconds = dict(interval.seconds)
    if interval.gpu_busy is not None:
        hidden = max(0.0, seconds.get("data", 0.0) - (1 - interval.gpu_busy) * sum(seconds.values()))
        seconds |= {"data": seconds.get("data", 0.0) - hidden, "training": seconds.get("training", 0.0) + hidden}
    return seconds


def _working(intervals: Sequence[Interval]) -> Window | None:
    """From the start of the first optimizer step to the end of the last."""
    if not (stepping := [interval for interval in intervals if interval.steps]):
        return None
    lengths = [(each.last_step - each.first_step) / (each.steps - 1) for each in stepping if each.steps > 1]
    first = stepping[0].first_step
    last = stepping[-1].last_step
    return Window(first - (statistics.median(lengths) if lengths else (last - first) / len(stepping)), last)


def _relabel(
    stretches: Sequence[_Stretch], window: Window, use: Use, sources: Sequence[Use], spared: Sequence[Use] = ()
) -> None:
    """A stretch does not tell when in it each use came. So the window's part of it is taken from its largest first.

    The `spared` are taken to lie in the window, and so leave less of it to take.
    """
    for own, seconds in stretches:
        if not (left := own.overlap(window)):
            continue
        left -= sum(seconds.get(each, 0.0) for each in spared)
        for source in sorted({*sources} & seconds.keys() - {use}, key=lambda each: (-seconds[each], each)):
            taken = max(0.0, min(left, seconds.get(source, 0.0)))
            _move(seconds, taken, source=source, target=use)
            left -= taken


def _discard(stretches: Sequence[_Stretch], window: Window) -> None:
    for own, seconds in stretches:
        share = own.overlap(window) / (own.ended - own.began)
        for use in _THROWN_AWAY:
            taken = share * seconds.get(use, 0.0)
            _move(seconds, taken, source=use, target="redone")


def _move(seconds: Seconds, amount: float, *, source: Use, target: Use) -> None:
    seconds[source] = seconds.get(source, 0.0) - amount
    seconds[target] = seconds.get(target, 0.0) + amount
