"""Takes the place of W&B's entry points. The rest of its SDK stays as it is, and its service never starts."""

import contextlib
import inspect
import os
import sys
import types
from pathlib import Path
from typing import Any

import wandb
from wandb.sdk.lib import config_util
from wandb.sdk.wandb_helper import parse_config

from .._backends import installed, settings_files
from .._base import import_hook, wandb_compat
from .._run import carried_config, opening
from .._run.opening import Origin
from . import runs, wandb_ids, wandb_run
from .wandb_run import AttachId, WandbRun

_NAME = "wandb"
_NOT_CARRIED = "fork_from", "monitor_gym", "resume_from"
_INIT = inspect.signature(wandb.init)

_set_up: dict[str, Any] = {}
"""The settings that `wandb.setup` was given."""
_real = {name: getattr(wandb, name) for name in ("restore", "teardown")}
_real_save = wandb.Artifact.save


def patch(sdk: Any) -> None:
    ours = {"init": init, "attach": attach, "_attach": attach, "login": wandb_compat.login, "setup": setup}
    for name, function in (ours | {"restore": restore, "teardown": teardown}).items():
        setattr(sdk, name, function)
    sdk.sdk.init, sdk.Artifact.save = init, _save_artifact
    import_hook.when_imported("wandb.integration.tensorboard", _patch_syncing)


def init(*args: Any, **kwargs: Any) -> Any:
    given = {name: value for name, value in _INIT.bind(*args, **kwargs).arguments.items() if value is not None}
    settings = _set_up | wandb_compat.given_settings(given.get("settings"))
    given = wandb_compat.arguments_in(settings) | given
    if wandb.run is not None and given.get("reinit") != "create_new":
        if given.get("reinit", "finish_previous" if "ipykernel" in sys.modules else "") not in (
            True,
            "finish_previous",
        ):
            return wandb.run
        wandb.run.finish()

    run = _open(given, settings)
    if given.get("reinit") != "create_new":
        run._become_current()
    for name in filter(given.get, _NOT_CARRIED):
        run._run._ignore(f"wandb.init({name}=...)")
    if given.get("sync_tensorboard") or given.get("tensorboard") or wandb.patched["tensorboard"]:
        run._sync_tensorboard()
    if given.get("dir") and not run.disabled:
        with contextlib.suppress(OSError):  # Ultralytics finds the id to resume by the name of W&B's own file
            Path(run.dir).with_name(f"run-{run.id}.wandb").touch()
    _save_code(run, given.get("save_code", settings.get("save_code")), settings)
    return run


def _save_code(run: WandbRun, asked: bool | None, settings: dict[str, Any]) -> None:
    """As in the SDK, the script's own word beats WANDB_DISABLE_CODE."""
    is_disabled = settings.get("disable_code") or settings_files.is_set(
        settings_files.variables("WANDB_"), "disable_code"
    )
    if asked is False or (is_disabled and not asked):
        return
    if folder := settings.get("code_dir"):
        run.log_code(folder)
    elif asked and os.path.isfile(sys.argv[0]):
        run._run.log_file(sys.argv[0], f"code/{os.path.basename(sys.argv[0])}")


def _open(given: dict[str, Any], settings: dict[str, Any]) -> WandbRun:
    variables = {field: setting.value for field, setting in installed.get(_NAME).settings().items()}
    sweep = os.environ.get("WANDB_SWEEP_ID") or settings.get("sweep_id")
    place = {"id": variables.get("id"), "project": variables.get("project"), "entity": variables.get("owner")}
    place |= {name: str(given[name]) for name in place if given.get(name) and not (sweep and place[name])}
    project = place["project"] or wandb.util.auto_project_name(sys.argv[0] or None)
    mode = {"dryrun": "offline", "run": "online", "shared": "online"}.get(given.get("mode", ""), given.get("mode"))
    is_off = (mode or variables.get("mode")) == "disabled"
    resume = given.get("resume") or os.environ.get("WANDB_RESUME")
    earlier = wandb_ids.look_up(place["id"], project) if place["id"] and not is_off else wandb_ids.Earlier(place["id"])
    config = _config_of(given)
    carried_config.learn_secrets(config)
    vendor_id = place["id"] if earlier.id != place["id"] else None
    handle = runs.open_run(
        Origin(_NAME, whole_rows=True, sweep=sweep, vendor_id=lambda _: vendor_id, config=config),
        {"entity": place["entity"], "mode": mode},
        project,
        id=earlier.id,
        mode="disabled" if is_off else None,
        tags=given.get("tags") and list(map(str, given["tags"])),
        resume=resume if resume in (True, "auto", "must") else None,
        dir=given.get("dir"),
        _switches=given["_switches"],
        **{name: str(given[name]) for name in ("name", "group", "notes", "job_type") if given.get(name)},
    )
    resumed = bool(resume) and resume != "never" and (earlier.exists or resume == "must")
    run = WandbRun(handle, step=earlier.next_step, resumed=resumed, config=earlier.config if resumed else {})
    files = [path for path in os.environ.get("WANDB_CONFIG_PATHS", "").split(",") if path]
    for fields in (*map(config_util.dict_from_config_file, files), config):
        run.config._update(fields or {}, allow_val_change=True)
    if parameters := os.environ.get("WANDB_SWEEP_PARAM_PATH"):
        run.config.merge_locked(config_util.dict_from_config_file(parameters) or {}, "sweep", _allow_val_change=True)
    run.config.persist()
    return run


def _config_of(given: dict[str, Any]) -> Any:
    return parse_config(given.get("config", {}), given.get("config_exclude_keys"), given.get("config_include_keys"))


def attach(attach_id: Any = None, run_id: str | None = None, *, run: Any = None) -> WandbRun:
    """In another process. Lightning passes the run's `_attach_id`, which brings the run itself."""
    id = attach_id or run_id
    found: WandbRun = run or (id.run if isinstance(id, AttachId) else WandbRun(opening.attach(str(id))))
    found._become_current()
    return found


def setup(settings: Any = None) -> Any:
    _set_up.update(wandb_compat.given_settings(settings))
    return types.SimpleNamespace(settings=settings or wandb.Settings())


def teardown(exit_code: int | None = None) -> None:
    for run in wandb_run.open_here():
        run.finish(exit_code)
    _set_up.clear()
    _real["teardown"](exit_code)


def restore(name: str, run_path: str | None = None, replace: bool = False, root: str | None = None) -> Any:
    """What this run has saved on this machine needs no server."""
    if isinstance(wandb.run, WandbRun) and run_path in (None, wandb.run.path) and not replace:
        with contextlib.suppress(FileNotFoundError):
            return open(os.path.join(root or wandb.run.dir, name))
    return _real["restore"](name, run_path, replace, root)


def _save_artifact(artifact: Any, *args: Any, **kwargs: Any) -> None:
    """The SDK knows of no open run, so it would open and finish one: the script's own, as `init` returns that."""
    if wandb.run is not None and artifact.is_draft():
        wandb.run.log_artifact(artifact)
    else:
        _real_save(artifact, *args, **kwargs)


def _patch_syncing(module: Any) -> None:
    def sync(*_: Any, **__: Any) -> None:
        wandb.patched["tensorboard"].append(sync)
        if isinstance(wandb.run, WandbRun):
            wandb.run._sync_tensorboard()

    module.patch, module.unpatch = sync, wandb.patched["tensorboard"].clear
