"""Comet: where its SDK finds its settings, and its rules for keys."""

import base64
import json
import os
import re
from collections import ChainMap
from collections.abc import Mapping
from typing import Any

from .._base import RanklogError, Setting, env, suppress
from .._contract.privacy import Privacy
from .._contract.records import BESIDE
from . import comet_privacy
from .backend import Backend
from .settings_files import NO, YES, Settings, as_mode, is_set, read_ini, variables

EXPERIMENT_KEY = re.compile("[A-Za-z0-9]{32,50}")
REPEATS = "/repeats"
"""After a key, it names the points that an intercepted script logged at a step where that key had one already."""
NONE = -1
"""Stands beside a point that has no step, or no epoch."""
CONTEXT = "context"
"""The kind of detail that holds the context, such as `train`, in which an intercepted script logged a parameter."""
CLOUD = "3d-image"
"""Comet's name for a scene of 3D points. Here it is the type of an artifact, which holds the scene's files."""
THUMBNAIL = "thumbnail.png"

# Where Comet has two names for one of ours, the later wins.
_FIELDS = {
    "api_key": "key", "url_override": "url", "workspace": "owner", "project_name": "project", "experiment_key": "id",
    "experiment_name": "name", "start_experiment_name": "name", "start_experiment_tags": "tags",
}  # fmt: skip


def beside(key: str, field: str) -> str:
    """The key that holds a point's `step`, `epoch` or `time`, or whose name ends in its `context=`."""
    return f"{BESIDE}{field}:{key}"


class Comet(Backend):
    """The backend `comet`."""

    connection = "ranklog_sidecar.backends.comet.connection:Online"
    offline_connection = "ranklog_sidecar.backends.comet.connection:Offline"
    key_variable = "COMET_API_KEY"
    url_variable = "COMET_URL_OVERRIDE"
    variables = ("COMET_",)
    cloud_urls = "https://www.comet.com", "https://www.comet.ml"
    environment = {
        "COMET_ERROR_TRACKING_ENABLE": "false",
        "COMET_INTERNAL_REPORTING": "false",
        "COMET_AUTO_LOG_ENV_DETAILS": "false",
        "COMET_DISABLE_AUTO_LOGGING": "1",
        "COMET_DISABLE_ANNOUNCEMENT": "1",
    }
    unused_modules = "matplotlib", "plotly"
    sdk = "comet_ml"
    owner_option = "workspace"
    stays_disabled = True  # as in its SDK, where online=True does not undo COMET_AUTO_LOG_DISABLE

    def settings(self) -> Settings:
        values = _all_settings()
        found = {field: values[name] for name, field in _FIELDS.items() if name in values}
        older = values.get("mode", Setting("", ""))  # the Transformers integration's switch
        if is_set(values, "auto_log_disable"):
            found["mode"] = values["auto_log_disable"]._replace(value="disabled")
        elif older.value.lower() in ("offline", "disabled"):
            found["mode"] = as_mode(older)
        elif "start_online" in values:
            found["mode"] = as_mode(values["start_online"], dict.fromkeys(YES, "online") | dict.fromkeys(NO, "offline"))
        return found

    def privacy(self, given: Mapping[str, Any]) -> Privacy:
        """`given` holds an experiment's switches, by their names in Comet's config."""
        return comet_privacy.privacy({name: setting.value for name, setting in _all_settings().items()} | dict(given))

    def url_in_key(self, key: str) -> str | None:
        if not (attributes := key.partition("*")[2]):
            return None
        with suppress(ValueError, AttributeError):
            url = json.loads(base64.b64decode(attributes + "==")).get("baseUrl")
            return None if url is None else str(url)
        return "the server that the key names"

    def check_id(self, id: Setting) -> None:
        if not EXPERIMENT_KEY.fullmatch(id.value):
            raise RanklogError(f"{id.source} is {id.value!r}; Comet takes 32 to 50 letters and digits")


def _all_settings() -> Mapping[str, Setting]:
    paths = [".comet.config", "/content/drive/MyDrive/.comet.config", "~/.comet.config"]
    if chosen := env.text("COMET_INI") or env.text("COMET_CONFIG"):
        paths[:0] = chosen, os.path.join(chosen, ".comet.config")
    return ChainMap(variables("COMET_"), _dotenv(), *map(_config_file, paths))


def _dotenv() -> Settings:
    pairs = (pair for section in read_ini(".env").values() for pair in section.items())
    return {found[2]: setting for name, setting in pairs if (found := re.fullmatch(r"(export +)?comet_(.+)", name))}


def _config_file(path: str) -> Settings:
    """`online` in [comet_start], or in [[start]], is `start_online` in [comet]."""
    pairs = ((f"{title}_{name}", each) for title, section in read_ini(path).items() for name, each in section.items())
    return {name.lstrip("_").removeprefix("comet_"): setting for name, setting in pairs}
