"""Makes a run's spec of what `init()` was given, and of the variables and files that fill in the rest."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import msgspec
from msgspec import structs

from .._backends import choice, installed
from .._backends.defaults import Defaults
from .._base import SUPERVISED, RanklogError, env, redecoded
from .._contract.fields import BackendName
from .._contract.protocol import DEFAULT_PROJECT, Destination, RunSpec
from .._launch import ray_workers, schedulers
from .._launch.launch import Launch
from .._launch.run_ids import Identity
from .._link.link import Link
from .._spool.reading import Secrets
from .roles import VendorId


class Origin(NamedTuple):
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


class Labels(msgspec.Struct, frozen=True, kw_only=True):
    """As the script gave them."""

    tags: Iterable[str] | None
    group: str | None
    notes: str | None
    job_type: str | None


class Route(msgspec.Struct, frozen=True, kw_only=True):
    """Where a run goes: to which daemon, and from there to which backends."""

    link: Link
    mode: str | None
    project: str
    found: choice.Found
    keyless: dict[BackendName, Destination]
    """The backends for which a lab's daemon may have the account's key."""

    @classmethod
    def find(
        cls, link: Link, backends: choice.Backends | None, *, mode: str | None, project: str | None, entity: str | None
    ) -> "Route":
        found = choice.with_notifications(choice.find(backends, mode, project, entity), mode)
        keyless = choice.keyless(backends, found, mode, project, entity) if link.address else {}
        vendors_projects = (to.project for to in found.destinations.values() if to.project)
        project = project or next(vendors_projects, DEFAULT_PROJECT)
        return cls(link=link, mode=mode, project=project, found=found, keyless=keyless)

    @property
    def is_disabled(self) -> bool:
        return self.mode == "disabled"

    @property
    def secrets(self) -> Secrets:
        return Secrets(self.link.token, self.found.keys)


def spec_of(
    identity: Identity,
    labels: Labels,
    route: Route,
    launch: Launch,
    defaults: Defaults,
    *,
    origin: Origin | None,
    switches: Mapping[str, Mapping[str, Any]] | None,
) -> RunSpec:
    group = labels.group or defaults.text("group")
    engines_group = None if group else _engines_group()
    spec = RunSpec(
        id=identity.id,
        name=identity.name,
        project=identity.project,
        named=identity.named,
        tags=_as_tags(defaults.tags() if labels.tags is None else labels.tags),
        group=group or engines_group,
        has_engines_group=engines_group is not None,
        notes=defaults.text("notes") if labels.notes is None else labels.notes,
        job_type=labels.job_type or defaults.text("job_type"),
        destinations=route.found.destinations,
        keyless=route.keyless,
        off=choice.all_off(route.mode, but=route.found.destinations),
        offline=route.mode == "offline",
        privacy=installed.privacy(switches),
        grace=env.seconds("RANKLOG_GRACE"),
        silent_after=env.seconds("RANKLOG_SILENT_AFTER"),
        stalled_after=env.seconds("RANKLOG_STALLED_AFTER"),
        job=env.text(SUPERVISED),
        publish=route.link.address is None and route.link.home.needs_copies(on_cluster=launch.is_on_cluster),
    )
    return _checked(_written_for(origin, spec, identity) if origin else spec)


def decoded(text: Any) -> Any:
    """It may come from a command line that the locale could not decode."""
    return redecoded(text) if isinstance(text, str) else text


def _written_for(origin: Origin, spec: RunSpec, identity: Identity) -> RunSpec:
    backends, vendor_id = dict(spec.destinations), origin.vendor_id(identity)
    if to := backends.get(origin.tracker):
        backends[origin.tracker] = structs.replace(to, id=vendor_id)
    return structs.replace(
        spec,
        name=origin.known_name[:256] if origin.known_name and not spec.named else spec.name,
        destinations=backends,
        written_for=origin.tracker,
        whole_rows=origin.whole_rows,
        sweep=origin.sweep,
        options=origin.options(vendor_id or spec.id),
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
