"""Weights & Biases: where its SDK finds its settings, and its rules for names."""

import netrc
import os
from collections import ChainMap
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from msgspec import structs

from .._base import RanklogError, Setting, env, shorten, warn_once
from .._contract.privacy import Privacy
from .._contract.protocol import RunSpec
from . import wandb_privacy, wandb_questions
from .backend import Backend
from .settings_files import MODES, Settings, as_mode, is_set, read_ini, variables

_CLOUD = ("api.forge.coreweave.com", "api.wandb.ai")
_MODES = MODES | {"dryrun": "offline", "run": "online", "shared": "online"}
_FIELDS = {
    "api_key": "key", "base_url": "url", "entity": "owner", "project": "project", "run_id": "id", "run_group": "group",
    "run_name": "name", "run_tags": "tags", "run_notes": "notes", "run_job_type": "job_type",
}  # fmt: skip
_SHORT_NAMES = {"name": "run_name", "tags": "run_tags", "notes": "run_notes", "job_type": "run_job_type"}
_NOT_IN_ID = ":;,#?/'"
_NOT_IN_PROJECT = "/\\#?%:"


class Wandb(Backend):
    """The backend `wandb`."""

    connection = "ranklog_sidecar.backends.wandb.connection:Online"
    offline_connection = "ranklog_sidecar.backends.wandb.connection:Offline"
    answerer = "ranklog_sidecar.backends.wandb.answering:answer"
    key_variable = "WANDB_API_KEY"
    url_variable = "WANDB_BASE_URL"
    variables = ("WANDB_",)
    cloud_urls = tuple(f"https://{host}" for host in _CLOUD)
    environment = {"WANDB_ERROR_REPORTING": "false", "WANDB_SILENT": "true"}
    unused_modules = ("httpx._main",)  # its command line
    may_fork = True
    sdk = "wandb"
    owner_option = "entity"

    def settings(self) -> Settings:
        values = _all_settings()
        found = {field: values[name] for name, field in _FIELDS.items() if name in values}
        if is_set(values, "disabled"):
            found["mode"] = values["disabled"]._replace(value="disabled")
        elif "mode" in values:
            found["mode"] = as_mode(values["mode"], _MODES)
        return found

    def privacy(self, given: Mapping[str, Any]) -> Privacy:
        """`given` holds the fields that the script has set in a `wandb.Settings`."""
        found = {name: setting.value for name, setting in _all_settings().items()}
        return wandb_privacy.privacy(found | {_field_of(name): value for name, value in given.items()})

    def login_key(self, url: str | None) -> str | None:
        path = os.path.expanduser(env.text("NETRC") or "~/.netrc")
        try:
            logins = netrc.netrc(path).hosts
        except OSError:
            return None
        except (netrc.NetrcParseError, UnicodeError) as error:  # its text can quote the key
            line = getattr(error, "lineno", 1)
            advice = "it must be valid, and saved as UTF-8 with no byte-order mark"
            warn_once(path, f"cannot read {path} at line {line}, so no W&B key is taken from it; {advice}")
            return None
        host = urlsplit(url).netloc if url else _CLOUD[0]
        names_of_host = _CLOUD if host in _CLOUD else [host]
        for name in names_of_host:
            if name in logins:
                _user, _account, password = logins[name]
                return password
        return None

    def check(self, spec: RunSpec, sources: Mapping[str, str]) -> None:
        def refuse(field: str, what: str, advice: str) -> RanklogError:
            origin = f" from {sources[field]}" if field in sources else ""
            return RanklogError(f"W&B refuses the {what}{origin}: {advice}")

        to = spec.backends["wandb"]
        id = to.id or spec.id
        project = to.project or spec.project
        for what, value, forbidden in (("id", id, _NOT_IN_ID), ("project", project, _NOT_IN_PROJECT)):
            if set(value) & set(forbidden) or len(value) > 128:
                raise refuse(what, f"{what} {value!r}", f"use at most 128 characters, and none of {forbidden}")
        if bad := [tag for tag in spec.tags if not 1 <= len(tag) <= 64]:
            raise refuse("tags", f"tag {bad[0]!r}", "use 1 to 64 characters")

    def objection(self, id: str, project: str) -> tuple[str, str] | None:
        """An id or a project is never fitted: the result could name somebody's other run."""
        if set(id) & set(_NOT_IN_ID) or id != id.strip():
            return f"W&B refuses the id {id!r}: it may have none of {_NOT_IN_ID} and no space at either end", "--id"
        if set(project) & set(_NOT_IN_PROJECT) or len(project) > 128:
            rule = f"it may have 128 characters, and none of {_NOT_IN_PROJECT}"
            return f"W&B refuses the project {project[:200]!r}: {rule}", "--project"
        return None

    def offline_folder(self, spec: RunSpec) -> str | None:
        return spec.options.get(wandb_questions.FOLDER) if spec.written_for == "wandb" else None

    def changes(self, spec: RunSpec) -> list[str]:
        fitted = fit(spec)
        names = [("group", spec.group, fitted.group), ("job type", spec.job_type, fitted.job_type)]
        names += [("tag", old, new) for old, new in zip(filter(None, spec.tags), fitted.tags, strict=True)]
        cut = [(what, new) for what, old, new in names if new and new != old]
        found = [f"W&B takes a {what} of {len(new)} characters at most, so it gets {new!r}" for what, new in cut]
        return found + (["W&B takes no empty tag, so it is left out"] if "" in spec.tags else [])


def fit(spec: RunSpec) -> RunSpec:
    """With its labels cut to the lengths that W&B takes."""
    group = spec.group and shorten(spec.group, 128)
    job_type = spec.job_type and shorten(spec.job_type, 64)
    return structs.replace(spec, group=group, job_type=job_type, tags=tuple(shorten(t, 64) for t in spec.tags if t))


def _all_settings() -> Mapping[str, Setting]:
    given = {_field_of(name): setting for name, setting in variables("WANDB_").items()}
    files = ChainMap(_file_in(_directory("")), _file_in(env.text("WANDB_CONFIG_DIR") or "~/.config/wandb"))
    # `wandb offline` writes in WANDB_DIR, though the SDK still reads the working directory's file. Either counts.
    root = env.text("WANDB_DIR")
    moved = _file_in(_directory(root)) if root else {}
    if "mode" in files and _MODES.get(files["mode"].value.lower()) != "online":
        moved.pop("mode", None)
    return ChainMap(given, moved, files)


def _field_of(name: str) -> str:
    """`_disable_stats`, as in WANDB__DISABLE_STATS, is the older name of `x_disable_stats`."""
    return f"x{name}" if name.startswith("_") else _SHORT_NAMES.get(name, name)


def _directory(root: str) -> str:
    hidden = os.path.expanduser(os.path.join(root, ".wandb"))
    return hidden if os.path.exists(hidden) else os.path.join(root, "wandb")


def _file_in(directory: str) -> Settings:
    sections = read_ini(os.path.join(directory, "settings"))
    return sections.get("", {}) | sections.get("default", {})
