"""Lets the processes of one host agree with no lock: the first value that any of them offers for a key stands."""

import base64
import json
import os
from pathlib import Path
from typing import Any

from .hashing import digest
from .home import Home


def forget(home: Home, id: str) -> None:
    """Free a deleted run's id for another project."""
    _path_of(home, ("run", id)).unlink(missing_ok=True)


def agree(home: Home, key: tuple[object, ...], offer: list[Any]) -> list[Any]:
    # A symbolic link is made with its content in one step, and only if it is the first.
    path = _path_of(home, key)
    try:
        os.symlink(json.dumps(offer, ensure_ascii=False).encode(errors="surrogatepass"), path)
    except FileExistsError:
        return list(json.loads(os.readlink(bytes(path))))
    except OSError:  # a full disk: ranks that pass the same arguments still agree
        pass
    return offer


def look_up(home: Home, key: tuple[object, ...]) -> list[Any] | None:
    try:
        return list(json.loads(os.readlink(bytes(_path_of(home, key)))))
    except OSError:
        return None


def _path_of(home: Home, key: tuple[object, ...]) -> Path:
    return home.claims / name_of(*key)


def name_of(*parts: object) -> str:
    return base64.b32encode(digest(json.dumps(parts).encode())[:20]).decode().lower()
