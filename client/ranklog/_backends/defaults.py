"""What the vendors' variables say of a run, such as WANDB_NAME. The arguments of `init()` beat them."""

import re

from .._base import SUPERVISED, RanklogError, Setting, env, text, warn_once
from . import installed

_LONGEST = {"id": 128, "name": 256, "group": 256, "job_type": 256, "tags": 16_384, "notes": 16_384}


class Defaults:
    """Looks up one field of `init()` at a time, and remembers where each came from."""

    def __init__(self) -> None:
        self._vendors = {backend: backend.settings() for backend in installed.AUTOMATIC.values()}
        self.sources: dict[str, str] = {}
        """Where each value that was taken came from."""

    def text(self, field: str) -> str | None:
        """The first backend's, where several have one, since all get the same run."""
        if not (offers := self._offers(field)):
            return None
        value = text.redecoded(offers[0].value)
        source = offers[0].source
        shown = re.sub(r"[\t\r\n]", " ", value) if field == "notes" else value
        if len(value) > _LONGEST[field] or not re.fullmatch(r"[^\x00-\x1f\ud800-\udfff]*", shown):
            raise RanklogError(f"{source} must be at most {_LONGEST[field]} printable characters, not {value[:300]!r}")
        self.sources[field] = source
        return value

    def tags(self) -> list[str]:
        tags = [tag for part in (self.text("tags") or "").split(",") if (tag := part.strip())]
        if len(tags) > 1024 or any(len(tag) > 1024 for tag in tags):
            raise RanklogError(f"{self.sources['tags']} must be at most 1024 tags, of at most 1024 characters each")
        return tags

    def run_id(self) -> Setting | None:
        """RANKLOG_RUN_ID, or else a vendor's id. One that `ranklog run` made up names no launch."""
        offers = self._offers("id")
        own = env.text("RANKLOG_RUN_ID")
        if own and own != env.text(SUPERVISED):
            chosen = Setting(own, "RANKLOG_RUN_ID")
        elif self.text("id"):
            chosen = offers[0]
        else:
            return None
        for backend, settings in self._vendors.items():
            if chosen is settings.get("id"):
                backend.check_id(chosen)
        for other in offers:
            if other.value != chosen.value:
                warn_once(other, f"{other.source} is ignored, since {chosen.source} names the run")
        self.sources["id"] = chosen.source
        return chosen

    def _offers(self, field: str) -> list[Setting]:
        return [settings[field] for settings in self._vendors.values() if field in settings]
