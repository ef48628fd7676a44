"""MessagePack with integers of any usual size, such as a count of FLOPs.

The format itself stops at 64 bits. A larger integer is an extension of type 1 that holds its decimal digits.
"""

from collections.abc import Callable
from typing import Any

import msgspec

LARGEST = 10**300
"""Even a sum over all ranks is still within a float's range."""
_EXTENSION = 1
_KEPT_AS_THEY_ARE = (bytes, bytearray)

_encode = msgspec.msgpack.Encoder().encode


def encode(value: Any) -> bytes:
    try:
        return _encode(value)
    except OverflowError:
        return _encode(_with_extensions(msgspec.to_builtins(value, builtin_types=_KEPT_AS_THEY_ARE)))


def decoder(kind: Any, largest: int = 10**308) -> Callable[[Any], Any]:
    def integer_in(extension: int, digits: memoryview) -> int:
        if extension != _EXTENSION or len(digits) > 310 or abs(number := int(bytes(digits))) > largest:
            raise msgspec.DecodeError("it holds an unknown extension, or too large an integer")
        return number

    typed = msgspec.msgpack.Decoder(kind, ext_hook=integer_in)

    def decode(data: Any) -> Any:
        try:
            return typed.decode(data)
        except msgspec.ValidationError as error:
            if "got `ext`" not in str(error):
                raise
        # msgspec calls the hook only where no type is given.
        return msgspec.convert(msgspec.msgpack.decode(data, ext_hook=integer_in), kind, builtin_types=_KEPT_AS_THEY_ARE)

    return decode


def _with_extensions(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_extensions(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_with_extensions(item) for item in value]
    if isinstance(value, int) and not -(2**63) <= value < 2**64:
        return msgspec.msgpack.Ext(_EXTENSION, b"%d" % value)
    return value
