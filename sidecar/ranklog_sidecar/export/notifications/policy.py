"""Which notification URLs a lab's daemon may call for an account. Its messages never quote one: they are secrets."""

import re
from collections.abc import Collection

from ranklog._backends.notify import urls_in

_URL = re.compile(r"(?P<scheme>\w+://)(?P<rest>[^?\s]*)(\?(?P<query>\S*))?")
_PLACE = re.compile(r"([\w.%:+~!*=-]*@)?(?P<host>[\w.-]+(:\d+)?)(/[\w./%~:+=-]*)?")
_HARMLESS = {
    "to",
    "from",
    "name",
    "cc",
    "bcc",
    "user",
    "pass",
    "format",
    "channel",
    "mode",
    "method",
    "token",
    "overflow",
}
"""Apprise's other options can name a second host, or a file to read."""


def objection(key: str, allowed: Collection[str]) -> str | None:
    """An allowed `SCHEME://HOST:PORT` covers that place, and a bare `SCHEME://` every URL of that service."""
    for url in urls_in(key):
        if (parts := _URL.fullmatch(url)) is None:
            return "RANKLOG_NOTIFY holds something that is no URL"
        scheme = parts["scheme"].lower()
        place = _PLACE.fullmatch(parts["rest"])
        if not {scheme, place and scheme + place["host"].lower()} & {each.lower() for each in allowed}:
            return f"this daemon may not call that {scheme} URL; ask its admin to add it to allowed_notify_urls"
        if any(
            option.partition("=")[0] not in _HARMLESS for option in re.split("[&;]", parts["query"] or "") if option
        ):
            return f"on this daemon, a {scheme} URL may have only the options {', '.join(sorted(_HARMLESS))}"
    return None
