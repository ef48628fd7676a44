"""Reads a run's events back with TensorBoard's own reader, for `ranklog verify`."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from ranklog._backends.tensorboard import is_remote

from ...store.journal import Entry
from ..interface import BackendError
from ..reading import MEDIA, ReadBack, Value
from . import folder, summaries
from .order import Order


class TensorBoardReadBack(ReadBack):
    """Numbers and text are compared. Of other media, it tells which are there."""

    def values(self) -> Iterator[Value]:
        from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader  # a slow import

        for file in self._files():
            for event in LegacyEventFileLoader(str(file)).Load():
                for summary in event.summary.value:
                    yield Value(summary.tag, event.step, _content(summary))

    def expected_values(self, entries: Iterable[Entry]) -> Iterator[Value]:
        log = list(entries)
        order = Order(log)
        for each in (each for entry in log for each in order.place(entry)):
            for tag, item in summaries.tagged(each.key, each.value):
                try:
                    shown = [(summary.tag, _content(summary)) for summary in summaries.of(self.target, tag, item)]
                except summaries.NotShownError:
                    shown = [(tag, MEDIA)]
                for name, value in shown:
                    yield Value(name, each.step, value, each.entry.number)

    def _files(self) -> list[Path]:
        address = folder.address_of(self.target)
        if is_remote(address):
            copy = self.target.directory / "events"
            folder.Bucket(self.target, address).download(copy)
            return [copy]
        if not (files := folder.own_files(self.target, Path(address))):
            raise BackendError(f"the run has no event file in {address}")
        return files


def _content(summary: Any) -> float | str:
    if summary.HasField("simple_value"):
        return float(summary.simple_value)
    return str(summary.tensor.string_val[0].decode()) if summary.tensor.string_val else MEDIA
