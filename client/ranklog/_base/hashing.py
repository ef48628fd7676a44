"""SHA-256 of short texts. As `random` does, it spares a process the 4 MB of OpenSSL that hashlib loads."""

import importlib
import importlib.util

_sha256 = importlib.import_module(next(filter(importlib.util.find_spec, ("_sha2", "_sha256", "hashlib")))).sha256


def digest(data: bytes) -> bytes:
    return bytes(_sha256(data).digest())
