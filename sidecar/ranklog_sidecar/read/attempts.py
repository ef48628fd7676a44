"""Each attempt of a run as it was: its own config, command and ending, and what it changed."""

from typing import Any

from ranklog._base.nesting import dotted
from ranklog._contract.views import AttemptView

from ..model.reduce import same
from ..model.roster import Roster
from ..store.journal import RunState
from .configs import Configs

_FACTS = ("command", "git_commit", "python", "executable")


def views(configs: Configs, roster: Roster, state: RunState) -> list[AttemptView]:
    found: list[AttemptView] = []
    before: dict[str, Any] = {}
    for number, ranks in enumerate(roster.attempts, 1):
        config, job = configs.by_attempt[number - 1]
        facts = dict(dotted(config, "config.")) | {name: job[name] for name in _FACTS if name in job}
        facts["world_size"] = len(ranks)
        changes = {
            name: (before.get(name), value)
            for name, value in facts.items()
            if number > 1 and not same(before.get(name), value)
        }
        before |= facts  # what an attempt does not set again still holds
        ending = (
            (state.state, state.failure) if ranks is roster.current else roster.past_verdict(number, state.job_exit)
        )
        started = min(writer.hello.started for writer in ranks.values())
        step = max((writer.step for writer in ranks.values() if writer.step is not None), default=None)
        found.append(AttemptView(number, started, *ending, step, config, job.get("command"), changes))
    return found
