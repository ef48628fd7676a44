"""ranklog's record in the W&B run's config: at which steps each journal's entries are. So any machine can go on."""

import json
from collections.abc import Sequence
from typing import Any

from ..interface import Target
from .steps import FROM_THE_START, EntryStretch

MARK = "_ranklog"


class Mark:
    """The stretches of every journal that has sent to the run."""

    def __init__(self, stored: str | None, next_step: int) -> None:
        found = json.loads(stored) if stored else {"journals": {}}
        journals = found["journals"] if "journals" in found else _from_one_base(found, next_step)
        self._journals = {uid: list(map(EntryStretch._make, stretches)) for uid, stretches in journals.items()}

    def stretches(self, target: Target) -> list[EntryStretch] | None:
        """A journal that has sent nothing itself goes on from its newest ancestor that has. None if none has."""
        if target.journal in self._journals:
            return self._journals[target.journal]
        for uid, shared in reversed(target.ancestors.items()):
            if uid in self._journals:
                return [stretch for stretch in self._journals[uid] if stretch.first <= shared + 1]
        return None

    def text_with(self, journal: str, stretches: Sequence[EntryStretch]) -> str:
        return json.dumps({"journals": self._journals | {journal: stretches}})


def _from_one_base(found: dict[str, Any], next_step: int) -> dict[str, list[EntryStretch]]:
    """An earlier release kept the base of the journal that sent last, and how many entries each other one had sent."""
    journals = {
        uid: [*FROM_THE_START, EntryStretch(first=held + 1, base=next_step - held, floor=next_step)]
        for uid, held in found.get("others", {}).items()
    }
    return journals | {found["journal"]: [EntryStretch(first=1, base=found["base"], floor=0)]}
