"""What `wandb.init()` returns under interception: a `wandb.Run` to `isinstance`, and a ranklog handle inside."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any

import wandb
from wandb.sdk.wandb_config import Config
from wandb.sdk.wandb_helper import parse_config
from wandb.sdk.wandb_metric import Metric
from wandb.sdk.wandb_run import Run as SdkRun

from .._base import RanklogError
from .._base.torch_compile import untraced
from .._capture import tensorboard
from .._contract.records import Define
from .._contract.step_metrics import Axes
from .._launch import launchers
from .._log import wandb_objects
from .._run import carried_config
from .._run.handle import Run
from .._run.member import Member
from .._run.registry import members
from . import runs
from .wandb_rows import Rows

_ON_THE_MODULE = (
    "config", "summary", "log", "save", "use_artifact", "log_artifact", "define_metric", "alert", "watch", "unwatch",
    "mark_preempting", "log_model", "use_model", "link_model", "pin_config_keys",
)  # fmt: skip
_BEFORE_INIT = {name: getattr(wandb, name) for name in _ON_THE_MODULE if hasattr(wandb, name)} | {"run": None}
_SUMMARIES = {"copy": "last", "best": "min", **{name: name for name in ("min", "max", "mean", "last", "first", "none")}}

_open: dict[str, "WandbRun"] = {}


def open_here() -> list["WandbRun"]:
    return [run for run in _open.values() if run._pid == os.getpid()]


class AttachId(str):
    """A run's id, which takes the run along when it is pickled."""

    run: "WandbRun"


def _handed_on(name: str) -> Any:
    """A property that is the handle's."""
    return property(lambda run: getattr(run._run, name), lambda run, value: setattr(run._run, name, value))


def _called_on(name: str) -> Any:
    """A method that is the handle's."""

    def call(run: "WandbRun", *args: Any, **kwargs: Any) -> Any:
        return getattr(run._run, name)(*args, **kwargs)

    return functools.wraps(getattr(Run, name))(call)


class _Config(Config):
    """A resumed run's secrets are masked, so to give one again is no change of the config."""

    def _sanitize(self, key: str, val: Any, allow_val_change: bool | None = None) -> Any:
        is_masked = carried_config.holds_mask(self._items.get(key.strip("-")))
        return super()._sanitize(key, val, allow_val_change or is_masked)

    def setdefaults(self, d: Any) -> None:
        given = parse_config(d)
        self.update({key: value for key, value in given.items() if carried_config.holds_mask(self._items.get(key))})
        super().setdefaults(given)


class WandbRun(SdkRun):
    """Every public name of the SDK's class that is not defined here warns once, and does nothing."""

    name, tags, notes, project, dir = map(_handed_on, ("name", "tags", "notes", "project", "dir"))
    save, log_model, log_code, alert = map(_called_on, ("save", "log_model", "log_code", "alert"))
    mark_preempting, use_artifact, unwatch = map(_called_on, ("mark_preempting", "use_artifact", "unwatch"))
    _interface = None

    def __init__(self, run: Run, *, step: int = 0, resumed: bool = False, config: Mapping[str, Any] = {}) -> None:
        self._run, self._key, self._pid = run, run._key, os.getpid()
        self._rows = Rows(step)
        self._resumed = resumed
        self._starting_step = step
        self._used: Member | None = None
        self._tensorboard_step: int | None = None
        self._config = _Config()
        self._config._set_artifact_callback(lambda _, artifact: str(getattr(artifact, "name", artifact)))
        self._config._update(carried_config.restored(config), allow_val_change=True)
        self._config._set_callback(self._config_callback)
        self.summary = Summary(self)
        _open[self._key] = self

    # Who the run is.

    @property
    def id(self) -> str:
        return self._run._vendor_id

    @property
    def entity(self) -> str:
        """Unless the script names it, only the run's URL tells."""
        return self._given_entity or ["", "", "", "", *(self.url or "").split("/")][-4]

    @property
    def _given_entity(self) -> str:
        to = self._run._ref.spec.backends.get("wandb")
        return (to and to.owner) or ""

    @property
    def path(self) -> str:
        return "/".join(filter(None, (self.entity, self.project, self.id)))

    @property
    def group(self) -> str:
        return self._run._ref.spec.group or ""

    @property
    def job_type(self) -> str:
        return self._run._ref.spec.job_type or ""

    @property
    def sweep_id(self) -> str | None:
        return self._run._ref.spec.sweep

    @property
    def offline(self) -> bool:
        to = self._run._ref.spec.backends.get("wandb")
        return to is None or to.offline

    @property
    def disabled(self) -> bool:
        return self._run._ref.disabled

    @property
    def resumed(self) -> bool:
        return self._resumed

    @property
    def step(self) -> int:
        return self._rows.step

    @property
    def starting_step(self) -> int:
        return self._starting_step

    @property
    def config(self) -> Config:
        return self._config

    @property
    def url(self) -> str | None:
        """Without an entity, it is empty until the exporter has opened the run."""
        if self.offline:
            return None
        return self.settings.run_url if self._given_entity else self._run.url

    @property
    def project_url(self) -> str | None:
        return self.url and self.url.rpartition("/runs/")[0]

    @property
    def settings(self) -> Any:
        spec, to = self._run._ref.spec, self._run._ref.spec.backends.get("wandb")
        mode = "disabled" if self.disabled else "offline" if self.offline else "online"
        fields: dict[str, Any] = {
            "run_id": self.id,
            "run_name": spec.name,
            "project": spec.project,
            "entity": self._given_entity,
        }
        fields |= {"base_url": to and to.url, "root_dir": self._run._ref.folder, "sweep_id": spec.sweep}
        return wandb.Settings(mode=mode, **{name: value for name, value in fields.items() if value})

    _settings = settings

    @property
    def _attach_id(self) -> AttachId:
        id = AttachId(self.id)
        id.run = self
        return id

    def get_url(self) -> str | None:
        return self.url

    def project_name(self) -> str:
        return self._run.project

    # What it records.

    @untraced
    def log(
        self, data: Mapping[str, Any], step: int | None = None, commit: bool | None = None, sync: Any = None
    ) -> None:
        if (member := members.get(self._key)) is not self._used or member is None:
            member = self._use()
        if type(data) is not dict and not isinstance(data, Mapping):
            raise TypeError("wandb.log must be passed a dictionary")
        if not member.ref.disabled:
            self._rows.log(member, data, step, commit)

    _log = log

    def define_metric(
        self,
        name: str,
        step_metric: Any = None,
        step_sync: bool | None = None,
        hidden: bool | None = None,
        summary: str | None = None,
        overwrite: bool | None = None,
        goal: str | None = None,
    ) -> Metric:
        axis = getattr(step_metric, "name", step_metric)
        kinds = [kind.strip() for kind in (summary or "").lower().split(",") if kind]
        if unknown := set(kinds) - set(_SUMMARIES):
            raise wandb.Error(f"Unhandled define_metric() arg: summary op: {unknown.pop()}")
        kinds = ["max" if (kind, goal) == ("best", "maximize") else _SUMMARIES[kind] for kind in kinds]
        given = {"step_metric": axis, "step_sync": step_sync, "hidden": hidden, "overwrite": overwrite}
        given["summary"] = ",".join(kinds) or None
        self._run._write_details("metric", name, {option: v for option, v in given.items() if v is not None})
        if axis and step_sync is not False:
            self._rows.axes = Axes({**self._rows.axes.patterns, name: axis})
        if kinds and not self.disabled:
            output = self._run._member().output
            rule: Any = {"summary": "none"} if "none" in kinds else {"summaries": tuple(kinds)}
            output.write(Define(*output.stamp(), name, **rule))
            self.summary._aggregated = True
        return Metric(name, step_metric=axis, step_sync=step_sync, hidden=hidden, summary=kinds or None)

    def log_artifact(
        self,
        artifact_or_path: Any,
        name: str | None = None,
        type: str | None = None,
        aliases: Any = None,
        tags: Any = None,
    ) -> Any:
        artifact = artifact_or_path
        if isinstance(artifact, str | os.PathLike):
            path = os.fspath(artifact)
            artifact = wandb.Artifact(name or f"run-{self.id}-{os.path.basename(path)}", type or "unspecified")
            if "://" in path:
                self._run._ignore("wandb.Artifact.add_reference")
            else:
                (artifact.add_dir if os.path.isdir(path) else artifact.add_file)(path, policy="immutable")
        if tags:
            self._run._ignore("wandb.log_artifact(tags=...)")
        return self._run.log_artifact(artifact, aliases=aliases or ())

    def use_model(self, name: str) -> str:
        folder = self.use_artifact(name).download()
        return str(os.path.join(folder, files[0]) if len(files := os.listdir(folder)) == 1 else folder)

    def restore(self, name: str, run_path: str | None = None, replace: bool = False, root: str | None = None) -> Any:
        return wandb.restore(name, run_path or self.path, replace, root or self.dir)

    def watch(self, *args: Any, **kwargs: Any) -> None:
        self._run._watch(lambda histograms, _: self.log(histograms, commit=False), *args, **kwargs)

    def write_logs(self, text: str) -> None:
        print(text)

    def finish(self, exit_code: int | None = None, quiet: Any = None) -> None:
        self._leave()
        self._run.finish(exit_code or 0)
        runs.close(self._run)

    def __enter__(self) -> "WandbRun":
        return self

    def __exit__(self, kind: Any, error: Any, trace: Any) -> None:
        self._leave()
        self._run.__exit__(kind, error, trace)
        runs.close(self._run)

    def __reduce__(self) -> tuple[Any, ...]:
        config = carried_config.for_pickle(dict(self._config))
        return _arrive, (self._run, self.step, self.resumed, config, dict(self._rows.axes.patterns))

    def __repr__(self) -> str:
        return f"<wandb.Run {self.project}/{self.id}, through ranklog>"

    # What the SDK's own classes and its integrations call.

    def _config_callback(self, key: Any = None, val: Any = None, data: Any = None) -> None:
        changes = {key: val} if isinstance(key, str) else data or {}
        self._run.config.update({name: value for name, value in changes.items() if name != "_wandb"})

    def _label(self, *_: Any, **__: Any) -> None:
        """These only feed W&B's telemetry."""

    _telemetry_callback = _repr_mimebundle_ = _label

    # Ours.

    def _use(self) -> Member:
        member = self._used = self._run._member()
        member.speak_up()
        return member

    def _become_current(self) -> None:
        for name in _BEFORE_INIT:
            setattr(wandb, name, self if name == "run" else getattr(self, name))

    def _leave(self) -> None:
        _open.pop(self._key, None)
        with contextlib.suppress(ValueError):
            tensorboard.listeners.remove(self._hear)
        if wandb.run is self:
            vars(wandb).update(_BEFORE_INIT)

    def _sync_tensorboard(self) -> None:
        if self._hear not in tensorboard.listeners:
            tensorboard.listen(self._hear)

    def _hear(self, written: tensorboard.Written) -> None:
        """As in W&B, the values that follow each other at one TensorBoard step share a row."""
        self._run._log_tensorboard(written._replace(values={}))
        if written.values:
            if self._tensorboard_step not in (None, written.step or 0):
                self.log({})
            self._tensorboard_step = written.step or 0
            self.log(written.values | {"global_step": self._tensorboard_step}, commit=False)


class Summary(MutableMapping[str, Any]):
    """`run.summary`. What this process has neither set nor logged is read from the daemon."""

    _aggregated = False

    def __init__(self, run: WandbRun) -> None:
        self._owner = run

    def _as_dict(self) -> dict[str, Any]:
        run, stored = self._owner, {}
        with contextlib.suppress(RanklogError):
            stored = {} if run.disabled else run._run._member().detail().summary
        own = {key: value for key, value in run._rows.last.items() if not isinstance(stored.get(key), dict)}
        return stored | own | dict(run._run.summary) | ({"_step": run.step - 1} if run.step else {})

    def __getitem__(self, key: str) -> Any:
        own = self._owner._run._member().summary
        if key in own or (key in self._owner._rows.last and not self._aggregated):
            return own[key] if key in own else self._owner._rows.last[key]
        return self._as_dict()[key]

    def __setitem__(self, key: str, value: Any) -> None:
        if wandb_objects.kinds_of(value[0] if isinstance(value, list) and value else value):
            self._owner.log({key: value}, commit=False)
        else:
            self._owner._run.summary[key] = value

    def __delitem__(self, key: str) -> None:
        self[key] = None

    def __iter__(self) -> Iterator[str]:
        return iter(self._as_dict())

    def __len__(self) -> int:
        return len(self._as_dict())

    def __getattr__(self, name: str) -> Any:
        try:
            if not name.startswith("__") and name != "_owner":
                return self[name]
        except KeyError:
            pass
        raise AttributeError(f"the summary has no {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        (vars(self) if name.startswith("_") else self)[name] = value


def _arrive(run: Run, step: int, resumed: bool, config: dict[str, Any], axes: dict[str, str]) -> WandbRun:
    if (known := _open.get(run._key)) is None:
        known = WandbRun(run, step=step, resumed=resumed, config=config)
        known._rows.axes = Axes(axes)
    if wandb.run is None and launchers.is_importing_main():  # it has been passed to a new process
        known._become_current()
    return known


def _not_carried(name: str) -> Callable[..., None]:
    return lambda run, *_, **__: run._run._ignore(f"wandb.Run.{name}")


for _name, _theirs in vars(SdkRun).items():
    if not _name.startswith("_") and _name not in vars(WandbRun):
        setattr(
            WandbRun, _name, property(_not_carried(_name)) if isinstance(_theirs, property) else _not_carried(_name)
        )
