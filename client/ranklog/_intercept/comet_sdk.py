"""Cuts Comet's experiments off from their server. They still check and convert each call, and we take its message."""

import getpass
import importlib
import logging
import os
import sys
import types
from collections.abc import Callable
from typing import Any

from comet_ml import ExistingExperiment, Experiment, OfflineExperiment
from comet_ml.comet_start import experiment_factory
from comet_ml.config import get_global_experiment, set_global_experiment
from comet_ml.experiment import CometExperiment
from comet_ml.logging_messages import EXPERIMENT_LIVE

from .._base import Home, claims, digest, suppress, until
from .._launch import launchers
from .._launch.run_ids import Identity
from .._run import carried_config
from .._run.access import member_of, ref_of
from .._run.arguments import Arguments
from .._run.handle import Run
from .._run.specs import Interception
from . import page, runs
from .comet_messages import Carrier

_NAME = "comet"
_URL_WAIT = 20.0
_NOT_CARRIED = "register_callback", "set_offline_zip_uploader", "unregister_callback"
_ASKING_THE_SERVER = (
    "get_metric",
    "get_other",
    "get_parameter",
    "get_tags",
    "_log_metric",
    "_log_other",
    "_log_parameter",
)
"""An ExistingExperiment does so for these, or prepares to."""
_SWITCHES = {
    "auto_log_cli_arguments": "parse_args",
    "auto_log_env_cpu": "log_env_cpu",
    "auto_log_env_details": "log_env_details",
    "auto_log_env_gpu": "log_env_gpu",
    "auto_log_env_host": "log_env_host",
    "auto_log_git_metadata": "log_git_metadata",
    "auto_log_output_logger": "auto_output_logging",
}
"""Where an experiment keeps each, once it has weighed its arguments, variables and files."""

_real_get_artifact = Experiment.get_artifact
_real_add_tags = CometExperiment.add_tags
_real_key = CometExperiment._get_experiment_key


def patch(sdk: Any) -> None:
    ours: dict[str, Any] = {
        "_start": _start,
        "_on_end": _on_end,
        "_get_experiment_key": _get_experiment_key,
        "_enqueue_message": lambda self, message: self._carrier.take(message),
        "flush": lambda self, timeout=None: True,  # all is in the spool
        "add_tag": lambda self, tag: _add_tags(self, [tag]),
        "add_tags": _add_tags,
        "log_artifact": lambda self, artifact: self._carrier.log_artifact(artifact) if self.alive else artifact,
        "send_notification": _send_notification,
        **dict.fromkeys(("_report", "_report_experiment_error"), _nothing),
        **{name: getattr(CometExperiment, name) for name in _ASKING_THE_SERVER},
    }
    changes = [
        (kind, name, function)
        for name, function in (ours | {name: _not_carried(name) for name in _NOT_CARRIED}).items()
        for kind in (CometExperiment, Experiment, OfflineExperiment, ExistingExperiment)
        if name in vars(kind)
    ]
    changes += [
        (Experiment, "_raise_for_missing_api_key", _nothing),
        (Experiment, "url", property(_url)),
        (Experiment, "get_artifact", _get_artifact),
        (Experiment, "create_symlink", _create_symlink),
        (OfflineExperiment, "_create_offline_archive", _no_archive),
        (experiment_factory, "check_experiment_already_exists", lambda parameters: parameters.mode == "get"),
        (sdk, "login", _login),
        (sdk, "init", _login),
    ]
    if lacking := ours.keys() - {name for _, name, _ in changes}:
        raise AttributeError(f"its experiments have no {lacking.pop()}")
    for owner, name, function in changes:
        setattr(owner, name, function)
    CometExperiment.__reduce__ = _reduce
    logging.getLogger(Experiment.__module__).addFilter(lambda record: record.msg != EXPERIMENT_LIVE)  # not yet true


def _get_experiment_key(self: Any, key: str | None) -> str:
    """Only a key that the script gave names a run. One that the SDK makes up differs on each rank."""
    self._given_key = self.config.get_string(key, "comet.experiment_key")
    return str(_real_key(self, key))


def _start(self: Any, *_: Any, **__: Any) -> None:
    """Lightning's children give the key that their parent's run got, so a claim leads from that key to the run."""
    key = self._given_key
    home = Home.find()
    id, project = claims.look_up(home, (_NAME, key)) or (key, self.project_name)
    options = {"workspace": self.workspace, "api_key": getattr(self, "api_key", None)}
    options["mode"] = "offline" if isinstance(self, OfflineExperiment) else None
    interception = Interception(_NAME, vendor_id=lambda identity: key or _key_for(identity))
    switches = {_NAME: {name: getattr(self, attribute) for name, attribute in _SWITCHES.items()}}
    backends = runs.backends_for(_NAME, options)
    if not (project or key):
        project = "general"  # as Comet does. A key may be that of an experiment in any project.
    run = runs.open_run(
        interception, Arguments(project=project or None, id=id, backends=backends, privacy_switches=switches)
    )
    self.id = key or _key_for(Identity(run.id, run.name, run.project, False, ""))
    claims.agree(home, (_NAME, self.id), [run.id, run.project])
    _connect(self, run)
    if runs.speaks_for(run) and not launchers.is_importing_main():
        page.announce_later(run, _NAME)
    if self.parse_args:
        self.set_cmd_args()
    if self._log_code and runs.may_be_rank_0(run) and os.path.isfile(sys.argv[0]):
        self.log_code(sys.argv[0])


def _connect(self: Any, run: Run) -> None:
    self._carrier = Carrier(run, self)
    self.alive = True
    self.run_id = self.id


def _url(self: Any) -> str:
    """The first reading waits a little for the daemon to open the experiment, as the SDK's start would have."""
    if not self.alive:
        return ""
    run = self._carrier.run
    to = ref_of(run).spec.backends.get(_NAME)
    if to and not to.offline and not vars(self).get("_has_waited"):
        self._has_waited = True
        until(lambda: run.url, _URL_WAIT, pause=0.2)
    return str(run.url)


def _key_for(run: Identity) -> str:
    """Keys are global on a Comet server, and two people may well give their launches one name."""
    person = ""
    with suppress(KeyError, OSError):  # a container's user may have no name
        person = getpass.getuser()
    return digest(repr((person, run.project, run.id)).encode(errors="replace")).hex()[:32]


def _on_end(self: Any, wait: bool = True) -> bool:
    if self.alive:
        if self.optimizer is not None:
            self.optimizer["optimizer"].end(self)
        self._carrier.run.finish()
        runs.close(self._carrier.run)
    self.alive = False
    self.ended = True
    self.streamer_wait_completed_and_closed = True
    return True


def _add_tags(self: Any, tags: Any) -> None:
    if _real_add_tags(self, tags) is not False and self.alive:
        run = self._carrier.run
        run.tags = dict.fromkeys([*run.tags, *tags])


def _send_notification(self: Any, title: str, status: str | None = None, additional_data: Any = None) -> None:
    if self.alive:
        self._carrier.run.alert(title, " ".join(str(part) for part in (status, additional_data) if part))
        fields = {"title": title, "status": status, "name": self.others.get("Name"), "data": additional_data}
        self._carrier.log_message({"type": "notification", **fields})


def _create_symlink(self: Any, project_name: str) -> None:
    if self.alive:
        self._carrier.log_message({"type": "symlink", "project_name": project_name})


def _get_artifact(self: Any, *args: Any, **kwargs: Any) -> Any:
    if self.rest_api_client is None:
        self.rest_api_client = importlib.import_module("comet_ml").API(api_key=self.api_key, cache=False)._client
    return _real_get_artifact(self, *args, **kwargs)


def _login(api_key: str | None = None, *_: Any, **settings: Any) -> None:
    """For this process and its children. The key is not checked, and no file is written."""
    for name in ("project_name", "workspace", "url_override"):
        if settings.get(name):
            os.environ[f"COMET_{name.upper()}"] = settings[name]
    if api_key:
        os.environ["COMET_API_KEY"] = api_key


def _no_archive(self: Any, **_: Any) -> tuple[Any, str]:
    return types.SimpleNamespace(close=_nothing), self.offline_directory


def _nothing(*_: Any, **__: Any) -> None:
    pass


def _not_carried(name: str) -> Callable[..., None]:
    call = f"comet_ml.Experiment.{name}"
    return lambda self, *_, **__: member_of(self._carrier.run).ignore(call) if self.alive else None


def _reduce(self: Any) -> tuple[Any, ...]:
    state = {name: getattr(self, name) for name in ("id", "project_name", "workspace", "name", "context", "tags")}
    state |= {name: getattr(self, name) for name in ("curr_step", "curr_epoch", "metrics")}
    state["others"] = carried_config.for_pickle(self.others)
    return _arrive, (type(self), self._carrier.run if self.alive else None, state)


def _arrive(kind: Any, run: Run | None, state: dict[str, Any]) -> Any:
    """Making an experiment ends the process's last one, so that is put aside meanwhile."""
    if (current := get_global_experiment()) is not None and current.id == state["id"]:
        return current
    set_global_experiment(None)
    experiment = kind.__new__(kind)
    (OfflineExperiment if issubclass(kind, OfflineExperiment) else Experiment).__init__(
        experiment, disabled=True, experiment_key=state["id"]
    )
    vars(experiment).update(state, disabled=run is None, previous_experiment=state["id"])
    if run:
        _connect(experiment, run)
    set_global_experiment(current or experiment)
    return experiment
