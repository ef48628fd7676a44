"""What a script written for W&B may pass or ask for. What has no meaning here gets a message that names it."""

import functools
import importlib
import os
import types
from collections.abc import Mapping
from typing import Any

from .errors import RanklogError, warn_once

_IGNORED = {
    "init": {
        "allow_val_change", "anonymous", "force", "fork_from", "monitor_gym", "resume_from", "save_code", "tensorboard",
    },
    "define_metric": {"goal", "hidden", "overwrite", "step_sync"},
    "finish": {"quiet"},
    "Image": {"boxes", "classes", "file_type", "grouping", "masks", "mode", "normalize"},
    "Html": {"data_is_not_path", "inject"},
    "Table": {"allow_mixed_types", "dtype", "log_mode", "optional"},
}  # fmt: skip

_FROM_THE_SDK = "AlertLevel", "Api", "Artifact", "Settings", "util"
_SETTINGS = {
    "project": "project", "entity": "entity", "run_id": "id", "run_name": "name", "run_tags": "tags",
    "run_notes": "notes", "run_group": "group", "run_job_type": "job_type", "mode": "mode", "root_dir": "dir",
    "resume": "resume", "reinit": "reinit", "sync_tensorboard": "sync_tensorboard",
}  # fmt: skip
_OLDER_SWITCHES = (
    "_disable_machine_info", "_disable_meta", "_disable_stats", "_executable", "_save_requirements", "console",
    "disable_code", "disable_git", "git_commit", "git_remote", "git_remote_url", "host", "ignore_globs", "program",
    "save_code", "username",
)  # fmt: skip


def ignore(call: str, arguments: Mapping[str, Any]) -> None:
    """Warn of W&B's arguments, and raise for what is more likely a typing mistake."""
    for name, value in arguments.items():
        if call == "init" and name in ("config_exclude_keys", "config_include_keys"):  # `chosen_fields` obeys them
            continue
        if name not in _IGNORED[call]:
            raise RanklogError(f"{call}() has no argument {name!r}")
        if value is not None and value is not False:
            warn_once((call, name), f"{call}({name}=...) is not supported, and is ignored")


def check_resume(resume: object, *, named: bool) -> None:
    if resume not in (None, True, False, "allow", "must", "auto", "never"):
        raise RanklogError(f"resume is {resume!r}; use allow, must, auto or never")
    if resume == "must" and not named:
        raise RanklogError("resume='must' needs the id of the run to resume")
    if resume in (True, "auto") and not named:
        warn_once("resume", f"resume={resume!r} finds no run without id= or RANKLOG_RUN_ID, so this is a new run")
    elif resume == "never" and named:
        warn_once("resume", "resume='never' is not supported: an id that exists always continues its run")


def finishes_previous(reinit: object) -> bool:
    if reinit == "return_previous":
        warn_once("reinit", "reinit='return_previous' is not supported: each init() opens a run")
    return reinit in (True, "finish_previous")


def given_settings(settings: Any) -> dict[str, Any]:
    """The fields that the script has set in a `wandb.Settings`, or in a dict in its place."""
    if settings is None or isinstance(settings, Mapping):
        return dict(settings or {})
    if (names := getattr(settings, "model_fields_set", None)) is None:  # an older SDK's do not say which were set
        defaults = type(settings)()
        changed = [name for name in _OLDER_SWITCHES if getattr(settings, name, None) != getattr(defaults, name, None)]
        names = [*_SETTINGS, "api_key", *changed]
    return {name: value for name in names if (value := getattr(settings, name, None)) is not None}


def arguments_in(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the given settings that are arguments of `init()` too."""
    return {argument: settings[name] for name, argument in _SETTINGS.items() if settings.get(name) is not None}


def chosen_fields(fields: Mapping[Any, Any], arguments: Mapping[str, Any]) -> Mapping[Any, Any]:
    """Those of a config that `config_include_keys` and `config_exclude_keys` leave."""
    included = arguments.get("config_include_keys")
    excluded = arguments.get("config_exclude_keys") or ()
    return {key: value for key, value in fields.items() if (not included or key in included) and key not in excluded}


def login(key: str | None = None, *_: Any, host: str | None = None, **__: Any) -> bool:
    """For this process and its children. The key is not checked, and no file is written."""
    if key and key not in ("allow", "must", "never"):  # `anonymous` came first in older SDKs
        os.environ["WANDB_API_KEY"] = key
    if host:
        os.environ["WANDB_BASE_URL"] = host
    return True


def sdk() -> Any:
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    return importlib.import_module("wandb")


def module_attribute(name: str) -> Any:
    """W&B's own classes and charts serve, if its SDK is installed."""
    if name == "login":
        return login
    hint = ": run the script with `ranklog run --intercept` and the real wandb" if name in ("sweep", "agent") else ""
    try:
        if name in _FROM_THE_SDK:
            return getattr(sdk(), name)
        if name == "plot_table":
            return _taking_our_tables(sdk().plot_table)
        if name == "plot":
            charts = {chart: getattr(sdk().plot, chart) for chart in sdk().plot.__all__}
            return types.SimpleNamespace(**{chart: _taking_our_tables(make) for chart, make in charts.items()})
    except ImportError:
        hint = ": it comes from W&B's SDK, which is not installed"
    raise AttributeError(f"module 'ranklog' has no attribute {name!r}{hint}")


def _taking_our_tables(make: Any) -> Any:
    def theirs(value: Any) -> Any:
        is_ours = (type(value).__module__, type(value).__name__) == ("ranklog", "Table")
        return sdk().Table(columns=value.columns, data=value.data) if is_ours else value

    @functools.wraps(make)
    def chart(*args: Any, **kwargs: Any) -> Any:
        return make(*map(theirs, args), **{name: theirs(value) for name, value in kwargs.items()})

    return chart
