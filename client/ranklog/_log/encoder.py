"""The path of `log()`: checks a call, gives its keys their steps, and makes its records."""

import functools
import itertools
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

from msgspec import msgpack, structs

from .._base import RanklogError, UnloggableError, masking, say, suppress, warn_once
from .._base.nesting import dotted
from .._contract import checks, records
from .._contract.records import LARGEST_STEP, AxisSteps, Config, Media, Part, Parts, Summary, Value, Values, encode
from .._contract.step_metrics import Axes
from .._send.writer import Writer
from . import config, cuda, dtensor, media, values, wandb_objects
from .output import Output
from .steps import KeySet, KeyStep, Steps

_MOST_DEFERRED = 100_000
_WEIGHT = object()
_VALUES = Values.__struct_config__.tag
"""The quick paths spell the record out as a tuple, which has the same bytes and is quicker to make."""
_encode_plain = msgpack.Encoder().encode

_told_masked: set[str] = set()


class _Call:
    """What one call logs at one step."""

    def __init__(self) -> None:
        self.host: dict[str, Value] = {}
        self.device: dict[Any, Any] = {}
        self.parts: dict[str, Part] = {}
        """For each key whose number is this rank's part of a DTensor, a `Part` that still lacks the value."""
        self.media: dict[str, list[Media]] = {}
        self.axes: AxisSteps | None = None

    @property
    def keys(self) -> list[str]:
        return [*self.host, *self.device, *self.media]


class Encoder:
    """Turns one process's calls on one run into records."""

    def __init__(self, output: Output) -> None:
        self.axes = Axes({})
        self._on_use: Callable[[], None] | None = None
        self.output = output
        self._limits = output.limits
        self._steps = Steps(output.limits.keys_per_call)
        self.row_keys: set[str] = set()
        self._ignored: set[str] = set()
        self._sizes: dict[type, dict[str, int]] = {Config: {}, Summary: {}}
        self._room: dict[type, int] = dict.fromkeys(self._sizes, output.limits.config_bytes)

    def log(self, data: Any, step: Any, weight: Any, commit: bool) -> None:
        """The quick path, for numbers under known keys. A call or a lock here costs a tenth of the whole."""
        output = self.output
        if (
            type(data) is dict
            and (-LARGEST_STEP <= step <= LARGEST_STEP if type(step) is int else step is None and commit)
            and (type(weight) is float or type(weight) is int)
            and 0 <= weight <= LARGEST_STEP
            and (writer := output.writer)
        ):
            key_set: KeySet | None = self._steps.key_set
            numbers: Any = data
            if key_set and ([*map(type, data.values())] != key_set.floats or [*data] != key_set.order):
                numbers = values.as_numbers(data, self._limits)
                if numbers and [*numbers] != key_set.order:
                    is_free = not (self._on_use or self.axes.lacking(numbers))
                    key_set = self._steps.use_key_set(numbers, step) if is_free else None
            if numbers and key_set and key_set is self._steps.key_set:  # nothing can come in before the next call
                key_set.counted = counted = step is None and key_set.counted
                key_set.step = step = key_set.step + 1 if step is None else step
                output.serials = serials = output.serials + 1
                try:
                    payload = _encode_plain((_VALUES, serials - 1, time.time(), step, weight, numbers, counted, None))
                    if len(payload) <= output.largest_record:
                        return writer.spool.append(payload)
                except (OSError, TypeError):  # the thorough path counts the loss, or mends an odd kind of key
                    pass
                writer.save_status()  # the serial number that went unused is no loss
                return self._log_anything(numbers, None, weight, commit, KeyStep(step, counted))
        return self._log_anything(data, step, weight, commit)

    def log_known(self, numbers: dict[str, Any], step: int, counted: bool) -> None:
        """The quick path of `log_row`, for numbers whose keys are all in `row_keys`."""
        output = self.output
        if not self._on_use and (writer := output.writer):
            output.serials = serials = output.serials + 1
            try:
                payload = _encode_plain((_VALUES, serials - 1, time.time(), step, 1.0, numbers, counted, None))
                if len(payload) <= output.largest_record:
                    return writer.spool.append(payload)
            except (OSError, TypeError):  # the thorough path counts the loss, or mends an odd kind of key
                pass
            writer.save_status()  # the serial number that went unused is no loss
        return self._log_anything(numbers, None, 1.0, True, KeyStep(step, counted))

    def log_row(self, data: dict[str, Any], step: int, counted: bool) -> None:
        """Log one row of a run of whole rows, whose caller counts the steps."""
        numbers = values.as_numbers(data, self._limits)
        if numbers and self.row_keys.issuperset(numbers):
            self.log_known(numbers, step, counted)
        elif data:
            self._log_anything(data, None, 1.0, True, KeyStep(step, counted))
            if numbers and len(self.row_keys) < self._limits.keys_per_call:
                for key in numbers:
                    with suppress(UnloggableError, TypeError):  # then it is counted at each call
                        checks.check_key(key, self._limits)
                        self.row_keys.add(key)

    @property
    def next_step(self) -> int:
        return self._steps.highest() + 1

    def write_details(self, kind: str, name: str, value: Any) -> None:
        self.output.write(records.Details(*self.output.stamp(), {f"{kind}:{name}": self.to_setting(value)}))

    def ignore(self, call: str, warning: str | None = None) -> None:
        """Warn once of something that is not carried, and list it with the run."""
        if call not in self._ignored:
            self._ignored.add(call)
            warning = warning or f"{call} is not carried, and is ignored"
            warn_once(call, warning)
            self.write_details(records.IGNORED, call[:200], warning)

    def set_axes(self, definitions: Mapping[str, Mapping[str, Any]]) -> None:
        self.axes = Axes({name: axis for name, options in definitions.items() if (axis := options.get("step_metric"))})
        self._steps.drop_key_set()

    def on_next_use(self, callback: Callable[[], None]) -> None:
        """Call back at the next use. That call leaves the quick path, which therefore pays nothing for this."""
        self._on_use = callback
        self._steps.drop_key_set()

    def note_use(self) -> None:
        callback = self._on_use
        self._on_use = None
        if callback:
            callback()

    def to_setting(self, value: Any) -> Any:
        return config.to_setting(value, self._limits)

    def write_settings(self, kind: type[Config] | type[Summary], data: Mapping[Any, Any]) -> None:
        """Record config or summary entries."""
        self.note_use()
        kept = {}
        sizes = self._sizes[kind]
        for name, value in list(data.items()):
            key = str(name)
            try:
                checks.check_key(key, self._limits)
                setting = self.to_setting(value)
                size = len(key) + len(encode(setting))
                if size > self._room[kind] + sizes.get(key, 0):
                    limit = f"{self._limits.config_bytes} bytes (RANKLOG_MAX_CONFIG_BYTES)"
                    raise UnloggableError(f"the {kind.__name__.lower()} would pass {limit}", "too_large")
            except Exception as error:  # a user's object may raise anything
                self.output.refuse(key, error)
            else:
                self._room[kind] += sizes.get(key, 0) - size
                kept[key] = setting
                sizes[key] = size
        if kept:
            self.output.write(kind(*self.output.stamp(), kept), len(kept))
            self._tell_of_masking(kind.__name__.lower(), kept)

    def _tell_of_masking(self, place: str, settings: dict[str, Any]) -> None:
        """Say which keys are masked. Rank 0 speaks for the job, and names each key once."""
        if (writer := self.output.writer) is None or writer.hello.rank != 0:
            return
        masked = dict(dotted(masking.mask_settings(settings)))
        changed = [name for name, value in dotted(settings) if name in masked and encode(masked[name]) != encode(value)]
        if names := ", ".join(name for name in changed if name not in _told_masked):
            _told_masked.update(changed)
            say(f"secrets are masked in the {place}: {names}. RANKLOG_NOT_SECRET names keys that are none.")

    def _log_anything(self, data: Any, step: Any, weight: Any, commit: bool, taken: KeyStep | None = None) -> None:
        """The thorough path, for any call. `taken` is the step that the quick path has already given all its keys."""
        self.note_use()
        output = self.output
        most = self._limits.keys_per_call
        entries: list[tuple[str, Any]] = []
        try:
            if not isinstance(data, Mapping):
                raise UnloggableError(f"log() takes a dict, not a {type(data).__name__}")
            # Bounded, since a dict may hold itself many times over.
            entries = list(itertools.islice(checks.flatten(data, self._limits), 2 * most))
            given = max(len(entries), len(data)) if len(entries) == 2 * most else len(entries)
            step = None if step is None else values.to_step(dtensor.whole(step), self._limits)
            weight = dtensor.whole(weight)
            if values.is_on_device(weight):
                cuda.check(weight)
            else:
                weight = values.to_weight(weight, self._limits)
        except Exception as error:  # a user's object may raise anything
            output.refuse(None, error, len(entries) or 1)
            return
        if given > most:
            del entries[most:]
            message = f"it has over {most} keys (RANKLOG_MAX_KEYS_PER_CALL); the first are kept"
            output.refuse(None, UnloggableError(message, "too_many_keys"), given - most)

        calls: defaultdict[KeyStep, _Call] = defaultdict(_Call)
        for key, value in entries:
            try:
                if type(value) is not float and (chart := wandb_objects.chart(key, value)):
                    table_key, table, panel = chart
                    self.write_details("chart", key, panel)
                    key = table_key
                    value = table
                if key not in self._steps:
                    self._admit(key)
                kind, converted, part = self._convert(value)
            except Exception as error:  # a user's object may raise anything
                output.refuse(key, error)
                continue
            call = calls[taken or self._steps.take(key, step, commit=commit)]
            getattr(call, kind)[key] = converted
            if part:
                call.parts[key] = part
        if commit and step is None:
            self._steps.commit()
        self._write_calls(calls, weight)

    def _write_calls(self, calls: dict[KeyStep, _Call], weight: Any) -> None:
        """Write any step metrics first, so that the daemon has them when the values that need them come."""
        if not self.axes.patterns:
            for place, call in calls.items():
                self._write_call(place, call, weight)
            return
        places = {key: place for place, call in calls.items() for key in call.keys}
        axes = set(self.axes.patterns.values())
        for place in sorted(calls, key=lambda each: axes.isdisjoint(calls[each].keys)):
            call = calls[place]
            # A call's records may be stored apart, so each one is told where all of its step metrics are.
            needed = {axis for key in call.keys if (axis := self.axes[key]) and axis in self._steps}
            call.axes = {axis: places.get(axis) or self._steps.last(axis) for axis in needed} or None
            self._write_call(place, call, weight)

    def skip_to(self, key: str, step: int) -> None:
        """Make `step` the key's next one, while it still counts as having had none given."""
        try:
            if key not in self._steps:
                self._admit(key)
        except RanklogError:  # `log` refuses it, and keeps the call's other keys
            return
        self._steps.skip_to(key, step)

    def _admit(self, key: str) -> None:
        checks.check_key(key, self._limits)
        if len(self._steps) >= self._limits.keys_per_run:
            message = f"the run has {self._limits.keys_per_run} keys already (RANKLOG_MAX_KEYS_PER_RUN)"
            raise UnloggableError(message, "too_many_keys")
        if writer := self.output.writer:
            _ = writer.world_size  # a short job's process group can come and go between two heartbeats

    def _convert(self, value: Any) -> tuple[str, Any, Part | None]:
        """Return the name of the `_Call` dict that the value belongs in, the converted value, and its `Part` if any."""
        if type(value) is float:
            return "host", value, None
        part = None
        if dtensor.is_sharded(value):
            values.check_one_element(value)
            value, part = dtensor.split(value)
        if values.is_on_device(value):
            cuda.check(value)
            return "device", value, part
        if items := media.items_of(wandb_objects.to_media(value, self.ignore)):
            return "media", [media.stored(item, self.output.store, self._limits) for item in items], None
        converted = values.to_value(value, self._limits)
        if type(converted) is str:
            converted = masking.mask_data(converted)
        return "host", converted, part

    def _write_call(self, place: KeyStep, call: _Call, weight: Any) -> None:
        output = self.output
        if call.media:
            output.write(
                records.Attachments(*output.stamp(), place.step, call.media, place.counted, call.axes), len(call.media)
            )
        if type(weight) is not float:  # the weight is on a GPU, so the host's values wait for it too
            if call.host or call.device:
                self._defer(place, 1.0, call.host, call.device | {_WEIGHT: weight}, call)
            return
        if call.host:
            self._write_values(
                Values(*output.stamp(), place.step, weight, call.host, place.counted, call.axes), call.parts
            )
        if call.device:
            self._defer(place, weight, {}, call.device, call)

    def _write_values(self, record: Values, templates: dict[str, Part], writer: Writer | None = None) -> None:
        parts = {
            key: structs.replace(templates[key], value=record.data.pop(key)) for key in templates.keys() & record.data
        }
        if record.data:
            self.output.write(record, len(record.data), writer)
        if parts:
            serial = record.serial
            if record.data:  # the plain values have used that number
                serial, _ = self.output.stamp()
            rest = Parts(serial, record.time, record.step, parts, record.counted, record.axes)
            self.output.write(rest, len(parts), writer)

    def _defer(
        self, place: KeyStep, weight: float, host: dict[str, Value], tensors: dict[Any, Any], call: _Call
    ) -> None:
        count = len(host) + len(tensors)
        if _WEIGHT in tensors:
            count -= 1
        try:
            writer = self.output.open()
            if len(writer.deferred) >= _MOST_DEFERRED:
                raise UnloggableError("the GPU has not finished earlier work", "device_timeout")
            transfer = cuda.Transfer(tensors)
            cuda.note_logging()
        except Exception as error:  # CUDA errors belong to the training code, which will meet them itself
            self.output.refuse(None, error, count)
            return
        record = Values(*self.output.stamp(), place.step, weight, host, place.counted, call.axes)
        writer.deferred.append(functools.partial(self._write_transferred, writer, record, transfer, call.parts, count))
        writer.write_landed()  # or a kill would lose all that the sender has not come round to

    def _write_transferred(
        self, writer: Writer, record: Values, transfer: cuda.Transfer, templates: dict[str, Part], count: int
    ) -> bool:
        try:
            if (numbers := transfer.result()) is None:
                return False
            record.weight = values.to_weight(numbers.pop(_WEIGHT, record.weight), self._limits)
            record.data |= {key: values.to_value(number, self._limits) for key, number in numbers.items()}
            self._write_values(record, templates, writer)
        except Exception as error:  # on the sender's thread, where nobody could catch it
            self.output.count("device_error", count)
            warn_once("device_error", f"dropped values from the GPU: {error}")
        return True
