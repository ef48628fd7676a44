"""Gives the SDK whole rows. `Run.log` would stamp each with the exporter's own running time."""

from collections.abc import Callable, Collection
from typing import Any

from wandb.sdk.data_types.utils import val_to_json
from wandb.util import json_dumps_safer_history

from .. import content
from .sdk import interface_of, proto

_LONGEST_ROW = 10_000_000  # the SDK skips one that is a little longer, and says so only in its log


def as_texts(values: dict[str, Any]) -> dict[str, str]:
    return {key: json_dumps_safer_history(value) for key, value in values.items()}


def too_long(texts: dict[str, str]) -> list[str]:
    """The keys without which the row fits, the longest first."""
    most_bytes = 6 * (sum(map(len, texts)) + sum(map(len, texts.values())) + len(texts))
    if most_bytes < _LONGEST_ROW:
        return []
    sizes = {key: len(f"{json_dumps_safer_history(key)}:{text},".encode()) for key, text in texts.items()}
    excess = sum(sizes.values()) - _LONGEST_ROW
    found = []
    for key in sorted(sizes, key=sizes.__getitem__, reverse=True):
        if excess < 0:
            break
        found.append(key)
        excess -= sizes[key]
    return found


class HistoryWriter:
    """Adds rows to one W&B run."""

    def __init__(self, run: Any) -> None:
        self._run = run
        self._last: dict[str, str] = {}
        self.paths: dict[str, list[str]] = {}
        """The parts of each key that the script logged in a nested dict."""

    def media(self, values: dict[str, Any], step: int) -> dict[str, Any]:
        """Start their uploads, and return what stands for them in the row. The SDK makes a path of the key."""
        return {
            key: val_to_json(self._run, content.safe_path(key), value, namespace=step, ignore_copy_err=True)
            for key, value in values.items()
        }

    def add(self, texts: dict[str, str], step: int | None) -> None:
        record = proto.HistoryRecord()
        if step is not None:
            record.step.num = step
        for key, text in texts.items():
            self._add_item(record.item, key, text)
        if self.paths:  # a value may replace a dict, or a dict a value, so the summary needs them in their order
            for key in texts:
                self._last.pop(key, None)
        self._last |= texts
        interface_of(self._run)._publish_history(record)

    def summarise(self, keeps_last: Callable[[str], bool]) -> None:
        """Put the last values of the rows since the last call into the summary, as `Run.log` does."""
        last = self._last
        self._last = {}
        self._publish({key: text for key, text in last.items() if keeps_last(key)})

    def set_summary(self, values: dict[str, Any], removed: Collection[str] = ()) -> None:
        """Not through `Run.summary`, which takes a NaN for no value."""
        record = proto.SummaryRecord()
        for key in removed:
            self._add_item(record.remove, key, "")
        interface_of(self._run)._publish_summary(record)
        self._publish(as_texts(dict(sorted(values.items()))))  # a dict comes before what was set inside it

    def unambiguous(self, latest: dict[str, Any]) -> dict[str, Any]:
        """Without the keys that were logged both as a value and as a dict, of which only the rows know the last."""
        clashing = set()
        for key in latest.keys() & self.paths.keys():
            path = self.paths[key]
            if above := {".".join(path[:length]) for length in range(1, len(path))} & latest.keys():
                clashing |= {key, *above}
        return {key: value for key, value in latest.items() if key not in clashing}

    def _publish(self, texts: dict[str, str]) -> None:
        record = proto.SummaryRecord()
        for key, text in texts.items():
            self._add_item(record.update, key, text)
        interface_of(self._run)._publish_summary(record)

    def _add_item(self, items: Any, key: str, text: str) -> None:
        if key in self.paths:
            items.add(nested_key=self.paths[key], value_json=text)
        else:
            items.add(key=key, value_json=text)
