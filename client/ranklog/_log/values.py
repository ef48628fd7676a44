"""Turns what users pass into what records hold. It uses torch and NumPy objects, and imports neither."""

import itertools
import numbers
import sys
from typing import Any

from .._base import UnloggableError
from .._contract.checks import LARGEST_INTEGER, checked_value, flatten
from .._contract.limits import Limits
from .._contract.records import LARGEST_STEP, Value
from . import dtensor

_are_floats = frozenset([float]).issuperset


def as_numbers(data: dict[Any, Any], limits: Limits) -> dict[str, Any] | None:
    """What `flatten` and `to_value` make of numbers, NumPy scalars and CPU tensors, but quickly. None for all else."""
    if _are_floats(map(type, data.values())):
        return data
    numbers: dict[str, Any] = {}
    tensor = getattr(sys.modules.get("torch"), "Tensor", None)
    try:
        if dict in map(type, data.values()):
            entries = list(itertools.islice(flatten(data, limits), limits.keys_per_call + 1))
            data = dict(entries)
            if len(data) < len(entries):
                return None
        for key, value in data.items():
            kind = type(value)
            if (kind is tensor and value.is_cpu) or (kind is not float and kind.__module__ == "numpy"):
                value = value.item()
                kind = type(value)
            if kind is not float and not (kind is int and abs(value) <= LARGEST_INTEGER):
                return None
            numbers[key] = value
    except Exception:  # the thorough path meets it again, and counts it
        return None
    return numbers


def is_on_device(value: Any) -> bool:
    """Whether it is a CUDA tensor, which is read with no waiting. One on any other device is read at once."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor) and value.is_cuda


def to_value(value: Any, limits: Limits) -> Value:
    if type(value) is float or isinstance(value, int | str):
        return checked_value(value, limits)
    if hasattr(value, "item") and hasattr(value, "shape"):
        check_one_element(value)
        if getattr(value, "is_meta", False):
            raise UnloggableError("it is a tensor on meta, which has a shape but no value")
        item = dtensor.whole(value).item()
        # A long double's item() is itself.
        return float(item) if type(item) is type(value) else to_value(item, limits)
    is_number = isinstance(value, numbers.Real) or type(value).__name__ == "Decimal"
    return float(value) if is_number else checked_value(value, limits)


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
