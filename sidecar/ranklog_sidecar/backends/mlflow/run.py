"""The metrics, params and tags of one MLflow run."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ..interface import RejectedError, StuckError
from . import limits, sdk
from .store import DELETED, TrackingStore


class MlflowRun:
    """Every call waits for the store's answer. Any thread may make one."""

    def __init__(self, store: TrackingStore, found: Any, leave_out: Callable[[str, RejectedError], None]) -> None:
        """`leave_out` hears of each param or tag that is refused."""
        self._store = store
        self._leave_out = leave_out
        self.id: str = found.info.run_id
        self.params: dict[str, str] = dict(found.data.params)
        self.tags: dict[str, str] = dict(found.data.tags)
        self.keeps_files = store.keeps_files(found)
        self.metric_names = limits.Names(found.data.metrics, are_files=self.keeps_files)
        self.param_names = limits.Names(self.params, are_files=self.keeps_files)
        self.tag_names = limits.Names(self.tags, are_files=self.keeps_files)

    def metric(self, key: str, value: int | float, time: float, step: int) -> Any:
        return sdk.Metric(self.metric_names.of(key), float(value), int(time * 1000), step)

    def history(self, name: str) -> list[Any]:
        with self._store.calling():
            return list(self._store.client.get_metric_history(self.id, name))

    def metrics_so_far(self) -> set[str]:
        with self._store.calling():
            return set(self._store.client.get_run(self.id).data.metrics)

    def has_tag(self, key: str) -> bool:
        return limits.name(key) in self.tags

    def add_params(self, params: Mapping[str, str]) -> None:
        """By MLflow's names. One that it has stays as it is."""
        news = [sdk.Param(name, value) for name, value in params.items() if name not in self.params]
        self._log_each("params", news, self.params)

    def set_tags(self, tags: Mapping[str, str]) -> None:
        texts = {self.tag_names.of(key): limits.fitted(text, limits.LONGEST_TAG) for key, text in tags.items()}
        news = [sdk.RunTag(name, text) for name, text in texts.items() if self.tags.get(name) != text]
        self._log_each("tags", news, self.tags)

    def reopen(self) -> None:
        self._call(self._store.client.update_run, status="RUNNING")

    def end(self, status: str, time: float) -> None:
        self._call(self._store.client.set_terminated, status=status, end_time=int(time * 1000))

    def log(self, **batch: list[Any]) -> None:
        self._call(self._store.client.log_batch, synchronous=True, **batch)

    def _log_each(self, kind: str, items: list[Any], stored: dict[str, str]) -> None:
        for batch in limits.batches(items, limits.PARAMS):
            try:
                self.log(**{kind: batch})
            except RejectedError as error:
                if len(batch) > 1:
                    for item in batch:
                        self._log_each(kind, [item], stored)
                    continue
                self._leave_out(f"{batch[0].key}, among the {kind}", error)
            stored.update((item.key, item.value) for item in batch)

    def _call(self, method: Callable[..., object], **arguments: Any) -> None:
        try:
            with self._store.calling():
                method(self.id, **arguments)
        except RejectedError:
            # A deleted run refuses everything, in other words on each store. What was sent is not to blame.
            with self._store.calling():
                if self._store.client.get_run(self.id).info.lifecycle_stage == "deleted":
                    raise StuckError(DELETED) from None
            raise


class Metrics:
    """Sends one stream of points, so that one which is sent again is not doubled.

    A point's name, time, step and value all come from the journal. A database keeps one copy of equal points by itself.
    A file store keeps both, so it is asked what it has whenever that is in doubt.
    """

    def __init__(self, run: MlflowRun) -> None:
        self._run = run
        self._in_doubt = True
        """An earlier exporter, or a call that failed, may have delivered some of what comes next."""

    def send(self, metrics: Iterable[Any]) -> None:
        given = list(metrics)
        if not given:
            return
        news = self._not_stored(given) if self._run.keeps_files and self._in_doubt else given
        self._in_doubt = True
        for batch in limits.batches(news, limits.METRICS):
            self._run.log(metrics=batch)
        self._in_doubt = len(news) < len(given)

    def _not_stored(self, metrics: list[Any]) -> list[Any]:
        names = self._run.metrics_so_far() & {each.key for each in metrics}
        stored = {identity(each) for name in names for each in self._run.history(name)}
        return [each for each in metrics if identity(each) not in stored]


def identity(metric: Any) -> tuple[str, int, int, str]:
    return metric.key, metric.timestamp, metric.step, repr(metric.value)  # NaN equals nothing, but its text does
