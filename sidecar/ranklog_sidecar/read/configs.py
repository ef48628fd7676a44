"""What follows from all ranks' configs. A page asks every second, so it is kept until one of them changes."""

import threading
from collections import defaultdict
from typing import Any, NamedTuple

from cachetools import LRUCache

from ..model.detect import presence
from ..model.detect.alerts import Finding
from ..model.roster import Roster, StoredSetting
from ..store.journal import Journal, RunState

_MOST_RUNS = 32
_MOST_BYTES = 2**20


class Configs(NamedTuple):
    """Whoever gets them must not change them."""

    config: dict[str, Any]
    conflicts: list[Finding]
    by_attempt: list[tuple[dict[str, Any], dict[str, Any]]]
    """Each attempt's own config, and its job's description."""


_kept = LRUCache[tuple[object, ...], Configs](_MOST_RUNS)
_lock = threading.Lock()


def of(journal: Journal, roster: Roster, state: RunState) -> Configs:
    with _lock:
        name = (journal.path, state.uid, state.counts.config_version)
        if known := _kept.get(name):
            return known
    settings = {kind: journal.settings(kind) for kind in ("config", "job")}
    own: defaultdict[tuple[str, int], list[StoredSetting]] = defaultdict(list)
    for kind, alike in settings.items():
        for setting in alike:
            own[kind, roster.attempt_of(setting)].append(setting)
    attempts = range(1, len(roster.attempts) + 1)
    by_attempt = [(roster.winners(own["config", n]), roster.winners(own["job", n])) for n in attempts]
    found = Configs(
        roster.winners(settings["config"]), list(presence.conflicts(roster, settings["config"])), by_attempt
    )
    sizes = {setting.key: len(setting.value) for setting in settings["config"]}
    if sum(sizes.values()) * len(by_attempt) <= _MOST_BYTES:
        with _lock:
            _kept[name] = found
    return found
