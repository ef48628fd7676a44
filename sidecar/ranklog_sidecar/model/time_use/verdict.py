"""The one sentence of a report: the largest loss, and the next thing to try."""

from collections import defaultdict
from collections.abc import Iterable

from ranklog._contract.time_use import Interval, Use
from ranklog._contract.vitals import Frame

from .accounting import Seconds

_WORTH_A_LOOK = 0.05
_LONG_ENOUGH = 5.0
_ADVICE: dict[Use, tuple[str, str]] = {
    "startup": ("goes into starting up", "Cache what the set-up computes, or train for longer at a time"),
    "data": ("waits for data", "Give the loader worker processes, or prepare the samples beforehand"),
    "waiting": ("waits for other ranks", "Even out the ranks' work; `ranklog why` names one that is always slow"),
    "checkpoint": ("goes into checkpoints", "Save less often, or with `torch.distributed.checkpoint.async_save`"),
    "evaluation": ("goes into evaluation", "Evaluate less often, or on fewer samples"),
    "compile": ("goes into compiling", "Keep torch's compile cache between runs, and try `TORCH_LOGS=recompiles`"),
    "stalled": ("was spent in stalls", "`ranklog run --on-stall=kill` ends a hung job early"),
    "redone": ("went into steps that a restart threw away", "Save checkpoints more often"),
    "other": ("lies outside the training steps", "Look at what the script does between them and after the last"),
}
_WITH_WORKERS = "Give the loader more workers, or make its samples cheaper"


def verdict(seconds: Seconds, intervals: Iterable[Interval]) -> str:
    if (whole := sum(seconds.values())) < _LONG_ENOUGH:
        return "The run is too short to judge."
    use = max(_ADVICE, key=seconds.__getitem__)
    if seconds[use] < _WORTH_A_LOOK * whole:
        return f"{seconds['training'] / whole:.0%} of the time goes into training. Nothing else takes over 5%."
    what, advice = _ADVICE[use]
    intervals = list(intervals)
    of_steps = seconds["training"] + seconds["data"] + seconds["waiting"]
    share = f"{seconds[use] / whole:.0%} of the time"
    if use == "data":
        share = f"{seconds[use] / of_steps:.0%} of each step"
        advice = _WITH_WORKERS if any(interval.has_workers for interval in intervals) else advice
    return f"{share} {what}{_where(use, intervals)}. {advice}."


def _where(use: Use, intervals: Iterable[Interval]) -> str:
    """The function that has most of it, at its own busiest line."""
    lines: defaultdict[Frame, float] = defaultdict(float)
    functions: defaultdict[tuple[str, str], float] = defaultdict(float)
    for place in (place for interval in intervals for place in interval.places if place.use == use):
        lines[place.frame] += place.seconds
        functions[place.frame.file, place.frame.function] += place.seconds
    if not functions or 2 * max(functions.values()) < sum(functions.values()):
        return ""
    file, function = max(functions, key=functions.__getitem__)
    frame = max((each for each in lines if (each.file, each.function) == (file, function)), key=lines.__getitem__)
    line = f"{file.rpartition('/')[2]}:{frame.line}"
    return f", mostly at {line}" if function == "<module>" else f", mostly in `{function}`, {line}"
