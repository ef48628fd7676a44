"""`init()` and `attach()`: from arguments and the environment to a handle."""

import functools
import os
from collections.abc import Iterable
from typing import Any, Literal

from .._backends import choice, installed
from .._base import RanklogError, debug, suppress, wandb_compat, warn_once
from .._contract.protocol import DEFAULT_PROJECT, RunSpec
from .._contract.queries import ShowRun
from .._contract.views import RunDetail
from .._launch import launchers
from .._launch.board import Board
from .._launch.launch import Launch
from .._link.link import Link
from .._spool.reading import Secrets
from . import from_tensorboard, identifying, registry, watch_run
from .access import joined_member, ref_of
from .arguments import Arguments, check_texts, mode_of
from .handle import Run
from .identifying import Identified
from .member import Member
from .plan import Plan
from .roles import JoinArgs, RunRef
from .specs import Interception

Mode = Literal["online", "offline", "disabled"]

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
    **wandb_options: Any,
) -> Run:
    """Join this launch's run. Call it in every rank, with no guard. It waits for no other rank and no vendor.

    The arguments from `resume` on are for scripts written for W&B. An id always resumes its run.

    Raises RanklogError for a malformed argument, or when the daemon refuses within 200 ms.
    """
    arguments = Arguments(
        project=project,
        name=name,
        id=id,
        config=config,
        tags=tags,
        group=group,
        entity=entity,
        notes=notes,
        job_type=job_type,
        backends=backends,
        mode=mode,
        rank=rank,
        world_size=world_size,
        address=address,
        token=token,
        capture=capture,
        resume=resume,
        reinit=reinit,
        dir=dir,
        sync_tensorboard=sync_tensorboard,
        wandb_options=wandb_options,
    )
    if settings is not None:
        given = wandb_compat.given_settings(settings)
        wandb_compat.login(given.get("api_key"), host=given.get("base_url"))  # it only sets W&B's variables
        arguments = arguments.with_wandb_settings(given)
    return open_run(arguments)


def open_run(arguments: Arguments, interception: Interception | None = None) -> Run:
    """What `init()` does, and what an intercepted `wandb.init()` or `comet_ml.start()` does in its place."""
    global current
    plan = Plan.of(arguments, interception)
    if current and _is_worker_of(current, plan):
        return current
    if current and wandb_compat.finishes_previous(arguments.reinit):
        current.finish()

    identified = identifying.unrecorded(plan) if plan.route.is_disabled else identifying.identify(plan)
    identity = identified.identity
    debug(f"it takes the run {identity.id} from {identity.source}; its launch is {plan.launch.describe()}")
    ref = _ref_for(plan, identified)
    for name in ref.spec.backends:
        installed.get(name).note_opened()  # MLFLOW_RUN_ID, for one, applies only to a process's first run

    if launchers.is_importing_main():
        # multiprocessing's spawn is importing the script again, in a child that does not know yet whether it is a rank.
        # So the handle joins at its first use, and takes the config along. The parent's `init()` has defined the rest.
        ref.config = {str(key): value for key, value in plan.config.items()}
        run = Run(ref)
    else:
        run = _start_run(ref, plan, identity_source=identity.source)
    if arguments.sync_tensorboard:
        from_tensorboard.sync_to(run)
    current = run
    return run


def _is_worker_of(run: Run, plan: Plan) -> bool:
    """A forked child of a rank, such as a DataLoader's, gets that rank's run, unless it asks otherwise."""
    ref = ref_of(run)
    is_same_tracker = ref.spec.written_for == plan.tracker  # None, unless a tracker is intercepted
    opts_out = plan.route.is_disabled and not ref.disabled
    is_worker = plan.launch.worker and not launchers.is_importing_main()
    return is_worker and is_same_tracker and plan.arguments.id is None and not opts_out


def _ref_for(plan: Plan, identified: Identified) -> RunRef:
    """The part of a handle that is pickled."""
    link = plan.route.link
    return RunRef(
        spec=plan.spec_for(identified.identity),
        address=link.address,
        home=str(link.home.path),
        disabled=plan.route.is_disabled,
        capture=plan.capture,
        folder=os.fsdecode(plan.arguments.dir or ""),
        question=identified.question,
    )


def _start_run(ref: RunRef, plan: Plan, *, identity_source: str) -> Run:
    """Join the run now, and record what `init()` was given."""
    if ref.disabled:  # forget any earlier run of this id, so that a disabled run starts empty
        registry.members.pop(ref.key, None)
    joining = JoinArgs(
        launch=plan.launch,
        secrets=plan.route.secrets,
        rank=plan.arguments.rank,
        world_size=plan.arguments.world_size,
        vendor_id=plan.interception.vendor_id if plan.interception else None,
    )
    _separate_accounts(ref, plan.route.link)
    _finish_if_more_is_withheld(ref)
    member = registry.join(ref, joining)  # `Placement` finds this process's role, rank and daemon there
    _warn_of_what_is_ignored(plan, ref.spec, member.ref.spec)
    run = Run(ref)
    run.config.update(plan.config)
    for pattern, reducer in plan.reductions.items():
        run.define_metric(pattern, reduce=reducer)
    _print_banner(member, plan, identity_source)
    if watch_run.is_wanted() and plan.interception is None and not ref.disabled:  # interception shares its own runs
        _share_with_ranks_that_skip_init(member, plan.launch)
    return run


def _separate_accounts(ref: RunRef, link: Link) -> None:
    """Under another account the same id is another run, so this process must know the two by different keys."""
    same_id = registry.members.get(ref.key)
    if link.address is not None and same_id and same_id.link.account != link.account:
        ref.account = link.account  # which is part of `ref.key`


def _finish_if_more_is_withheld(ref: RunRef) -> None:
    """Finish the open run of this id if the call switches a backend off. To join it again would leave that on."""
    member = registry.members.get(ref.key)
    if member and not (member.finished or member.quiet) and choice.withholds_more(ref.spec, than=member.ref.spec):
        Run(member.ref).finish()


def _warn_of_what_is_ignored(plan: Plan, asked: RunSpec, opened: RunSpec) -> None:
    """The two specs differ only if the run was open already."""
    ignored = []
    if plan.arguments.tags:
        ignored += [f"the tag {tag!r}" for tag in asked.tags if tag not in opened.tags]
    if plan.arguments.backends:
        ignored += [f"the backend {name}" for name in asked.backends if name not in opened.backends]
    if ignored:
        advice = "To add them, call `finish()` before this `init()`."
        warn_once(
            (asked.id, *ignored), f"the run {asked.id} is open already, so it lacks {', '.join(ignored)}. {advice}"
        )


def _print_banner(member: Member, plan: Plan, identity_source: str) -> None:
    """Only rank 0 prints it."""
    address = member.ref.address
    places = [f"the daemon at {address}" if address else "the local journal"]
    for name, destination in member.ref.spec.destinations.items():
        places.append(f"{name} (offline)" if destination.offline else name)
    member.whereabouts = f"{', '.join(places)}; identity from {identity_source}"
    was_printed = member.announce_run()
    if was_printed and member.link.home.serves(address):  # a lab's daemon may have the account's keys
        _warn_of_missing_keys(member.ref.spec, plan.route.api_keys)


def _warn_of_missing_keys(spec: RunSpec, keys: dict[str, str]) -> None:
    for name, destination in spec.backends.items():
        variable = installed.get(name).key_variable
        if variable and not destination.offline and name not in keys:
            advice = f"The run is kept: set {variable} and run `ranklog sync`."
            warn_once((spec.id, name), f"{name} has no API key. {advice}")


def _share_with_ranks_that_skip_init(member: Member, launch: Launch) -> None:
    """Post this run, so that under `ranklog run` a rank that never calls `init()` joins it and is watched for hangs."""
    is_surely_a_rank = member.role == "rank" and not member.is_undecided and member.rank == launch.rank
    if not is_surely_a_rank:
        return
    board = Board(launch)
    with suppress(RanklogError):
        post_number = board.post(member.ref.spec)
        if post_number is not None:  # or else another rank was first
            member.before_closing.append(functools.partial(board.close, post_number))


def unfinished() -> Run | None:
    """The current run, unless this process has finished it. It stays `current`, so `ranklog.log()` still adds to it."""
    member = joined_member(current) if current else None
    return None if member and member.finished else current


def attach(id: str, *, address: str | None = None, token: str | None = None) -> Run:
    """Get a handle on an existing run. It reads and logs, but is not a rank and never changes the run's state."""
    check_texts(id=id, address=address)
    link = Link.find(address, token)
    home = str(link.home.path)
    if mode_of(None) == "disabled":
        return Run(RunRef(RunSpec(id=id, name=id, project=DEFAULT_PROJECT), home=home, disabled=True, guest=True))
    identifying.prepare_home(link, start_daemon=True)
    link.collect_orphans(id)
    detail = link.ask(ShowRun(id), RunDetail)
    found = choice.all_own_settings(_uploading(detail))
    spec = RunSpec(
        id=detail.id,
        name=detail.name,
        project=detail.project,
        destinations=found.destinations,
        privacy=installed.privacy(),
    )
    ref = RunRef(spec, address=link.address, home=home, guest=True, config=detail.config)
    _separate_accounts(ref, link)
    registry.join(ref, JoinArgs(launchers.detect(), Secrets(link.token, found.keys), world_size=detail.world_size))
    return Run(ref)


def _uploading(run: RunDetail) -> list[str]:
    """The destinations to which a guest brings its key. It cannot take the run off the others, so it says so."""
    online = [name for name, view in run.backends.items() if not view.offline]
    switches = {name: choice.switched_off(name) for name in online}
    for name, switch in switches.items():
        if switch:
            warn_once(
                (run.id, name, switch),
                f"{switch} keeps this process's key from {name}, but the run {run.id} is online: what you log to it "
                "is sent if the daemon has its job's key or your account's",
            )
    return [name for name, switch in switches.items() if not switch]
