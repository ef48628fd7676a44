"""The daemon's settings: flags beat the environment, which beats the TOML file."""

import difflib
import os
import re
import sys
from collections import ChainMap
from pathlib import Path
from typing import Annotated, Any

import msgspec
from pydantic import BaseModel, BeforeValidator, ByteSize, Field, ValidationError

from ranklog._base import Home, RanklogError, Setting, decode, env
from ranklog._contract.limits import Limits

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


def _split(value: Any) -> Any:
    return value.replace(",", " ").split() if isinstance(value, str) else value


def _whole_size(value: Any) -> Any:
    """pydantic reads as far as it can, and would take "1,000 GiB" for one byte."""
    if isinstance(value, str) and not re.fullmatch(r"[0-9]+(\.[0-9]+)? *[A-Za-z]*", value):
        raise ValueError("write a size such as 100 GiB")
    return value


Seconds = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Positive = Annotated[int, Field(ge=1)]
Size = Annotated[ByteSize, BeforeValidator(_whole_size)]


class Settings(BaseModel, frozen=True, arbitrary_types_allowed=True):
    """Each field is RANKLOG_<FIELD> in the environment. docs/deployment.md describes them."""

    http: str | None = None
    zmq: str | None = None
    tls_cert: Path | None = None
    tls_key: Path | None = None
    allow_plain_http: bool = False
    first_user: str | None = None
    first_token_file: Path | None = None
    allowed_vendor_urls: Annotated[tuple[str, ...] | None, BeforeValidator(_split)] = None
    allowed_notify_urls: Annotated[tuple[str, ...], BeforeValidator(_split)] = ()

    grace: Seconds = 10.0
    silent_after: Seconds = 60.0
    stalled_after: Seconds | None = None
    lost_after: Seconds = 3600.0
    idle_exit: Seconds = 60.0
    idle_exit_signed_in: Seconds = 3 * 86_400.0
    vendor_timeout: Seconds = 120.0
    thin_after: Seconds = 600.0
    publish_every: Seconds = 30.0
    max_exporters: Positive = 64
    file_cache: Size = ByteSize(10 * 2**30)

    quota_disk: Size = ByteSize(100 * 2**30)
    quota_open_runs: Positive = 200
    quota_requests: Positive = 2000

    limits: Limits = Limits()


def load(home: Home, file: Path | None = None, **flags: Any) -> Settings:
    file = file or Path(env.text("RANKLOG_CONFIG") or home.path / "ranklog.toml")
    written = _read(file) if file.exists() or file != home.path / "ranklog.toml" else {}
    variables = {
        each.lower().removeprefix("ranklog_"): each for each in os.environ if each.upper().startswith("RANKLOG_")
    }
    given = ChainMap(
        {name: Setting(value, f"{name} as a flag") for name, value in flags.items() if value not in (None, False)},
        {name: Setting(value, each) for name, each in variables.items() if name in NAMES and (value := env.text(each))},
        {name: Setting(value, f"{name} in {file}") for name, value in written.items()},
    )
    limits = Limits.parse({name.removeprefix("max_"): given[name] for name in LIMIT_NAMES if name in given})
    try:
        return Settings.model_validate({name: setting.value for name, setting in given.items()} | {"limits": limits})
    except ValidationError as error:
        problem = error.errors()[0]
        value, source = given[str(problem["loc"][0])]
        raise RanklogError(f"{source} is {value!r}: {problem['msg'].removeprefix('Value error, ')}") from None


LIMIT_NAMES = tuple(f"max_{field.name}" for field in msgspec.structs.fields(Limits))
NAMES = (*(name for name in Settings.model_fields if name != "limits"), *LIMIT_NAMES)
_CLIENT_NAMES = (
    "home", "config", "address", "token", "token_file", "ca_file", "run_id", "backends", "mode", "strict", "capture",
    "exit_wait", "supervised", "shared", "notify", "tensorboard_dir", "not_secret", "intercept", "watched", "reduce",
    "debug", "no_patch", "watch",
)  # fmt: skip


def unknown_variables(environment: Any) -> list[str]:
    """A message for each RANKLOG_ variable that nothing reads."""
    known = [f"RANKLOG_{name.upper()}" for name in (*NAMES, *_CLIENT_NAMES)]
    return [_unknown(name, known) for name in environment if name.startswith("RANKLOG_") and name not in known]


def _unknown(name: str, known: Any) -> str:
    close = difflib.get_close_matches(name, known, 1)
    return f"{name} is not a setting" + (f"; did you mean {close[0]}?" if close else "")


def _read(file: Path) -> dict[str, Any]:
    try:
        table = tomllib.loads(decode(file.read_bytes()).replace("\xa0", " "))
    except OSError as error:
        raise RanklogError(f"cannot read {file}: {error.strerror}") from None
    except tomllib.TOMLDecodeError as error:
        raise RanklogError(f"{file} is not TOML: {error}. Text needs straight quotes around it.") from None
    values = {}
    for name, value in table.items():
        if (setting := name.strip().lower().replace("-", "_")) not in NAMES:
            raise RanklogError(f"{file}: {_unknown(name, NAMES)}")
        values[setting] = value.strip() if isinstance(value, str) else value
    return values
