"""`doctor`: checks a set-up, and says how to fix what it finds."""

import contextlib
import importlib.metadata
import importlib.util
import os
import pkgutil
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from typing import Annotated, NamedTuple

import typer
from rich.text import Text

from ranklog import __version__
from ranklog._backends import choice, installed
from ranklog._backends.backend import Backend
from ranklog._base import (
    Home,
    RanklogError,
    RefusedError,
    SharedHome,
    env,
    interception,
    is_locked,
    masking,
    on_network,
    suppress,
)
from ranklog._contract import reduce_rules
from ranklog._contract.protocol import About, AboutDaemon, Destination
from ranklog._launch import launchers
from ranklog._launch.launch import Launch
from ranklog._link import stranded, transports
from ranklog._link.link import Link
from ranklog._spool.reading import Spool

from ...export.failures import describe_error
from ...store import Store
from ...store.journal import DamageError, Journal, JournalError
from ..console import out, safe
from . import disk_check, gpu_check, rank_check, recorder_check

_COLOURS = {"ok": "green", "note": "yellow", "FAIL": "red"}


class ReportLine(NamedTuple):
    """One line of the report."""

    level: str
    text: str


def doctor(
    gpu: Annotated[bool, typer.Option("--gpu", help="Try CUDA logging, NCCL's recorder and NVML instead.")] = False,
) -> None:
    """Check the daemon, versions, file systems, journals, torch and vendor keys; under a launcher, each rank too."""
    launch = launchers.detect()
    checks: dict[str, Callable[[], Iterator[ReportLine]]] = {
        "install": _install,
        "settings": _settings,
        "home": _home,
        "disk": _disk,
        "shared": _shared,
        "journals": _journals,
        "daemon": _daemon,
        "torch": _torch,
    } | {name: partial(_backend, name) for name in installed.names()}
    if gpu:
        checks = {"install": _install, "gpu": _cuda, "nvml": _nvml}
    elif launch.launcher != "script":
        checks = {"rank": partial(_rank, launch)} | (checks if launch.rank == 0 else {})
    failed = False
    for name, check in checks.items():
        findings: list[ReportLine] = []
        try:
            findings.extend(check())
        except (RanklogError, OSError) as error:
            findings.append(ReportLine("FAIL", str(error)))
        for level, text in findings:
            out.print(Text.assemble((f"{level:<5}", _COLOURS[level]), f"{name:<9} {safe(text)}"), soft_wrap=True)
            failed |= level == "FAIL"
    raise typer.Exit(failed)


def _verdict(problems: list[str], otherwise: str) -> list[ReportLine]:
    return [ReportLine("FAIL", text) for text in problems] or [ReportLine("ok", otherwise)]


def _rank(launch: Launch) -> Iterator[ReportLine]:
    yield ReportLine("ok", rank_check.reach(launch))


def _shared() -> Iterator[ReportLine]:
    shared = SharedHome.find()
    home = Home.find()
    if shared and home.needs_copies(on_cluster=launchers.detect().is_on_cluster):
        yield ReportLine("ok", f"runs are published in {shared.prepare().path}, for your other machines")
    if waiting := stranded.waiting(shared):
        yield ReportLine("note", f"spools of {len(waiting)} runs did not reach their daemon; run `ranklog sync`")


def _install() -> Iterator[ReportLine]:
    versions = {"ranklog": __version__}
    sdks = [backend.sdk for backend in map(installed.find, installed.names()) if backend and backend.sdk]
    for name in ("ranklog-client", *sdks):
        with suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    if versions.pop("ranklog-client", None):
        yield ReportLine("FAIL", "ranklog and ranklog-client overwrite each other; uninstall both, then install one")
    yield ReportLine("ok", ", ".join(f"{name} {version}" for name, version in versions.items()))


def _settings() -> Iterator[ReportLine]:
    from ... import settings

    settings.load(Home.find())
    reduce_rules.from_environment()
    env.flag(interception.SWITCH)
    yield from _verdict(settings.unknown_variables(os.environ), "all are known and valid")


def _home() -> Iterator[ReportLine]:
    home = Home.find()
    place = next(path for path in (home.path, *home.path.parents) if path.exists())
    status = place.stat()
    free = shutil.disk_usage(place).free
    problems = []
    if not (place.is_dir() and os.access(place, os.W_OK)):
        problems.append(f"{place} is not a directory that you can write; set RANKLOG_HOME")
    if place == home.path and status.st_uid != os.geteuid():
        problems.append(f"{place} belongs to another user; set RANKLOG_HOME to your own")
    if place == home.path and status.st_mode & 0o022:
        problems.append(f"others can write to {place}; run: chmod go-w {place}")
    if on_network(place):
        problems.append(f"{place} is on a network file system, where SQLite is unsafe; set RANKLOG_HOME to a local one")
    if free < 2**28:
        problems.append(f"only {free // 2**20} MiB are free; run `ranklog gc`, or move RANKLOG_HOME")
    yield from _verdict(problems, f"{home.path} is private and local, with {free / 2**30:.0f} GiB free")
    if orphans := sum(spool.is_orphan() for spool in Spool.all_in(home)):
        yield ReportLine("note", f"{orphans} spools of ended processes are undelivered; run `ranklog sync`")


def _disk() -> Iterator[ReportLine]:
    return (ReportLine("ok", line) for line in disk_check.describe(Home.find()))


def _journals() -> Iterator[ReportLine]:
    sound = 0
    for run in Store(Home.find()).own():
        try:
            with contextlib.closing(Journal(run.journal)) as journal:
                journal.verify()
            for blob in run.blobs.all():
                with suppress(FileNotFoundError):  # evicted just now
                    run.blobs.checked(blob.name)
            sound += 1
        except DamageError as error:
            yield ReportLine(
                "FAIL", f"{error}. Save what `ranklog history` still prints of {run.id}, then move its directory away."
            )
        except JournalError as error:
            if run.exists():
                yield ReportLine("FAIL", str(error))
    if sound:
        yield ReportLine("ok", f"{sound} read whole, with no damage")


def _daemon() -> Iterator[ReportLine]:
    link = Link.find()
    if link.address is None and not is_locked(link.home.daemon_lock):
        yield ReportLine("ok", "none is running; the first rank will start a private one")
        return
    try:
        with contextlib.closing(link.connect(timeout=3)) as transport:
            about = transports.ask(transport, About(), AboutDaemon)
    except RefusedError:
        raise
    except RanklogError as error:
        raise RanklogError(f"{error}. Check RANKLOG_ADDRESS, and that `ranklog serve` listens there.") from None
    keys = f", with stored keys for {' and '.join(about.stored_keys)}" if about.stored_keys else ""
    yield ReportLine("ok", f"{transport.address} knows you as {about.user}{keys}")
    if about.version != __version__:
        yield ReportLine(
            "note", f"it is version {about.version} and this is {__version__}; upgrade and restart the older"
        )


def _torch() -> Iterator[ReportLine]:
    if importlib.util.find_spec("torch"):
        try:
            yield ReportLine("ok", recorder_check.try_out())
        except (RanklogError, ImportError) as error:
            yield ReportLine("note", f"{error}. A hang is then told by stacks alone, and a slow rank only by timers")


def _cuda() -> Iterator[ReportLine]:
    yield ReportLine("ok", gpu_check.cuda())
    for check in (gpu_check.logging, gpu_check.recorder):
        try:
            yield ReportLine("ok", check())
        except RanklogError as error:
            yield ReportLine("FAIL", str(error))


def _nvml() -> Iterator[ReportLine]:
    for gpu, figures in gpu_check.own_gpus():
        faults = "".join(f"; it {fault}" for fault in gpu.faults.values())
        yield ReportLine(
            "FAIL" if faults else "ok", f"GPU {gpu.index}, {gpu.name}, {gpu.uuid}: {figures} figures{faults}"
        )


def _backend(name: str) -> Iterator[ReportLine]:
    backend = installed.get(name)
    destinations, keys = choice.find([name], None)
    if switch := choice.switched_off(name):
        yield ReportLine("note", f"{switch} keeps jobs here from uploading, so no key is tried")
    elif backend.sdk and not _is_installed(backend.sdk):
        yield ReportLine("note", f"to send to it from here, run: pip install {backend.sdk}")
    elif backend.key_variable is None and _lacks_a_server(backend, destinations[name]):
        yield ReportLine("note", f"no server here; to use it, set {backend.url_variable}, or have a daemon that does")
    elif backend.key_variable is None:
        yield ReportLine("ok", "it is installed, and needs no key")
    elif not keys:
        yield ReportLine(
            "note", f"no key here; to use it, set {backend.key_variable} or have one stored for your account"
        )
    elif not Link.find().home.serves(Link.find().address):
        yield ReportLine("note", "a key is set; the daemon will use it, so it is not tried from here")
    else:
        (destination,) = destinations.values()
        (key,) = keys.values()
        os.environ.update(backend.environment)
        try:
            tried = pkgutil.resolve_name(backend.connection).check_key(destination.url, key)
        except Exception as error:  # another package's code may raise anything, and quote the key
            raise RanklogError(masking.mask_known(describe_error(error), [key])) from None
        accepted = ReportLine("ok", f"the key is accepted by {destination.url or 'the vendor'}")
        yield accepted if tried else ReportLine("note", "a key is set, and this backend cannot try it")


def _is_installed(distribution: str) -> bool:
    return any(importlib.metadata.distributions(name=distribution))


def _lacks_a_server(backend: Backend, destination: Destination) -> bool:
    has_a_place = destination.url or destination.directory or backend.cloud_urls or backend.writes_files
    return bool(backend.url_variable) and not has_a_place
