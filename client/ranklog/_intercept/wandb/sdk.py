"""All that is changed in W&B's SDK. Each replacement gets the function that it replaces as its first argument."""

import functools
import inspect
import logging
import os
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import wandb
from wandb.sdk import wandb_init, wandb_login, wandb_setup
from wandb.sdk.lib import ipython
from wandb.sdk.lib.service import service_connection
from wandb.sdk.wandb_config import Config
from wandb.sdk.wandb_helper import parse_config
from wandb.sdk.wandb_run import Run as SdkRun

from ..._base import masking, suppress, wandb_compat, warn_once
from ..._base.torch_compile import untraced
from ..._capture import console
from ..._run import carried_config
from ..._run import opening as native
from .. import page, runs, wandb_run
from ..wandb_run import AttachId
from . import asking, opening
from .artifacts import StillOnItsWayError
from .carrier import Carrier, Start
from .service import Interface, SdkService, opened

_ACCOUNT = "WANDB_BASE_URL", "WANDB_API_KEY"
_NO_KEY = "0" * 40  # the daemon asks with its own, or says that it cannot

_real_log = SdkRun.log
_making_api = threading.local()


def patch(sdk: Any) -> None:
    init = wandb_init._WandbInit
    setup = wandb_setup._WandbSetup
    replacements: list[tuple[Any, str, Callable[..., Any]]] = [
        (service_connection, "connect_to_service", _connect_to_service),
        (setup, "_update", _note_settings),
        (setup, "_load_user_settings", _nothing),
        (init, "maybe_login", _begin),
        (init, "set_run_id", _leave_id_open),
        (init, "make_run_config", _open),
        (init, "_safe_symlink", _link_for_speaker),
        (init, "init", _unheard),
        (sdk, "_attach", _attach),
        (sdk, "login", _login),
        (SdkRun, "_on_ready", _on_ready),
        (SdkRun, "_log", _log_slowly),
        (SdkRun, "_redirect", _redirect),
        (SdkRun, "_public_api", _public_api),
        (SdkRun, "_assert_can_log_artifact", _nothing),
        (SdkRun, "watch", _watch),
        (SdkRun, "_footer_sync_info", _without_counts),
        (sdk.Artifact, "wait", _wait),
        (sdk.Table, "to_json", _masked),
        (sdk.Table, "_to_table_json", _masked),
        (sdk.Html, "__init__", _masked_html),
        (Config, "_sanitize", _sanitize),
        (Config, "setdefaults", _setdefaults),
    ]
    in_some_versions: list[tuple[Any, str, Callable[..., Any]]] = [
        (setup, "_settings_setup", _note_settings),
        (wandb_login, "_verify_login", _verify_unless_ours),
        (sdk.util, "_get_max_cli_version", lambda _: sdk.__version__),  # it would ask W&B at the first image
    ]
    replacements += [(owner, name, ours) for owner, name, ours in in_some_versions if hasattr(owner, name)]
    changes = [(owner, name, _around(getattr(owner, name), ours)) for owner, name, ours in replacements]
    if lacking := getattr(Interface, "__abstractmethods__", None):
        raise AttributeError(f"its interface needs {min(lacking)}")
    for owner, name, function in changes:
        setattr(owner, name, function)
    SdkService.gives_interfaces = not hasattr(service_connection.ServiceConnection, "make_interface")
    SdkRun.log = functools.wraps(_real_log)(_log)
    SdkRun.step = property(functools.partial(_step, SdkRun.step.fget))
    sdk.attach = sdk._attach
    logging.getLogger("wandb").addFilter(_tells_no_config)


def _around(real: Callable[..., Any], ours: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(real)
    def replaced(*args: Any, **kwargs: Any) -> Any:
        return ours(real, *args, **kwargs)

    return replaced


def _nothing(*_: Any, **__: Any) -> None:
    """The SDK would ask W&B, and training would wait for it."""


def _carrier_of(run: Any) -> Carrier | None:
    return getattr(run._attach_id, "carrier", None)


# wandb.init(), in the order of its steps.


def _connect_to_service(real: Any, *args: Any, **kwargs: Any) -> SdkService:
    return SdkService(functools.partial(real, *args, **kwargs))


def _note_settings(real: Any, session: Any, settings: Any) -> Any:
    if settings:
        vars(session).setdefault("_given", []).append(settings)
    return real(session, settings)


def _login(real: Any, *args: Any, **kwargs: Any) -> Any:
    """Only a script that asks for a check has its key checked."""
    given = inspect.signature(real).bind(*args, **kwargs).arguments
    if given.get("verify"):
        return real(*args, **kwargs)
    return wandb_compat.login(given.get("key"), host=given.get("host"))


def _begin(_: Any, init: Any, settings: Any) -> None:
    """The SDK reads its variables once. Another server or key is another session, so then it reads them again."""
    session = init._wl
    setups = vars(init._wl).get("_given", [])
    before = getattr(session, "_settings_environ", None)
    if before and not session.most_recent_active_run and any(before.get(n) != os.environ.get(n) for n in _ACCOUNT):
        session._load_settings(system_settings_path=None, disable_sagemaker=False)
        for setup in setups:
            session.settings.update_from_settings(setup)
    init.given = {name: v for each in (*setups, settings) for name, v in wandb_compat.given_settings(each).items()}


def _leave_id_open(real: Any, init: Any, settings: Any) -> None:
    """An id that the SDK makes up differs on each rank."""
    if settings.run_id is None and settings.resume == "auto":
        settings.run_id = init._load_autoresume_run_id(Path(settings.resume_fname))
    if settings.run_id is None and settings.resume_from:
        settings.run_id = settings.resume_from.run
    init.settle_id = functools.partial(real, init, settings)


def _open(real: Any, init: Any, settings: Any, **arguments: Any) -> Any:
    parts = real(init, settings, **arguments)
    init.interface = None
    if not settings._noop and _opens_another(init._wl, settings):
        config = parts.base_no_artifacts | parts.sweep_no_artifacts
        init.interface = opening.open_run(settings, config, init.given)
    with suppress(FileNotFoundError):  # the SDK's note for resume="auto" may come before its folder
        init.settle_id()
    return parts


def _opens_another(session: Any, settings: Any) -> bool:
    if session.most_recent_active_run is None or settings.reinit == "create_new":
        return True
    if settings.reinit in (True, "finish_previous") or (settings.reinit == "default" and ipython.in_notebook()):
        session.finish_all_active_runs()
        return True
    return False


def _link_for_speaker(real: Any, init: Any, *args: Any, **kwargs: Any) -> None:
    """`wandb/latest-run` leads to the folder of the rank that speaks for the job."""
    if init.interface and runs.speaks_for(init.interface.carrier.run):
        real(init, *args, **kwargs)


def _unheard(real: Any, *args: Any, **kwargs: Any) -> Any:
    """W&B's console begins after its own greeting."""
    with console.unheard():
        return real(*args, **kwargs)


def _attach(real: Any, attach_id: Any = None, run_id: Any = None, *, run: Any = None) -> Any:
    id = attach_id or run_id or (run and run._attach_id)
    if id and not isinstance(id, AttachId):
        known = opened.get(id)
        id = wandb_run.attach_id(known.carrier if known else Carrier(native.attach(str(id)), Start()))
    if id:
        wandb_run.expect(id)
    return real(run=run) if run else real(id)


def _on_ready(real: Any, run: Any) -> None:
    """A run has been opened or attached to."""
    if interface := opened.get(run._settings.run_id):
        carrier = interface.carrier
        if run._is_attached:
            run._settings.update_from_dict(carrier.start.settings)
        carrier.folder = Path(run._settings.files_dir).absolute()
        run._attach_id = wandb_run.attach_id(carrier)
        if wandb.patched["tensorboard"]:
            carrier.hear_tensorboard()
        if not run._settings.entity and not run._settings._offline:
            page.announce_later(carrier.run, opening.NAME, functools.partial(_learn_entity, run._settings))
    real(run)


def _learn_entity(settings: Any, url: str) -> None:
    _, entity, _project, _runs, _id = url.rsplit("/", 4)
    settings.entity = unquote(entity)


# A run's calls.


@untraced
def _log(run: Any, data: Any, step: Any = None, commit: Any = None) -> None:
    carrier = getattr(run._attach_id, "carrier", None)
    is_usual = type(data) is dict and (step is None or (type(step) is int and not wandb.patched["tensorboard"]))
    if not (is_usual and carrier and not carrier.is_finished and carrier.log_plain(data, step, commit)):
        _real_log(run, data, step, commit)


def _log_slowly(real: Any, run: Any, data: Any, *args: Any, **kwargs: Any) -> None:
    """The SDK names a file by its own count of steps, which the quick path has passed by."""
    if carrier := _carrier_of(run):
        vars(run)["_local_step" if "_local_step" in vars(run) else "_step"] = carrier.rows.step
        carrier.has_own_time = isinstance(data, Mapping) and "_timestamp" in data
    real(run, data, *args, **kwargs)


def _step(real: Any, run: Any) -> Any:
    carrier = _carrier_of(run)
    return carrier.rows.step if carrier else real(run)


def _redirect(real: Any, run: Any, *args: Any, **kwargs: Any) -> None:
    """ranklog hears the console of every rank itself."""
    if run._settings.console == "redirect":
        real(run, *args, **kwargs)


def _watch(real: Any, run: Any, *args: Any, **kwargs: Any) -> None:
    """Replicas have the same parameters, and the same gradients once those are reduced."""
    if (carrier := _carrier_of(run)) is None or runs.speaks_for(carrier.run):
        real(run, *args, **kwargs)


def _without_counts(real: Any, *args: Any, **kwargs: Any) -> None:
    """The SDK would say that it has synced no files."""
    real(*args, **kwargs | {"poll_exit_response": None})


def _public_api(real: Any, run: Any, *args: Any, **kwargs: Any) -> Any:
    """The SDK makes one for every artifact and table. It asks W&B nothing until the script does."""
    carrier = _carrier_of(run)
    if not carrier and (interface := opened.get(run._settings.run_id)):
        carrier = interface.carrier
    if not carrier:
        return real(run, *args, **kwargs)
    if carrier.api is None:
        vendor = opening.vendor_of(carrier.run)
        settings = run._settings
        place = {"run": settings.run_id, "entity": settings.entity or "", "project": settings.project}
        key = (vendor and vendor.key) or settings.api_key or _NO_KEY
        _making_api.is_ours = True
        try:
            carrier.api = wandb.Api(place | {"base_url": settings.base_url}, api_key=key)
        finally:
            _making_api.is_ours = False
        if vendor:
            asking.relay(carrier.api, vendor)
    return carrier.api


def _verify_unless_ours(real: Any, *args: Any, **kwargs: Any) -> None:
    if not getattr(_making_api, "is_ours", False):
        real(*args, **kwargs)


def _wait(real: Any, artifact: Any, *args: Any, **kwargs: Any) -> Any:
    try:
        return real(artifact, *args, **kwargs)
    except StillOnItsWayError as error:
        warn_once("wait", f"training goes on before W&B has {artifact.name}, which ranklog sends later: {error}")
        return artifact


# Secrets.


def _tells_no_config(record: logging.LogRecord) -> bool:
    """The SDK would write it to its `debug.log` in clear."""
    return "config" not in str(record.msg)


def _masked(real: Any, table: Any, *args: Any, **kwargs: Any) -> Any:
    """Here, since the SDK goes on to hash what it writes."""
    made = real(table, *args, **kwargs)
    return made | {"data": masking.mask_data_in(made["data"])} if "data" in made else made


def _masked_html(real: Any, html: Any, data: Any, *args: Any, **kwargs: Any) -> None:
    real(html, masking.mask_data(data) if isinstance(data, str) else data, *args, **kwargs)


def _sanitize(real: Any, config: Any, key: str, val: Any, allow_val_change: bool | None = None) -> Any:
    """A resumed run's secrets are masked, so to give one again is no change of the config."""
    is_masked = carried_config.holds_mask(config._items.get(key.strip("-")))
    return real(config, key, val, True if is_masked else allow_val_change)


def _setdefaults(real: Any, config: Any, d: Any) -> None:
    given = parse_config(d)
    if unmasked := {key: value for key, value in given.items() if carried_config.holds_mask(config._items.get(key))}:
        config.update(unmasked)
    real(config, given)
