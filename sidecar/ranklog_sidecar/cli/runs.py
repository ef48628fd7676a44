"""`runs`: the list of runs."""

import time

from .console import JsonOption, print_json, print_table, state, tell
from .source import Source, reference_of


def runs(json: JsonOption = False) -> None:
    """List the runs, oldest first."""
    found = Source().collect_orphans().runs()
    if json:
        print_json(found)
    elif not found:
        tell("there are no runs yet; try `ranklog demo`")
    else:
        rows = (
            (
                reference_of(run),
                *(run.name, run.project, state(run.state), run.world_size, run.attempts),
                time.strftime("%Y-%m-%d %H:%M", time.localtime(run.started)) if run.started else None,
            )
            for run in found
        )
        print_table(("id", "name", "project", "state", "ranks", "attempts", "started"), rows)
