"""Joins the launch's run, at the moment when `wandb.init()` has weighed its arguments, variables and files."""

import functools
import json
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import wandb
from msgspec import structs

from ..._backends import choice
from ..._backends.wandb_questions import BRANCH, FOLDER, SHARED
from ..._base import env, suppress
from ..._capture import automatic
from ..._contract.protocol import Destination
from ..._launch import launchers
from ..._link.link import Link
from ..._log import files
from ..._run import carried_config
from ..._run.access import member_of, ref_of
from ..._run.arguments import Arguments
from ..._run.handle import Run
from ..._run.specs import Interception
from .. import runs
from . import earlier as looking
from .asking import Vendor
from .carrier import Carrier, Start
from .earlier import Earlier
from .service import Interface, opened
from .settings import OWN

NAME = "wandb"
_OF_SHARED_MODE = "x_label", "x_primary", "x_update_finish_state"
_PLACE = "mode", "entity", "project", "base_url", "root_dir", "x_start_time", "x_sync_dir_suffix"


def open_run(settings: Any, config: dict[str, Any], given: Mapping[str, Any]) -> Interface | None:
    """It brings the `settings` up to date. `given` are those that the script set itself. None if all is disabled."""
    if (env.text("RANKLOG_MODE") or "").lower() == "disabled":
        settings.mode = "disabled"
        return None
    mode = None
    if settings._offline:
        mode = "offline"
    elif given.get("mode"):
        mode = "online"
    options = {"entity": settings.entity, "mode": mode, "api_key": given.get("api_key")}
    backends = runs.backends_for(NAME, options | {"base_url": given.get("base_url")})
    found = choice.find(backends, None, settings.project)
    to = found.destinations.get(NAME)
    key = found.keys.get(NAME)
    if to and to.offline:
        settings.mode = "offline"
    vendor = Vendor(link=Link.find(), run="", destination=to, key=key) if to and not to.offline else None

    resumes = settings.resume is not None
    earlier = looking.look_up(settings.run_id, settings.project, vendor, resumes=resumes)
    if vendor:
        _check_resume(settings, earlier)
    vendor_id = settings.run_id if earlier.id != settings.run_id else None
    config = {name: value for name, value in config.items() if name != OWN}
    carried_config.learn_secrets(config)
    interception = Interception(
        NAME,
        whole_rows=True,
        sweep=settings.sweep_id,
        vendor_id=lambda _: vendor_id,
        config=config,
        known_name=earlier.name,
        options=functools.partial(_options, settings, is_offline=bool(to and to.offline)),
    )
    arguments = Arguments(
        backends=backends,
        project=settings.project,
        id=earlier.id,
        name=settings.run_name or None,
        tags=settings.run_tags,
        group=settings.run_group or None,
        notes=settings.run_notes,
        job_type=settings.run_job_type or None,
        # Only the SDK hears what C code prints.
        capture=[part for part in automatic.choose(None) if (part, settings.console) != ("console", "redirect")],
        privacy_switches={NAME: given},
    )
    run = runs.open_run(interception, arguments)
    _place(settings, ref_of(run).vendor_id)
    if earlier.is_secondhand:
        earlier = looking.completed(earlier, member_of(run).link, vendor_of(run, key), resumes=resumes)
    return _interface(run, settings, earlier)


def vendor_of(run: Run, key: str | None = None) -> Vendor | None:
    member = member_of(run)
    to: Destination | None = member.ref.spec.backends.get(NAME)
    if to is None or to.offline:
        return None
    to = structs.replace(to, project=to.project or run.project)
    return Vendor(link=member.link, run=run.id, destination=to, key=key or member.placement.secrets.keys.get(NAME))


def _check_resume(settings: Any, earlier: Earlier) -> None:
    if settings.resume == "must" and earlier.exists is False:
        raise wandb.errors.UsageError(
            f"resume='must' is given, but there is no run {settings.run_id} on W&B or in ranklog's journal. "
            "To start a new one, use resume='allow'."
        )
    if settings.resume == "never" and earlier.exists:
        raise wandb.errors.UsageError(f"resume='never' is given, but the run {settings.run_id} exists already.")


def _place(settings: Any, id: str) -> None:
    """Each rank has a folder of its own, as it had when each had a run of its own."""
    settings.run_id = id
    if not hasattr(settings, "x_sync_dir_suffix"):
        return
    rank = launchers.current_rank()
    parts = [f"rank{rank}"] if rank else []
    number = 0
    settings.x_sync_dir_suffix = "-".join(parts)
    while Path(settings.sync_dir).exists():
        number += 1
        settings.x_sync_dir_suffix = "-".join([*parts, str(number)])


def _options(settings: Any, id: str, *, is_offline: bool) -> dict[str, str]:
    options = {}
    if is_offline:
        _place(settings, id)
        options[FOLDER] = str(Path(settings.sync_dir).absolute())
    if settings._shared:
        options[SHARED] = json.dumps({name: getattr(settings, name) for name in _OF_SHARED_MODE})
    for name in ("fork_from", "resume_from"):
        if moment := getattr(settings, name):
            options[BRANCH] = f"{name} {moment.run}?{moment.metric}={int(moment.value)}"
    return options


def _interface(run: Run, settings: Any, earlier: Earlier) -> Interface:
    exists = bool(earlier.exists) or (earlier.exists is None and settings.resume == "must")
    resumed = exists and settings.resume not in (None, "never")
    moment = settings.fork_from or settings.resume_from
    step = max(earlier.next_step, int(moment.value) + 1) if moment else earlier.next_step
    settings.entity = settings.entity or earlier.entity
    if settings.save_code is None and earlier.saves_code and not settings.disable_code:
        settings.save_code = True
    if not runs.speaks_for(run):
        settings.silent = True
    place = {name: value for name in _PLACE if (value := getattr(settings, name, None))}
    carrier = Carrier(run, Start(step=step, resumed=resumed, settings=place))
    carrier.folder = Path(settings.files_dir).absolute()
    interface = Interface(carrier, functools.partial(_start, carrier, settings, earlier if resumed else None))
    opened[settings.run_id] = interface
    return interface


def _start(carrier: Carrier, settings: Any, earlier: Earlier | None, record: Any) -> Any:
    """Take the SDK's record of a new run, and give it back with what a resumed one had."""
    run = carrier.run
    member = carrier.member
    carrier.settings.configure(run, member, record.config)
    record.display_name = record.display_name or (earlier and earlier.name) or run.name
    kept: dict[str, Any] = {}
    if earlier:
        record.resumed = True
        record.notes = record.notes or earlier.notes or ""
        if not record.tags:
            record.tags.extend(earlier.tags)
        kept = carried_config.restored(
            {key: value for key, value in earlier.config.items() if key not in member.config}
        )
        member.config.update(kept)
        carrier.summary.earlier = earlier.summary
    carrier.settings.begin_with(record, kept)
    if runs.speaks_for(run):
        with suppress(OSError):  # Ultralytics finds the id to resume by the name of W&B's own file
            Path(settings.sync_file).touch()
        if settings.save_code and settings.x_primary and not settings.x_disable_machine_info:
            _save_code(carrier, settings)
    return record


def _save_code(carrier: Carrier, settings: Any) -> None:
    """The script, and what differs from the last commit, as the SDK's service saves them."""
    program = settings.program_abspath
    if program and settings.program_relpath:
        carrier.saved.add(f"code/{settings.program_relpath}", Path(program), "now")
    if settings.git_commit and not settings.disable_git:
        with suppress(OSError, subprocess.SubprocessError):
            command = "git", "diff", "--submodule=diff", "HEAD"
            done = subprocess.run(command, cwd=settings.git_root or None, capture_output=True, timeout=10, check=True)
            if done.stdout:
                files.log_found(carrier.member.encoder, {"diff.patch": done.stdout}, "diff.patch", None)
