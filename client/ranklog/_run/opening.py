"""`init()` and `attach()`: from arguments and the environment to a handle."""

import errno
import functools
import itertools
import json
import os
from collections.abc import Iterable, Mapping
from typing import Any, Literal

from msgspec.structs import replace

from .._backends import choice, installed
from .._backends.defaults import Defaults
from .._base import (
    RanklogError,
    claims,
    debug,
    env,
    is_locked,
    masking,
    patches,
    processes,
    suppress,
    wandb_compat,
    warn_once,
)
from .._capture import automatic, tensorboard
from .._contract import protocol, reduce_rules
from .._contract.fields import MOST_RANKS
from .._contract.limits import Limits
from .._contract.protocol import RunSpec
from .._contract.queries import ShowRun
from .._contract.views import RunDetail
from .._launch import launchers, run_ids, tasks, wrapper
from .._launch.board import Board
from .._launch.launch import Launch
from .._launch.run_ids import Identity, Request
from .._launch.tasks import Question
from .._link.background import check_installed
from .._link.link import Link
from .._log.config import to_setting
from .._spool.reading import Secrets
from . import carried_config, from_tensorboard, registry, specs, watch_run
from .access import joined_member, ref_of
from .handle import Run
from .mappings import fields_of
from .member import Member
from .registry import members
from .roles import JoinArgs, RunRef
from .specs import Labels, Origin, Route

Mode = Literal["online", "offline", "disabled"]

_unrecorded = itertools.count(1)

current: Run | None = None
"""The run of the latest `init()`, until `ranklog.finish()`."""


def init(
    project: str | None = None,
    *,
    name: str | None = None,
    id: str | None = None,
    config: Any = None,
    tags: Iterable[str] | None = None,
    group: str | None = None,
    entity: str | None = None,
    notes: str | None = None,
    job_type: str | None = None,
    backends: choice.Backends | None = None,
    mode: Mode | None = None,
    rank: int | None = None,
    world_size: int | None = None,
    address: str | None = None,
    token: str | None = None,
    capture: Iterable[str] | None = None,
    resume: bool | str | None = None,
    reinit: bool | str | None = None,
    dir: Any = None,
    sync_tensorboard: bool | None = None,
    settings: Any = None,
    _origin: Origin | None = None,
    _switches: Mapping[str, Mapping[str, Any]] | None = None,
    **unsupported: Any,
) -> Run:
    """Join this launch's run. Call it in every rank, with no guard; it returns at once.

    The arguments from `resume` on are for scripts written for W&B. An id always resumes its run.

    Raises RanklogError for a malformed argument, or when the daemon refuses within 200 ms.
    """
    global current
    if settings is not None:
        given = {
            key: value
            for key, value in locals().items()
            if value is not None and key not in ("settings", "unsupported")
        }
        return init(**wandb_compat.arguments_in(settings) | given | unsupported)
    project, name, id, group, job_type, notes = map(specs.decoded, (project, name, id, group, job_type, notes))
    _check_texts(project=project, name=name, id=id, group=group, entity=entity, job_type=job_type, address=address)
    _check_rank(rank, world_size)
    wandb_compat.ignore("init", unsupported)

    # All settings are read first, so that a bad one raises before anything has changed.
    defaults = Defaults()
    launch_name = defaults.launch_name() if id is None else None
    wandb_compat.check_resume(resume, named=bool(id or launch_name or wrapper.has_made_up_id()))
    captured, reductions = automatic.choose(capture), reduce_rules.from_environment()
    patches.check()
    env.exit_wait()  # only to check it, or a bad value would surface at exit
    fields = wandb_compat.chosen_fields({} if config is None else fields_of(config), unsupported)
    carried_config.learn_secrets(fields)
    name = masking.mask_label(name or defaults.text("name"), 256)  # now, since the ranks pass it to each other
    route = Route.find(Link.find(address, token), backends, mode=_choose_mode(mode), project=project, entity=entity)
    launch = _own_launch(rank)

    if current and id is None and _only_helps(current, launch, _origin):
        return current
    if current and wandb_compat.finishes_previous(reinit):
        current.finish()

    # Which run is it? Every rank of a launch finds the same answer by itself.
    request = Request(
        rank=launch.rank if rank is None else rank,
        world_size=world_size,
        id=id,
        name=name,
        project=route.project,
        launch_name=launch_name,
        tracker=_origin and _origin.tracker,
        describe=functools.partial(_describe, name, route.project, _origin.config if _origin else fields),
    )
    if route.is_disabled:
        identity, question = unrecorded_identity(id, name, route.project), None
    else:
        identity, question = _identity(route.link, launch, request, is_rank_given=rank is not None)
    debug(f"it takes the run {identity.id} from {identity.source}; its launch is {launch.describe()}")

    labels = Labels(tags=tags, group=group, notes=notes, job_type=job_type)
    spec = specs.spec_of(identity, labels, route, launch, defaults, origin=_origin, switches=_switches)
    spec = carried_config.masked_labels(spec, fields, route.secrets.texts)
    for backend in spec.destinations:
        installed.get(backend).check(spec, defaults.sources)
        installed.get(backend).note_opened()
    home, folder = str(route.link.home.path), os.fsdecode(dir or "")
    ref = RunRef(spec, route.link.address, home, route.is_disabled, capture=captured, folder=folder, question=question)
    if launchers.is_importing_main():  # it joins at first use, once it knows whether it is a rank
        ref.config = {str(key): value for key, value in fields.items()}
        current = Run(ref)
        return current

    if route.is_disabled:
        members.pop(ref.key, None)
    joining = JoinArgs(launch, route.secrets, rank, world_size, vendor_id=_origin and _origin.vendor_id)
    run = _join(ref, route.link, joining)
    run.config.update(fields)
    for pattern, reducer in reductions.items():
        run.define_metric(pattern, reduce=reducer)
    _announce(members[ref.key], route.found, identity.source)
    if _origin is None and not route.is_disabled and watch_run.is_wanted():
        _post_for_watched_ranks(members[ref.key], launch)
    if sync_tensorboard:
        tensorboard.listen(functools.partial(from_tensorboard.log_written, run))
    current = run
    return run


def _only_helps(run: Run, launch: Launch, origin: Origin | None) -> bool:
    """A forked DataLoader or pool worker helps with its rank's run, and opens none."""
    is_same_kind = ref_of(run).spec.written_for == (origin and origin.tracker)
    return is_same_kind and launch.worker and not launchers.is_importing_main()


def unfinished() -> Run | None:
    """The current run, unless this process has finished it. What the module's calls log even then is still added."""
    member = current and joined_member(current)
    return None if member and member.finished else current


def attach(id: str, *, address: str | None = None, token: str | None = None) -> Run:
    """Get a handle on an existing run. It reads and logs, but is not a rank and never changes the run's state."""
    _check_texts(id=id, address=address)
    link = Link.find(address, token)
    if _choose_mode(None) == "disabled":
        return Run(
            RunRef(RunSpec(id, id, protocol.DEFAULT_PROJECT), home=str(link.home.path), disabled=True, guest=True)
        )
    _prepare(link)
    link.collect_orphans(id)
    detail = link.ask(ShowRun(id), RunDetail)
    found = choice.find(_uploading(detail), None)
    spec = RunSpec(detail.id, detail.name, detail.project, destinations=found.destinations, privacy=installed.privacy())
    ref = RunRef(spec, link.address, str(link.home.path), guest=True, config=detail.config)
    return _join(ref, link, JoinArgs(launchers.detect(), Secrets(link.token, found.keys), None, detail.world_size))


def _uploading(run: RunDetail) -> list[str]:
    """The backends to which a guest brings its key. It cannot take the run off the others, so it says so."""
    online = [name for name, view in run.backends.items() if not view.offline and installed.find(name)]
    switches = {name: choice.switched_off(name) for name in online}
    for name, switch in switches.items():
        if switch:
            warn_once(
                (run.id, name, switch),
                f"{switch} keeps this process's key from {name}, but the run {run.id} is online: what you log to it "
                "is sent if the daemon has its job's key or your account's",
            )
    return [name for name, switch in switches.items() if not switch]


def _own_launch(rank: int | None) -> Launch:
    launch = launchers.detect(rank)
    helps = launchers.is_importing_main() or launchers.is_data_worker() or launch.launcher != "script"
    if launch.worker and not helps:  # a pool worker that runs a trial of its own
        return replace(launch, worker=False, group=processes.current().key, rank=0)
    return launch


def _identity(link: Link, launch: Launch, request: Request, *, is_rank_given: bool) -> tuple[Identity, Question | None]:
    if link.address is not None:
        link.connect().close()  # a malformed token raises here, and not as a warning
    _prepare(link, start=not launch.several_nodes)
    identity = run_ids.find(link, launch, request)
    # That is how nodes with no directory in common join a run, so they could not ask each other.
    is_spelled_out = link.address and launch.several_nodes and (request.id or request.launch_name)
    if not launch.is_task or is_rank_given or is_spelled_out:
        return identity, None
    return tasks.place(launch, link.home, identity, request)


def _describe(name: str | None, project: str, config: Any) -> str:
    try:
        settings = to_setting(config or {}, Limits.from_environment())
    except Exception:  # a user's object may raise anything, and that is counted when the config is recorded
        settings = None
    return claims.name_of(name, project, json.dumps(settings, sort_keys=True))


def unrecorded_identity(id: str | None, name: str | None, project: str) -> Identity:
    return Identity(id or f"unrecorded-{next(_unrecorded)}", name or "unrecorded", project, False, "")


def _prepare(link: Link, *, start: bool = True) -> None:
    try:
        link.home.prepare()
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):  # a full disk may pass, so training goes on
            raise RanklogError(
                f"cannot use {link.home.path}: {error}; set RANKLOG_HOME to a writable directory"
            ) from None
    if link.address is None and start and not is_locked(link.home.daemon_lock):
        check_installed()
        link.ensure_adopter()


def _join(ref: RunRef, link: Link, joining: JoinArgs) -> Run:
    if link.address is not None and (other := members.get(ref.key)) and other.link.account != link.account:
        ref.account = link.account
    registry.join(ref, joining)
    return Run(ref)


def _post_for_watched_ranks(member: Member, launch: Launch) -> None:
    """So that those which never call `init()` are watched in this run."""
    if member.role == "rank" and not member.is_undecided and member.rank == launch.rank:
        board = Board(launch)
        with suppress(RanklogError):
            if number := board.post(member.ref.spec):
                member.before_closing.append(functools.partial(board.close, number))


def _announce(member: Member, found: choice.Found, source: str) -> None:
    spec, link = member.ref.spec, Link(member.link.home, member.ref.address)
    places = [f"the daemon at {link.address}" if link.address else "the local journal"]
    places += [name + (" (offline)" if to.offline else "") for name, to in spec.destinations.items()]
    member.whereabouts = f"{', '.join(places)}; identity from {source}"
    if member.announce_run() and link.home.serves(link.address):
        for name, to in spec.destinations.items():
            if (variable := installed.get(name).key_variable) and not to.offline and name not in found.keys:
                advice = f"The run is kept: set {variable} and run `ranklog sync`."
                warn_once((spec.id, name), f"{name} has no API key. {advice}")


def _choose_mode(mode: str | None) -> str | None:
    source, chosen = ("mode", mode) if mode is not None else ("RANKLOG_MODE", env.text("RANKLOG_MODE"))
    if chosen is not None and str(chosen).lower() not in ("online", "offline", "disabled"):
        raise RanklogError(f"{source} is {chosen!r}; use online, offline or disabled")
    return chosen and chosen.lower()


def _check_texts(**texts: object) -> None:
    for what, text in texts.items():
        longest = 128 if what == "id" else 256
        if text is not None and not (isinstance(text, str) and 0 < len(text) <= longest and text.isprintable()):
            raise RanklogError(f"{what} must be 1 to {longest} printable characters, not {text!r}")


def _check_rank(rank: object, world_size: object) -> None:
    if world_size is not None and not (isinstance(world_size, int) and 1 <= world_size <= MOST_RANKS):
        raise RanklogError(f"world_size must be a whole number from 1 to {MOST_RANKS}, not {world_size!r}")
    size = world_size or MOST_RANKS
    if rank is not None and not (isinstance(rank, int) and 0 <= rank < size):
        raise RanklogError(f"rank must be a whole number from 0 to {size - 1}, not {rank!r}")
