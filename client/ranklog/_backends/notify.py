"""A job's settings for notifications. Their URLs are secrets, and travel and are kept as a backend's key is."""

import re

from .._base import RanklogError, env

VARIABLE = "RANKLOG_NOTIFY"


def key() -> str | None:
    """All of this process's URLs, as one text."""
    return env.text(VARIABLE)


def check(key: str) -> None:
    if not all(re.fullmatch(r"\w+://\S+", url) for url in urls_in(key)):
        raise RanklogError(f"{VARIABLE} must hold Apprise URLs, such as slack://... or json://HOST/PATH")


def urls_in(key: str) -> list[str]:
    return re.split(r"[\s,]+(?=\w+://)", key.strip(", \t\r\n"))
