"""A job's settings for notifications. Their URLs are secrets, and are found and kept as a backend's key is."""

import re
from collections.abc import Mapping

from .._base import RanklogError
from .._contract.protocol import RunSpec
from .backend import Backend


class Notify(Backend):
    """A job gets it by setting RANKLOG_NOTIFY, beside whichever backends it has."""

    key_variable = "RANKLOG_NOTIFY"

    def check(self, spec: RunSpec, sources: Mapping[str, str]) -> None:
        given = self.settings().get("key")
        if given and not all(re.fullmatch(r"\w+://\S+", url) for url in urls_in(given.value)):
            raise RanklogError("RANKLOG_NOTIFY must hold Apprise URLs, such as slack://... or json://HOST/PATH")


def urls_in(key: str) -> list[str]:
    return re.split(r"[\s,]+(?=\w+://)", key.strip(", \t\r\n"))
