"""`run`: a job with a daemon, watched from outside."""

import contextlib
import enum
import os
import signal
import subprocess
from collections.abc import Callable
from typing import Annotated

import typer

from ranklog._base import RanklogError, digest, env, interception
from ranklog._contract import reduce_rules
from ranklog._launch import launchers, meetings, schedulers
from ranklog._launch.launch import Launch
from ranklog._launch.wrapper import Wrapper, has_made_up_id

from ..console import tell
from ..source import Source
from . import aftermath, hangs
from .signals import Relay


class OnStall(str, enum.Enum):
    """What to do with a job that hangs."""

    report = "report"
    kill = "kill"


def run(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...")],
    intercept: Annotated[
        bool, typer.Option("--intercept", help="Take over the calls that the job makes to its own tracker.")
    ] = False,
    on_stall: Annotated[
        OnStall, typer.Option(help=f"`kill` ends a job that hangs, with the exit code {hangs.EXIT_CODE}.")
    ] = OnStall.report,
    reduce: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PATTERN=REDUCTION",
            help="Combine the ranks' values of these keys by sum, min, max or first, as in 'memory/*=max'. Repeatable.",
        ),
    ] = None,
) -> None:
    """Run a job and watch its ranks, then wait for delivery. Its exit code is passed on."""
    rules = reduce_rules.from_environment() | reduce_rules.parse(",".join(reduce or ()), "--reduce")
    source = Source()
    own = launchers.detect()
    job = _lasting_name(own, source) or os.urandom(6).hex()
    environment = _naming(job, own)
    if rules:
        environment[reduce_rules.VARIABLE] = reduce_rules.as_text(rules)
    timeout = env.exit_wait()
    hooks = interception.variables(os.environ) if intercept or env.flag(interception.SWITCH) else {}
    if env.text(interception.WATCH) is None or env.flag(interception.WATCH):
        hooks |= interception.variables(os.environ, interception.WATCH)
    if source.is_local:
        source.link.ensure_daemon_or_courier()
    guard = (lambda process: hangs.end_if_hung(process, job, source)) if on_stall is OnStall.kill else None
    launches = Wrapper.open(job, source.link.home, on_any_node="SLURM_JOB_ID" in os.environ and not own.task)
    ending = supervise(command, environment | hooks, guard)
    code = as_in_a_shell(ending)
    try:
        aftermath.see_to(source, job, code, timeout, launches)
    except RanklogError as error:  # the job's own exit code matters more
        tell(str(error))
    if ending == -signal.SIGINT:  # a shell's loop goes on after Ctrl-C, unless its command dies of that
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
    raise typer.Exit(code)


def as_in_a_shell(ending: int) -> int:
    return ending if ending >= 0 else 128 - ending


def _naming(job: str, own: Launch) -> dict[str, str]:
    """This process's variables, with the job's name and the id of its first run."""
    environment = os.environ | {env.SUPERVISED: job}
    if has_made_up_id() or env.text("RANKLOG_RUN_ID") is None:  # an outer wrapper's id is not for this job
        environment.pop("RANKLOG_RUN_ID", None)
        if not own.task:  # each task of srun has a wrapper of its own, and the ranks have the step's name in common
            environment["RANKLOG_RUN_ID"] = job
    return environment


def _lasting_name(own: Launch, source: Source) -> str | None:
    """Under Slurm, one that the same command gets again after a requeue."""
    if own.task or schedulers.slurm_job() is None:
        return None
    return digest(meetings.of(own, source.link.home).root.encode()).hex()[:12]


def supervise(
    command: list[str], environment: dict[str, str], guard: Callable[[subprocess.Popen[bytes]], bool] | None = None
) -> int:
    """Return its exit code, or minus the signal that it died of.

    A `guard` watches the job, and says whether it has ended it.
    """
    with contextlib.closing(Relay(command)) as relay:
        try:
            job = subprocess.Popen(command, env=environment, close_fds=False)  # mpirun hands its ranks a descriptor
        except OSError as error:
            tell(f"cannot run {command[0]}: {error.strerror}")
            raise typer.Exit(127 if isinstance(error, FileNotFoundError) else 126) from None
        with relay.passing_on_to(job):
            return hangs.EXIT_CODE if guard and guard(job) else job.wait()
