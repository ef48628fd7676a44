"""Turns what users pass into what records hold. It uses torch and NumPy objects, and imports neither."""

from __future__ import annotations

import dataclasses
import enum
import itertools
import math
import numbers
import os
import re
import sys
import types
from collections.abc import Iterator, Mapping, Set
from typing import Any

from ._errors import UnloggableError
from ._records import LARGEST_STEP, Value
from ._settings import Limits

_LARGEST_INTEGER = 2**63 - 1
_MOST_CONFIG_ITEMS = 1000


def flatten(data: Mapping[Any, Any], limits: Limits, prefix: str = "", depth: int = 1) -> Iterator[tuple[str, Any]]:
    """Join nested keys with slashes. A dict that lies too deep is yielded whole, and refused as a value."""
    for key, value in list(data.items()):
        name = prefix + (key if type(key) is str else str(key.value if isinstance(key, enum.Enum) else key))
        if type(value) is not float and isinstance(value, Mapping) and depth < limits.nesting:
            yield from flatten(value, limits, f"{name}/", depth + 1)
        else:
            yield name, value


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
    if _as_text(key) != key:
        raise UnloggableError("a key must be valid Unicode", "bad_key")


def is_on_device(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor) and not value.is_cpu


def to_value(value: Any, limits: Limits) -> Value:
    if type(value) is float:
        return value
    if isinstance(value, str):
        text = _as_text(value)
        if len(text.encode()) > limits.string_bytes:
            raise UnloggableError(
                f"the text is over {limits.string_bytes} bytes (RANKLOG_MAX_STRING_BYTES)", "too_large"
            )
        return text
    if isinstance(value, int):
        return int(value) if abs(value) <= _LARGEST_INTEGER else float(value)
    if hasattr(value, "item") and hasattr(value, "shape"):
        check_one_element(value)
        item = value.item()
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
        try:
            return dict(omegaconf.OmegaConf.to_container(value, resolve=True))
        except omegaconf.errors.OmegaConfBaseException:
            return dict(omegaconf.OmegaConf.to_container(value, resolve=False))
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


def to_setting(value: Any, limits: Limits, depth: int = 1) -> Any:
    """A JSON-like copy for config and summary. What has no such form becomes readable text."""
    if isinstance(value, enum.Enum):
        return to_setting(value.value, limits, depth)
    if value is None or type(value) in (bool, float):
        return value
    if isinstance(value, str):
        return _as_text(value)
    if isinstance(value, int):
        return int(value) if abs(value) <= _LARGEST_INTEGER else str(value)
    if depth > limits.nesting:
        raise UnloggableError(f"it is nested over {limits.nesting} deep (RANKLOG_MAX_NESTING)", "too_deep")
    if hasattr(value, "tolist") and hasattr(value, "shape") and not isinstance(value, type):
        if math.prod(value.shape) > _MOST_CONFIG_ITEMS:
            return f"{type(value).__name__} of shape {tuple(value.shape)}"
        items = value.tolist()
        return float(items) if type(items) is type(value) else to_setting(items, limits, depth)
    if (fields := as_mapping(value)) is not None:
        return {_as_text(str(key)): to_setting(item, limits, depth + 1) for key, item in fields.items()}
    if isinstance(value, Set):
        value = sorted(value, key=repr)  # the same order on every rank
    if isinstance(value, list | tuple) or type(value).__name__ == "ListConfig":
        return [to_setting(item, limits, depth + 1) for item in value]
    return float(value) if isinstance(value, numbers.Real) else _as_text(_describe(value))


def _describe(value: Any) -> str:
    """Text with no memory address in it, which would make equal configs differ between ranks."""
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, type | types.FunctionType | types.BuiltinFunctionType):
        return f"{value.__module__}.{value.__qualname__}"
    return re.sub(r" at 0x[0-9a-fA-F]+", "", str(value))


def _as_text(text: str) -> str:
    """An exact str, with lone surrogates (from undecodable file names) spelled out."""
    return str.encode(text, errors="backslashreplace").decode()
