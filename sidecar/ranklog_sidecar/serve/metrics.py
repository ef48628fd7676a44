"""Figures for Prometheus. None names a user or a run, so they need no token."""

from collections import Counter
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from ranklog._backends import installed

from .service import Service


class _Collector(Collector):
    """Reads the service's figures at each scrape."""

    def __init__(self, service: Service) -> None:
        self._service = service

    def collect(self) -> Iterator[Metric]:
        service = self._service
        loads = [worker.load for worker in service.workers()]
        yield GaugeMetricFamily(
            "ranklog_open_runs", "Runs with a live writer.", sum(load.writers > 0 for load in loads)
        )
        yield GaugeMetricFamily("ranklog_writers", "Live writers.", sum(load.writers for load in loads))
        yield GaugeMetricFamily("ranklog_exporters", "Exporter processes.", service.slots.used)
        yield GaugeMetricFamily(
            "ranklog_exporters_waiting", "Backends that wait for an exporter.", service.slots.waiting
        )
        yield CounterMetricFamily("ranklog_received_bytes", "Bytes of requests.", service.received_bytes)
        replies = CounterMetricFamily("ranklog_replies", "Replies, by ok or the refusal's code.", labels=["code"])
        for code, count in dict(service.replies).items():
            replies.add_metric([code], count)
        yield replies
        pending = GaugeMetricFamily("ranklog_pending_entries", "Entries that a vendor lacks.", labels=["backend"])
        totals: Counter[str] = Counter(dict.fromkeys(installed.names(), 0))
        for load in loads:
            totals.update(load.pending)
        for backend, count in totals.items():
            pending.add_metric([backend], count)
        yield pending


def registry(service: Service) -> CollectorRegistry:
    made = CollectorRegistry()
    made.register(_Collector(service))
    ProcessCollector(registry=made)
    return made
