"""What a key, a value and a config entry may be. The client checks them first, and the daemon again."""

import enum
from collections.abc import Callable, Generator, Iterator, Mapping
from typing import Any

from .._base import UnloggableError, as_text
from . import integers
from .limits import Limits
from .records import Value

LARGEST_INTEGER = 2**63 - 1
MOST_CONTAINERS = 250_000
"""The lists and dicts in one record."""
_CONTAINER_BYTES = 42  # what each counts as, so that the default limit on a config keeps it under that


def flatten(data: Mapping[Any, Any], limits: Limits) -> Iterator[tuple[str, Any]]:
    """Join nested keys with slashes. A dict that lies too deep is yielded whole, and refused as a value."""
    return _walk(data, "", limits.nesting, {})


def _walk(
    mapping: Mapping[Any, Any], prefix: str, levels: int, empty: dict[int, object]
) -> Generator[tuple[str, Any], None, bool]:
    """Return whether it held a value. Dicts that hold none are `empty`: shared ones would be walked for ever."""
    found = False
    for key, value in list(mapping.items()):
        name = prefix + (key if type(key) is str else str(key.value if isinstance(key, enum.Enum) else key))
        if type(value) is float or not isinstance(value, Mapping) or levels <= 1:
            found = True
            yield name, value
        elif id(value) not in empty:
            found |= yield from _walk(value, f"{name}/", levels - 1, empty)
    if not found:
        empty[id(mapping)] = mapping
    return found


def check_key(key: str, limits: Limits) -> None:
    if not 0 < len(key) <= limits.key_length:
        raise UnloggableError(
            f"a key must have 1 to {limits.key_length} characters (RANKLOG_MAX_KEY_LENGTH)", "bad_key"
        )
    if as_text(key) != key:
        raise UnloggableError("a key must be valid Unicode", "bad_key")


def checked_value(value: object, limits: Limits) -> Value:
    """A Python number or string, as a record holds it."""
    if type(value) is float:
        return value
    if isinstance(value, int):
        if abs(value) > integers.LARGEST:
            raise UnloggableError("it is an integer over 10**300", "too_large")
        return int(value)
    if isinstance(value, Mapping):
        raise UnloggableError(f"it is nested over {limits.nesting} deep (RANKLOG_MAX_NESTING)", "too_deep")
    if not isinstance(value, str):
        raise UnloggableError(f"a {type(value).__name__} is not a number, a one-element array or a string")
    text = as_text(value)
    if len(text.encode()) > limits.string_bytes:
        raise UnloggableError(f"the text is over {limits.string_bytes} bytes (RANKLOG_MAX_STRING_BYTES)", "too_large")
    return text


def checked_setting(value: Any, limits: Limits, simplify: Callable[[Any], Any] = lambda same: same) -> Any:
    """A JSON-like copy for config and summary. What `simplify` finds no such form for becomes text."""
    return _Copier(limits, simplify).copy(value, 1)


class _Copier:
    """Copies what is shared once, and counts it each time: ten lines of YAML aliases can stand for a billion items."""

    def __init__(self, limits: Limits, simplify: Callable[[Any], Any]) -> None:
        self._limits = limits
        self._simplify = simplify
        self._size = 0
        """Roughly, in bytes."""
        self._copies: dict[tuple[int, int], tuple[Any, int, object]] = {}
        """By id and depth, each with its size and its original, which keeps the id taken."""

    def copy(self, value: Any, depth: int) -> Any:
        if isinstance(value, enum.Enum):
            return self.copy(value.value, depth)
        if value is None or type(value) in (bool, float):
            return self._count(value, 1)
        if isinstance(value, str):
            text = as_text(value)
            return self._count(text, 1 + len(text))
        if isinstance(value, int):
            return self._count(int(value) if abs(value) <= LARGEST_INTEGER else str(value), 1)
        if depth > self._limits.nesting:
            raise UnloggableError(f"it is nested over {self._limits.nesting} deep (RANKLOG_MAX_NESTING)", "too_deep")
        if known := self._copies.get((id(value), depth)):
            copy, size, _ = known
            return self._count(copy, size)
        before = self._size
        copy = self._copy_object(value, depth)
        self._copies[id(value), depth] = copy, self._size - before, value
        return copy

    def _copy_object(self, value: Any, depth: int) -> Any:
        plain = self._simplify(value)
        if isinstance(plain, Mapping):
            copies = {self.copy(str(key), depth): self.copy(item, depth + 1) for key, item in plain.items()}
            return self._count(copies, _CONTAINER_BYTES)
        if isinstance(plain, list | tuple):
            return self._count([self.copy(item, depth + 1) for item in plain], _CONTAINER_BYTES)
        return self.copy(str(value) if plain is value else plain, depth)

    def _count(self, copy: Any, size: int) -> Any:
        self._size += size
        if self._size > (limit := self._limits.config_bytes):
            raise UnloggableError(f"it is over {limit} bytes (RANKLOG_MAX_CONFIG_BYTES)", "too_large")
        return copy
