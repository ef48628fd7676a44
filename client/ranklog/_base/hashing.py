"""SHA-256 of short texts."""

import hashlib


def digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()
