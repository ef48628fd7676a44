"""Sends each point once. A point has no id, so after a lost reply or a kill Comet is asked which ones it has."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from comet_ml.batch_utils import MessageBatchItem

from ..interface import BusyError
from .errors import asking, explaining
from .messages import shown_name


class PointIdentity(NamedTuple):
    """What tells one point of a metric from another."""

    step: int | None
    milliseconds: int
    value: float | str


def comparable(value: Any) -> float | str:
    """Comet gives every value back as text, and spells numbers in its own way."""
    try:
        number = float(value)
    except (TypeError, ValueError):
        return str(value)
    return number if number == number else "NaN"


class PointSender:
    """One stream of points into one experiment. Only one thread uses it."""

    def __init__(self, post: Callable[[list[Any]], None], rest: Any, experiment: str) -> None:
        self._post = post
        self._rest = rest
        self._experiment = experiment
        self._in_doubt = True  # an earlier exporter may have come further than it noted
        self._latest: dict[str, dict[str, Any]] | None = None
        self._held: dict[str, Counter[PointIdentity]] = {}

    def send(self, messages: Sequence[Any]) -> None:
        if not messages:
            return
        try:
            self._send(messages)
        except Exception as error:
            was_turned_away = isinstance(error, BusyError) and error.throttled
            self._in_doubt |= not was_turned_away
            self._forget()
            raise

    def _send(self, messages: Sequence[Any]) -> None:
        lacking = [message for message in messages if not (self._in_doubt and self._has_arrived(message))]
        if len(lacking) == len(messages):  # batches go in order, so no later one has arrived either
            self._in_doubt = False
            self._forget()
        if lacking:
            with explaining():
                self._post(list(map(MessageBatchItem, lacking)))

    def _forget(self) -> None:
        self._latest = None
        self._held = {}

    def _has_arrived(self, message: Any) -> bool:
        name = shown_name(message)
        metric = message.metric
        point = PointIdentity(
            step=metric["step"], milliseconds=message.local_timestamp, value=comparable(metric["metricValue"])
        )
        if name not in self._held:
            if not self._may_have_reached(name, point):
                return False
            self._held[name] = self._read(name)
        if self._held[name][point] == 0:
            return False
        self._held[name][point] -= 1
        return True

    def _may_have_reached(self, name: str, point: PointIdentity) -> bool:
        """One request tells where all metrics stand, which mostly spares the reading of any."""
        if self._latest is None:
            summaries = asking(lambda: self._rest.get_experiment_metrics_summaries(self._experiment))
            self._latest = {summary["name"]: summary for summary in summaries.get("values", ())}
        if (latest := self._latest.get(name)) is None:
            return False
        if point.step is not None and (latest.get("stepCurrent") or 0) >= point.step:
            return True
        return bool((latest.get("timestampCurrent") or 0) >= point.milliseconds)

    def _read(self, name: str) -> Counter[PointIdentity]:
        answer = asking(lambda: self._rest.get_experiment_metric(self._experiment, name))
        return Counter(
            PointIdentity(step=each.get("step"), milliseconds=each["timestamp"], value=comparable(each["metricValue"]))
            for each in answer.get("metrics", ())
        )
