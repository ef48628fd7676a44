"""What a script written for W&B may pass that has no meaning here. Each gets a message that names it."""

from collections.abc import Mapping
from typing import Any

from .errors import RanklogError, warn_once

_IGNORED = {
    "init": {
        "allow_val_change", "anonymous", "config_exclude_keys", "config_include_keys", "force", "fork_from",
        "monitor_gym", "resume_from", "save_code", "settings", "sync_tensorboard", "tensorboard",
    },
    "define_metric": {"goal", "hidden", "overwrite", "step_sync"},
    "finish": {"quiet"},
    "Image": {"boxes", "classes", "file_type", "grouping", "masks", "mode", "normalize"},
    "Html": {"data_is_not_path", "inject"},
    "Table": {"allow_mixed_types", "dtype", "log_mode", "optional"},
}  # fmt: skip

_INSTEAD = {
    "Artifact": "pass a path to run.log_artifact(path, name, type)",
    "Settings": "see the RANKLOG_ variables, and init(backends=...)",
    "save": "use ranklog.log_file(path)",
    "Api": "use ranklog.attach(id), or the real wandb",
    "sweep": "sweeps are not offered",
    "agent": "sweeps are not offered",
    "use_artifact": "downloading artifacts is not offered",
    "plot": "log a matplotlib figure or a Table",
}


def ignore(call: str, arguments: Mapping[str, Any]) -> None:
    """Warn of W&B's arguments, and raise for what is more likely a typing mistake."""
    for name, value in arguments.items():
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


def watch(*_: Any, **__: Any) -> None:
    warn_once("watch", "watch() is not offered, and is ignored; log a Histogram of the weights you want")


def login(*_: Any, key: str | None = None, **__: Any) -> bool:
    if key:
        warn_once(
            "login", "login(key=...) is ignored; set WANDB_API_KEY, or pass init(backends={'wandb': {'api_key': ...}})"
        )
    return True


def module_attribute(name: str) -> Any:
    if name in ("watch", "login"):
        return globals()[name]
    hint = f": {_INSTEAD[name]}" if name in _INSTEAD else ""
    raise AttributeError(f"module 'ranklog' has no attribute {name!r}{hint}")
