"""Makes a run's spec of what `init()` was given, and of the variables and files that fill in the rest."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import msgspec
from msgspec import structs

from .._backends import choice, installed, notify
from .._backends.defaults import Defaults
from .._base import SUPERVISED, RanklogError, env
from .._contract.fields import BackendName
from .._contract.protocol import DEFAULT_PROJECT, Destination, RunSpec
from .._launch import ray_workers, schedulers
from .._launch.launch import Launch
from .._launch.run_ids import Identity
from .._link.link import Link
from .._spool.reading import Secrets
from .arguments import LONGEST_NAME, Arguments, decoded
from .roles import VendorId


class Interception(NamedTuple):
    """The tracker whose call of its own opens a run."""

    tracker: str
    whole_rows: bool = False
    sweep: str | None = None
    vendor_id: VendorId = lambda _: None
    config: Any = None
    """What the script gave the tracker, whose adapter records it. Here it only tells one training from another."""
    known_name: str | None = None
    """What the tracker calls a run that it has already. It stands in for a made-up name."""
    options: Callable[[str], dict[str, str]] = lambda _: {}
    """Gives the spec's, from the run's id at the tracker."""


class Route(msgspec.Struct, frozen=True, kw_only=True):
    """Where a run goes: to which daemon, and from there to which backends."""

    link: Link
    mode: str | None
    project: str
    found: choice.Found
    keyless: dict[BackendName, Destination]
    """The backends for which a lab's daemon may have the account's key."""

    @classmethod
    def find(cls, link: Link, arguments: Arguments) -> "Route":
        backends = arguments.backends
        mode = arguments.mode
        notifications = choice.notifications(mode)
        for key in notifications.keys.values():
            notify.check(key)
        found = choice.find(backends, mode, arguments.project, arguments.entity) | notifications
        keyless = choice.keyless(backends, found, mode, arguments.project, arguments.entity) if link.address else {}
        vendors_projects = (to.project for to in found.destinations.values() if to.project)
        project = arguments.project or next(vendors_projects, DEFAULT_PROJECT)
        return cls(link=link, mode=mode, project=project, found=found, keyless=keyless)

    @property
    def is_disabled(self) -> bool:
        return self.mode == "disabled"

    @property
    def api_keys(self) -> dict[BackendName, str]:
        return self.found.keys

    @property
    def secrets(self) -> Secrets:
        return Secrets(self.link.token, self.api_keys)


def draft_of(arguments: Arguments, route: Route, defaults: Defaults) -> RunSpec:
    """All of the spec that does not depend on which run it turns out to be."""
    group = arguments.group or defaults.text("group")
    engines_group = None if group else _engines_group()
    spec = RunSpec(
        id=arguments.id or "draft",
        name="draft",
        project=route.project,
        tags=_as_tags(defaults.tags() if arguments.tags is None else arguments.tags),
        group=group or engines_group,
        has_engines_group=engines_group is not None,
        notes=defaults.text("notes") if arguments.notes is None else arguments.notes,
        job_type=arguments.job_type or defaults.text("job_type"),
        destinations=route.found.destinations,
        keyless=route.keyless,
        off=choice.all_off(route.mode, but=route.found.destinations),
        offline=route.mode == "offline",
        privacy=installed.privacy(arguments.privacy_switches),
        grace=env.seconds("RANKLOG_GRACE"),
        silent_after=env.seconds("RANKLOG_SILENT_AFTER"),
        stalled_after=env.seconds("RANKLOG_STALLED_AFTER"),
        job=env.text(SUPERVISED),
    )
    return _checked(spec)


def completed(
    draft: RunSpec, identity: Identity, link: Link, launch: Launch, interception: Interception | None
) -> RunSpec:
    spec = structs.replace(
        draft,
        id=identity.id,
        name=identity.name,
        project=identity.project,
        named=identity.named,
        publish=link.address is None and link.home.needs_copies(on_cluster=launch.is_on_cluster),
    )
    return _checked(_written_for(interception, spec, identity) if interception else spec)


def _written_for(interception: Interception, spec: RunSpec, identity: Identity) -> RunSpec:
    backends = dict(spec.destinations)
    vendor_id = interception.vendor_id(identity)
    if to := backends.get(interception.tracker):
        backends[interception.tracker] = structs.replace(to, id=vendor_id)
    return structs.replace(
        spec,
        name=interception.known_name[:LONGEST_NAME] if interception.known_name and not spec.named else spec.name,
        destinations=backends,
        written_for=interception.tracker,
        whole_rows=interception.whole_rows,
        sweep=interception.sweep,
        options=interception.options(vendor_id or spec.id),
    )


def _engines_group() -> str | None:
    """What the trials of one search, or the runs of one Slurm job or array, have in common."""
    worker = ray_workers.find()
    return worker.experiment if worker and worker.experiment else schedulers.slurm_group()


def _as_tags(tags: Iterable[str]) -> tuple[str, ...]:
    is_one = isinstance(tags, str) or not isinstance(tags, Iterable)
    return (decoded(tags),) if is_one else tuple(map(decoded, tags))


def _checked(spec: RunSpec) -> RunSpec:
    """Apply the daemon's own checks now, while an error can still reach the caller."""
    try:
        return msgspec.msgpack.decode(msgspec.msgpack.encode(spec), type=RunSpec)
    except (msgspec.MsgspecError, TypeError, ValueError) as error:
        raise RanklogError(f"bad argument to init(): {error}") from None
