"""Turns what users pass into what records hold. It uses torch and NumPy objects, and imports neither."""

from __future__ import annotations

import contextlib
import dataclasses
import enum
import itertools
import math
import numbers
import os
import re
import sys
import types
from collections.abc import Callable, Generator, Iterator, Mapping, Set
from typing import Any

from . import _sharded
from ._errors import UnloggableError
from ._records import LARGEST_STEP, Value
from ._settings import Limits

_LARGEST_INTEGER = 2**63 - 1
_MOST_CONFIG_ITEMS = 1000
_UNDECODED = re.compile("[\udc80-\udcff]+")


def flatten(data: Mapping[Any, Any], limits: Limits) -> Iterator[tuple[str, Any]]:
    """Join nested keys with slashes. A dict that lies too deep is yielded whole, and refused as a value."""
    return _walk(data, "", limits.nesting, {})


def _walk(
    mapping: Mapping[Any, Any], prefix: str, levels: int, hollow: dict[int, object]
) -> Generator[tuple[str, Any], None, bool]:
    """Return whether it held a value. Dicts that hold none are `hollow`: shared ones would be walked for ever."""
    found = False
    for key, value in list(mapping.items()):
        name = prefix + (key if type(key) is str else str(key.value if isinstance(key, enum.Enum) else key))
        if type(value) is float or not isinstance(value, Mapping) or levels <= 1:
            found = True
            yield name, value
        elif id(value) not in hollow:
            found |= yield from _walk(value, f"{name}/", levels - 1, hollow)
    if not found:
        hollow[id(mapping)] = mapping
    return found


def as_numbers(data: dict[Any, Any], limits: Limits) -> dict[str, Any] | None:
    """What `flatten` and `to_value` make of numbers, NumPy scalars and CPU tensors, but quickly. None for all else."""
    numbers: dict[str, Any] = {}
    tensor = getattr(sys.modules.get("torch"), "Tensor", None)
    try:
        if dict in map(type, data.values()):
            entries = list(itertools.islice(flatten(data, limits), limits.keys_per_call + 1))
            if len(data := dict(entries)) < len(entries):
                return None
        for key, value in data.items():
            kind = type(value)
            if (kind is tensor and value.is_cpu) or (kind is not float and kind.__module__ == "numpy"):
                kind = type(value := value.item())
            if kind is not float and not (kind is int and abs(value) <= _LARGEST_INTEGER):
                return None
            numbers[key] = value
    except Exception:  # the thorough path meets it again, and counts it
        return None
    return numbers


def check_key(key: str, limits: Limits) -> None:
    if not 0 < len(key) <= limits.key_length:
        raise UnloggableError(
            f"a key must have 1 to {limits.key_length} characters (RANKLOG_MAX_KEY_LENGTH)", "bad_key"
        )
    if as_text(key) != key:
        raise UnloggableError("a key must be valid Unicode", "bad_key")


def is_on_device(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor) and not value.is_cpu


def to_value(value: Any, limits: Limits) -> Value:
    if type(value) is float:
        return value
    if isinstance(value, str):
        text = as_text(value)
        if len(text.encode()) > limits.string_bytes:
            raise UnloggableError(
                f"the text is over {limits.string_bytes} bytes (RANKLOG_MAX_STRING_BYTES)", "too_large"
            )
        return text
    if isinstance(value, int):
        return int(value) if abs(value) <= _LARGEST_INTEGER else float(value)
    if hasattr(value, "item") and hasattr(value, "shape"):
        check_one_element(value)
        item = _sharded.whole(value).item()
        # A long double's item() is itself.
        return float(item) if type(item) is type(value) else to_value(item, limits)
    if isinstance(value, numbers.Real) or type(value).__name__ == "Decimal":
        return float(value)
    if isinstance(value, Mapping):
        raise UnloggableError(f"it is nested over {limits.nesting} deep (RANKLOG_MAX_NESTING)", "too_deep")
    raise UnloggableError(f"a {type(value).__name__} is not a number, a one-element array or a string")


def check_one_element(array: Any) -> None:
    if any(size != 1 for size in array.shape):
        raise UnloggableError(f"it has shape {tuple(array.shape)}; reduce it to one element first")


def to_step(step: Any, limits: Limits) -> int:
    if is_on_device(step):
        raise UnloggableError("reading the step from the GPU would make training wait; pass a Python int", "bad_step")
    number = _number_or_none(step, limits)
    if number is None or not abs(number) <= LARGEST_STEP or number != int(number):
        raise UnloggableError(f"the step {step!r} is not a whole number", "bad_step")
    return int(number)


def to_weight(weight: Any, limits: Limits) -> float:
    number = _number_or_none(weight, limits)
    if number is None or not 0 <= number <= 1e300:
        raise UnloggableError(f"the weight {weight!r} is not a finite number, zero or more", "bad_weight")
    return float(number)


def _number_or_none(value: Any, limits: Limits) -> int | float | None:
    try:
        number = to_value(value, limits)
    except (UnloggableError, OverflowError):
        return None
    return None if isinstance(number, str) else number


def as_mapping(value: Any) -> Mapping[Any, Any] | None:
    """The fields of a dict, Namespace, dataclass, named tuple, pydantic model or OmegaConf node."""
    omegaconf = sys.modules.get("omegaconf")
    if omegaconf and isinstance(value, omegaconf.DictConfig):
        return dict(_resolved(value))
    if isinstance(value, Mapping):
        return value
    if isinstance(value, type):
        return None
    argparse = sys.modules.get("argparse")
    if isinstance(value, types.SimpleNamespace) or (argparse and isinstance(value, argparse.Namespace)):
        return vars(value)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    for method in ("model_dump", "_asdict", "to_dict"):
        if callable(getattr(type(value), method, None)) and isinstance(fields := getattr(value, method)(), Mapping):
            return fields
    return None


def _resolved(node: Any, above: tuple[int, ...] = ()) -> Any:
    """An OmegaConf node as dicts and lists. Only an entry that cannot be resolved stays as it was written."""
    omegaconf = sys.modules["omegaconf"]
    with contextlib.suppress(omegaconf.errors.OmegaConfBaseException, RecursionError):
        return omegaconf.OmegaConf.to_container(node, resolve=True)
    entries = omegaconf.OmegaConf.to_container(node, resolve=False)
    above = (*above, id(node))
    for key in list(entries) if isinstance(entries, dict) else range(len(entries)):
        with contextlib.suppress(omegaconf.errors.OmegaConfBaseException):
            if not omegaconf.OmegaConf.is_config(value := node[key]):
                entries[key] = value
            elif id(value) not in above:
                entries[key] = _resolved(value, above)
    return entries


def to_setting(value: Any, limits: Limits, mask: Callable[[str], str] = str) -> Any:
    """A JSON-like copy for config and summary. What has no such form becomes readable text."""
    return _Copier(limits, mask).copy(value, 1)


class _Copier:
    """Copies what is shared once, and counts it each time: ten lines of YAML aliases can stand for a billion items."""

    def __init__(self, limits: Limits, mask: Callable[[str], str]) -> None:
        self._limits = limits
        self._mask = mask
        self._size = 0
        """In bytes, at the least."""
        self._copies: dict[tuple[int, int], tuple[Any, int, object]] = {}
        """By id and depth, each with its size and its original, which keeps the id taken."""

    def copy(self, value: Any, depth: int) -> Any:
        if isinstance(value, enum.Enum):
            return self.copy(value.value, depth)
        if value is None or type(value) in (bool, float):
            return self._count(value, 1)
        if isinstance(value, str):
            return self._count(text := self._mask(as_text(value)), 1 + len(text))
        if isinstance(value, int):
            return self._count(int(value) if abs(value) <= _LARGEST_INTEGER else str(value), 1)
        if depth > self._limits.nesting:
            raise UnloggableError(f"it is nested over {self._limits.nesting} deep (RANKLOG_MAX_NESTING)", "too_deep")
        if known := self._copies.get((id(value), depth)):
            return self._count(*known[:2])
        before, copy = self._size, self._copy_object(value, depth)
        self._copies[id(value), depth] = copy, self._size - before, value
        return copy

    def _copy_object(self, value: Any, depth: int) -> Any:
        if hasattr(value, "tolist") and hasattr(value, "shape") and not isinstance(value, type):
            if math.prod(value.shape) > _MOST_CONFIG_ITEMS:
                return self.copy(f"{type(value).__name__} of shape {tuple(value.shape)}", depth)
            items = _sharded.whole(value).tolist()
            return self.copy(float(items) if type(items) is type(value) else items, depth)
        if (fields := as_mapping(value)) is not None:
            copies = {self.copy(str(key), depth): self.copy(item, depth + 1) for key, item in fields.items()}
            return self._count(copies, 1)
        if isinstance(value, Set):
            value = sorted(value, key=repr)  # the same order on every rank
        elif type(value).__name__ == "ListConfig":
            value = _resolved(value)
        if isinstance(value, list | tuple):
            return self._count([self.copy(item, depth + 1) for item in value], 1)
        return self.copy(float(value) if isinstance(value, numbers.Real) else _describe(value), depth)

    def _count(self, copy: Any, size: int) -> Any:
        self._size += size
        if self._size > (limit := self._limits.config_bytes):
            raise UnloggableError(f"it is over {limit} bytes (RANKLOG_MAX_CONFIG_BYTES)", "too_large")
        return copy


def _describe(value: Any) -> str:
    """Text with no memory address in it, which would make equal configs differ between ranks."""
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, type | types.FunctionType | types.BuiltinFunctionType):
        return f"{value.__module__}.{value.__qualname__}"
    return re.sub(r" at 0x[0-9a-fA-F]+", "", str(value))


def as_text(text: str) -> str:
    """An exact str, with lone surrogates (from undecodable file names) spelled out."""
    return str.encode(text if str.isascii(text) else mended(text), errors="backslashreplace").decode()


def mended(text: str) -> str:
    """Take as UTF-8 those bytes of a file name, an argument or a variable that the locale could not decode."""
    return _UNDECODED.sub(lambda found: os.fsencode(found[0]).decode(errors="surrogateescape"), text)
