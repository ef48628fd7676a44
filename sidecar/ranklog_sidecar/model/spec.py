"""A run's spec, from what its ranks chose in `init()`. No I/O, and no dependence on the order of their hellos."""

from collections.abc import Sequence

from msgspec import Struct, structs

from ranklog._contract.fields import BackendName
from ranklog._contract.protocol import Destination, RunSpec

from .roster import Roster
from .writer import Writer

Backends = dict[BackendName, Destination]
Start = Sequence[Writer]
"""Processes that began together, such as the ranks of one attempt. The one whose choices count most is first."""


class Settled(Struct, frozen=True):
    """The backends as `ranklog sync` left them. They stand until a later start of the job chooses otherwise."""

    backends: Backends = {}
    writers: int = 0
    """The highest number that a writer had by then."""


def starts_of(roster: Roster) -> list[Start]:
    """Oldest first. A parent that spawns the ranks is a start of its own, and so is a guest that has made the run."""
    starts = [sorted(attempt.values(), key=_say) for attempt in roster.attempts]
    parents = [w for w in roster.writers.values() if w.hello.role == "rank" and w.number not in roster.bits]
    alone = [[parent] for parent in parents]
    if roster.writers:
        founder = roster.writers[min(roster.writers)]
        if founder.hello.role == "guest" or not starts:
            alone.insert(0, [founder])
    return sorted([*alone, *starts], key=began)


def began(start: Start) -> float:
    return min(writer.hello.started for writer in start)


def deciding_spec(start: Start) -> RunSpec:
    """The spec of the process whose choices count most."""
    return start[0].hello.run


def merged(stored: RunSpec, starts: Sequence[Start], settled: Settled) -> RunSpec:
    """Merge what all starts chose, except for the name, the tags and the notes, which stay as they are in `stored`."""
    if not starts:
        return stored
    newest_first = [writer.hello.run for start in reversed(starts) for writer in start]
    trusted_specs = [deciding_spec(trusted) for start in starts if (trusted := _trusted(start))]
    newest = newest_first[0]
    owner = trusted_specs[-1] if trusted_specs else stored
    backends = settled.backends
    publish = stored.publish
    for start in _since(settled, starts):
        if choices := [writer.hello.run for writer in _trusted(start)]:
            backends = _after_start(backends, choices)
            publish |= any(choice.publish for choice in choices)
    return structs.replace(
        stored,
        project=trusted_specs[0].project if trusted_specs else stored.project,
        group=next((run.group for run in newest_first if run.group), None),
        has_engines_group=next((run.has_engines_group for run in newest_first if run.group), False),
        job_type=next((run.job_type for run in newest_first if run.job_type), None),
        job=next((run.job for run in newest_first if run.job), None),
        grace=newest.grace,
        silent_after=newest.silent_after,
        stalled_after=newest.stalled_after,
        account=newest.account,
        destinations=backends,
        keyless=owner.keyless,
        off=owner.off,
        offline=owner.offline,
        sweep=owner.sweep,
        publish=publish,
        options={name: text for run in trusted_specs for name, text in run.options.items()},
    )


def awaits_lower_rank(roster: Roster) -> bool:
    """Whether a rank that is still to call its tracker could overrule those that have."""
    if (first := roster.current.get(0)) and not first.status.quiet:  # each commit asks, so spare it the other ranks
        return False
    speaking = [rank for rank, writer in roster.current.items() if not writer.status.quiet]
    lower = (roster.current.get(rank) for rank in range(min(speaking, default=0)))
    return not roster.has_ended and any(writer is None or writer.ending is None for writer in lower)


def resumed(old: Destination | None, new: Destination) -> Destination:
    """A resume that leaves out the entity or the project, or starts in another directory, means the same vendor run."""
    if old is None or old.url != new.url:
        return new
    if old.id:  # `ranklog sync` moved it, because the place that the job names is no good
        return structs.replace(old, offline=new.offline)
    names_a_project = new.project or new.project_id
    return structs.replace(
        new,
        owner=new.owner or old.owner,
        project=new.project if names_a_project else old.project,
        project_id=new.project_id if names_a_project else old.project_id,
        continues=new.continues or old.continues,
        directory=old.directory or new.directory,
    )


def _say(writer: Writer) -> tuple[bool, int]:
    """The lowest rank that calls the tracker decides. One that is only watched has copied another's choices."""
    return writer.status.quiet, writer.hello.rank


def _trusted(start: Start) -> Start:
    """A job's token lets a rank add to the run, but not say where the run goes."""
    return [writer for writer in start if not writer.hello.by_token]


def _since(settled: Settled, starts: Sequence[Start]) -> list[Start]:
    later: list[Start] = []
    for start in reversed(starts):
        if any(writer.number <= settled.writers for writer in start):
            break
        later.insert(0, start)
    return later


def _after_start(before: Backends, choices: Sequence[RunSpec]) -> Backends:
    """The first of the choices decides. The others only add backends that it neither names nor has switched off."""
    decisive, *others = choices
    chosen = dict(decisive.destinations)
    for other in others:
        for name, destination in other.destinations.items():
            if name not in decisive.off and not decisive.offline:
                chosen.setdefault(name, destination)
    backends = dict(before)
    for name, destination in before.items():
        if decisive.offline or name in decisive.off:
            backends[name] = structs.replace(destination, offline=True)
    return backends | {name: resumed(before.get(name), destination) for name, destination in chosen.items()}
