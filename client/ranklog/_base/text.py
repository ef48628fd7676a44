"""Text as it arrives from files, file names, the command line and the environment."""

import io
import json
import os
import re

from .hashing import digest

_UNDECODED = re.compile("[\udc80-\udcff]+")


def as_text(text: str) -> str:
    """An exact str, with lone surrogates (from undecodable file names) spelled out."""
    return str.encode(text if str.isascii(text) else redecoded(text), errors="backslashreplace").decode()


def redecoded(text: str) -> str:
    """Take as UTF-8 those bytes of a file name, an argument or a variable that the locale could not decode."""
    return _UNDECODED.sub(lambda found: os.fsencode(found[0]).decode(errors="surrogateescape"), text)


def unquote(value: str) -> str:
    """Undo what pasting and `docker --env-file` leave around a value."""
    value = value.strip()
    return value[1:-1].strip() if len(value) >= 2 and value[0] == value[-1] and value[0] in "'\"" else value


def decode(data: bytes) -> str:
    """A text file as editors save it: with a byte-order mark, as UTF-16, or with any line ending."""
    return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data), errors="replace").read()


def shorten(text: str, most: int) -> str:
    """It ends in a hash, or two texts that start alike would become one."""
    return text if len(text) <= most else f"{text[: most - 9]}~{digest(text.encode()).hex()[:8]}"
