"""The path of `log()`: checks a call, gives its keys their steps, and appends it to the spool."""

from __future__ import annotations

import functools
import io
import itertools
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from msgspec import structs

from . import _device, _job, _media, _values
from ._errors import RanklogError, UnloggableError, warn_once
from ._records import LARGEST_STEP, Attachments, Blob, Config, Files, Media, Record, Summary, Value, Values, encode
from ._settings import KIB, Limits
from ._spool import SpoolFullError
from ._steps import Shape, Steps
from ._writer import Writer

_MOST_DEFERRED = 100_000
_WEIGHT = object()


def warn_unwritable(error: Exception) -> None:
    warn_once("disk_error", f"cannot write the spool: {error}. Values are dropped and counted until it works.")


class Encoder:
    def __init__(self, open_writer: Callable[[], Writer], limits: Limits, *, strict: bool) -> None:
        self.writer: Writer | None = None
        self.dropped: Counter[str] = Counter()
        self.secrets: list[str] = []
        self.lock = threading.RLock()
        self._open_writer = open_writer
        self._limits = limits
        self._largest_record = limits.frame_bytes - 33 * KIB
        self._strict = strict
        self._serials = itertools.count()
        self._steps = Steps(limits.keys_per_call)
        self._sizes: dict[type, dict[str, int]] = {Config: {}, Summary: {}}

    def log(self, data: Any, step: Any, weight: Any, commit: bool) -> None:
        """The quick path, for numbers under known keys. A call or a lock here costs a tenth of the whole."""
        if (
            type(data) is dict
            and (-LARGEST_STEP <= step <= LARGEST_STEP if type(step) is int else step is None and commit)
            and (type(weight) is float or type(weight) is int)
            and 0.0 <= weight <= 1e300
            and (writer := self.writer)
        ):
            numbers: Any = data
            for value in data.values():
                if type(value) is not float:
                    numbers = _values.as_numbers(data, self._limits)
                    break
            shape: Shape | None = self._steps.shape
            if numbers and shape and not (len(numbers) == len(shape.keys) and shape.keys.issuperset(numbers)):
                with self.lock:
                    shape = self._steps.reshape(numbers, step)
            if numbers and shape and shape is self._steps.shape:  # no thread or handler can come before the next line
                shape.step = step = shape.step + 1 if step is None else step
                try:
                    payload = encode(Values(next(self._serials), time.time(), step, weight, numbers))
                    if len(payload) <= self._largest_record:
                        return writer.spool.append(payload)
                except (OSError, TypeError):  # the thorough path counts the loss, or mends an odd kind of key
                    pass
        with self.lock, self._steps.changing(commit=commit if step is None else None) as steps:
            return self._log_anything(data, step, weight, steps)

    def log_files(self, path: Any, name: str | None, type: str | None, aliases: Any = (), metadata: Any = None) -> None:
        try:
            root = Path(path)
            name = name or root.resolve().name
            _values.check_key(name, self._limits)
            found = {p.relative_to(root).as_posix(): p for p in sorted(root.rglob("*")) if p.is_file()}
            if not root.is_dir():
                found = {name if type is None else root.name: root}
            elif type is None:
                found = {f"{name}/{inner}": file for inner, file in found.items()}
            if not 0 < len(found) <= self._limits.keys_per_call:
                raise UnloggableError(f"{root} must hold 1 to {self._limits.keys_per_call} files", "too_large")
            labels = [str(alias) for alias in ([aliases] if isinstance(aliases, str) else aliases or ())]
            facts = self.to_setting(dict(metadata or {}))
            blobs = [self._store(file, inner) for inner, file in found.items()]
            for each in [[blob] for blob in blobs] if type is None else [blobs]:
                self.write(Files(*self.stamp(), each[0].name if type is None else name, each, type, labels, facts))
        except Exception as error:  # a file that is missing or unreadable must not end training
            self._refuse(str(path), error)

    def to_setting(self, value: Any) -> Any:
        return _job.mask_known(_values.to_setting(value, self._limits), self.secrets)

    def stamp(self) -> tuple[int, float]:
        return next(self._serials), time.time()

    def write(self, record: Record, count: int = 1, writer: Writer | None = None) -> None:
        try:
            payload = encode(record)
            if len(payload) > self._largest_record:
                self._write_halves(record, writer)
            else:
                (writer or self.writer or self._open_writer()).spool.append(payload)
        except SpoolFullError as error:
            self.count("spool_full", count)
            warn_once(
                "spool_full",
                f"the spool is full: {error.strerror}. Values are dropped and counted until there is room.",
            )
        except (OSError, RanklogError) as error:
            if isinstance(error, UnloggableError):
                raise
            self.count("disk_error", count)
            warn_unwritable(error)

    def write_settings(self, kind: type[Config] | type[Summary], data: Mapping[Any, Any]) -> dict[str, Any]:
        """Record config or summary entries, and return those that were kept."""
        kept, sizes = {}, self._sizes[kind]
        with self.lock:
            room = self._limits.config_bytes - sum(sizes.values())
            for name, value in list(data.items()):
                key = str(name)
                try:
                    _values.check_key(key, self._limits)
                    setting = self.to_setting(value)
                    size = len(key) + len(encode(setting))
                    if size > room + sizes.get(key, 0):
                        limit = f"{self._limits.config_bytes} bytes (RANKLOG_MAX_CONFIG_BYTES)"
                        raise UnloggableError(f"the {kind.__name__.lower()} would pass {limit}", "too_large")
                except Exception as error:  # a user's object may raise anything
                    self._refuse(key, error)
                else:
                    room += sizes.get(key, 0) - size
                    kept[key], sizes[key] = setting, size
            if kept:
                self.write(kind(*self.stamp(), kept), len(kept))
        return kept

    def _log_anything(self, data: Any, step: Any, weight: Any, steps: dict[str, int]) -> None:
        entries: list[tuple[str, Any]] = []
        try:
            if not isinstance(data, Mapping):
                raise UnloggableError(f"log() takes a dict, not a {type(data).__name__}")
            # Bounded, since a dict may hold itself many times over.
            entries = list(itertools.islice(_values.flatten(data, self._limits), 2 * self._limits.keys_per_call))
            step = None if step is None else _values.to_step(step, self._limits)
            if _values.is_on_device(weight):
                _device.check(weight)
            else:
                weight = _values.to_weight(weight, self._limits)
        except Exception as error:  # a user's object may raise anything
            self._refuse(None, error, len(entries) or 1)
            return
        given = max(len(entries), len(data)) if len(entries) == 2 * self._limits.keys_per_call else len(entries)
        if (excess := given - self._limits.keys_per_call) > 0:
            del entries[self._limits.keys_per_call :]
            message = f"it has over {self._limits.keys_per_call} keys (RANKLOG_MAX_KEYS_PER_CALL); the first are kept"
            self._refuse(None, UnloggableError(message, "too_many_keys"), excess)

        host: defaultdict[int, dict[str, Value]] = defaultdict(dict)
        device: defaultdict[int, dict[Any, Any]] = defaultdict(dict)
        media: defaultdict[int, dict[str, list[Media]]] = defaultdict(dict)
        for key, value in entries:
            try:
                if key not in steps:
                    self._admit(key, len(steps))
                at = steps.get(key, -1) + 1 if step is None else step
                if type(value) is not float and _values.is_on_device(value):
                    _device.check(value)
                    device[at][key] = value
                elif type(value) is not float and (items := _media.items_of(value)):
                    stored = [item._store(self._store, self._limits) for item in items]
                    media[at][key] = stored
                else:
                    converted = _values.to_value(value, self._limits)
                    host[at][key] = converted
                steps[key] = at
            except Exception as error:  # a user's object may raise anything
                self._refuse(key, error)

        for at, attached in media.items():
            self.write(Attachments(*self.stamp(), at, attached), len(attached))
        for at in {*host, *device}:
            if type(weight) is not float:
                self._defer(Values(*self.stamp(), at, 1.0, host[at]), device[at] | {_WEIGHT: weight})
                continue
            if at in host:
                self.write(Values(*self.stamp(), at, weight, host[at]), len(host[at]))
            if at in device:
                self._defer(Values(*self.stamp(), at, weight, {}), device[at])

    def _store(self, content: bytes | Path, name: str) -> Blob:
        spool = (self.writer or self._open_writer()).spool
        if isinstance(content, Path) and not content.is_file():
            raise UnloggableError(f"{content} is not a file")
        with io.BytesIO(content) if isinstance(content, bytes) else content.open("rb") as source:
            size = source.seek(0, io.SEEK_END)
            source.seek(0)
            try:
                return spool.add_blob(source, name.encode(errors="replace").decode(), size, self._limits.file_bytes)
            except OSError as error:
                reason = "spool_full" if isinstance(error, SpoolFullError) else "disk_error"
                raise UnloggableError(f"it cannot be spooled: {error.strerror}", reason) from None

    def _admit(self, key: str, known: int) -> None:
        _values.check_key(key, self._limits)
        if known >= self._limits.keys_per_run:
            message = f"the run has {self._limits.keys_per_run} keys already (RANKLOG_MAX_KEYS_PER_RUN)"
            raise UnloggableError(message, "too_many_keys")
        if self.writer:
            _ = self.writer.world_size  # a short job's process group can come and go between two heartbeats

    def _defer(self, record: Values, tensors: dict[Any, Any]) -> None:
        count = len(record.data) + len(tensors) - (_WEIGHT in tensors)
        try:
            writer = self.writer or self._open_writer()
            if len(writer.deferred) >= _MOST_DEFERRED:
                raise UnloggableError("the GPU has not finished earlier work", "device_timeout")
            writer.deferred.append(functools.partial(self._land, writer, record, _device.Transfer(tensors), count))
        except Exception as error:  # CUDA errors belong to the training code, which will meet them itself
            self._refuse(None, error, count)

    def _land(self, writer: Writer, record: Values, transfer: _device.Transfer, count: int) -> bool:
        try:
            if (numbers := transfer.result()) is None:
                return False
            record.weight = _values.to_weight(numbers.pop(_WEIGHT, record.weight), self._limits)
            record.data |= {key: _values.to_value(number, self._limits) for key, number in numbers.items()}
            self.write(record, count, writer)
        except Exception as error:  # on the sender's thread, where nobody could catch it
            self.count("device_error", count)
            warn_once("device_error", f"dropped values from the GPU: {error}")
        return True

    def _write_halves(self, record: Any, writer: Writer | None) -> None:
        items = list(record.data.items()) if hasattr(record, "data") else [(record.name, None)]
        if len(items) == 1:
            message = f"it does not fit in a frame of {self._limits.frame_bytes} bytes (RANKLOG_MAX_FRAME_BYTES)"
            self._refuse(items[0][0], UnloggableError(message, "too_large"))
            return
        for half in (items[: len(items) // 2], items[len(items) // 2 :]):
            self.write(structs.replace(record, serial=next(self._serials), data=dict(half)), len(half), writer)

    def _refuse(self, key: str | None, error: Exception, count: int = 1) -> None:
        reason = error.reason if isinstance(error, UnloggableError) else "unloggable"
        self.count(reason, count)
        subject = "a call" if key is None else ascii(key[:80])
        if self._strict:
            raise UnloggableError(f"cannot log {subject}: {error}", reason) from error
        # Keys past a limit are often all different, so they share one warning.
        topic = reason if key is None or reason in ("too_many_keys", "bad_key", "too_deep") else key
        warn_once(("dropped", topic), f"dropped {subject}: {error}")

    def count(self, reason: str, count: int) -> None:
        self.dropped[reason] += count
        if self.writer:
            self.writer.save_status()
