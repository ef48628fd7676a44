"""The arguments of `init()`, and the checks that need nothing but them."""

from collections.abc import Iterable, Mapping
from typing import Any

from msgspec import Struct, structs

from .._backends import choice
from .._base import RanklogError, env, redecoded, wandb_compat
from .._contract.fields import MOST_RANKS

LONGEST_ID = 128
LONGEST_NAME = 256


class Arguments(Struct, frozen=True, kw_only=True):
    """None stands for one that was not given."""

    project: str | None = None
    name: str | None = None
    id: str | None = None
    config: Any = None
    tags: Iterable[str] | None = None
    group: str | None = None
    entity: str | None = None
    notes: str | None = None
    job_type: str | None = None
    backends: choice.Backends | None = None
    mode: str | None = None
    rank: int | None = None
    world_size: int | None = None
    address: str | None = None
    token: str | None = None
    capture: Iterable[str] | None = None
    resume: bool | str | None = None
    reinit: bool | str | None = None
    dir: Any = None
    sync_tensorboard: bool | None = None
    wandb_options: Mapping[str, Any] = {}
    """The other keywords of `wandb.init`. Two of them choose the config's keys, and the rest get a warning."""
    privacy_switches: Mapping[str, Mapping[str, Any]] | None = None
    """By vendor: the settings in which the script has said what to keep from it."""

    def with_wandb_settings(self, settings: Mapping[str, Any]) -> "Arguments":
        """Fill in what was not given from the fields of a `wandb.Settings`."""
        offered = wandb_compat.arguments_in(settings)
        lacking = {name: value for name, value in offered.items() if getattr(self, name) is None}
        return structs.replace(self, **lacking, privacy_switches={"wandb": settings})

    def checked(self) -> "Arguments":
        """With its texts decoded, and its mode settled. Notes and tags are checked with the run's spec."""
        texts = {
            name: decoded(getattr(self, name)) for name in ("project", "name", "id", "group", "job_type", "entity")
        }
        check_texts(**texts, address=self.address)
        _check_rank(self.rank, self.world_size)
        wandb_compat.ignore("init", self.wandb_options)
        return structs.replace(self, **texts, notes=decoded(self.notes), mode=mode_of(self.mode))


def decoded(text: Any) -> Any:
    """It may come from a command line that the locale could not decode."""
    return redecoded(text) if isinstance(text, str) else text


def mode_of(argument: str | None) -> str | None:
    """The argument, or else the variable."""
    source = "RANKLOG_MODE" if argument is None else "mode"
    given = env.text("RANKLOG_MODE") if argument is None else argument
    if given is None:
        return None
    mode = str(given).lower()
    if mode not in ("online", "offline", "disabled"):
        raise RanklogError(f"{source} is {given!r}; use online, offline or disabled")
    return mode


def check_texts(**texts: object) -> None:
    for what, text in texts.items():
        longest = LONGEST_ID if what == "id" else LONGEST_NAME
        if text is not None and not (isinstance(text, str) and 0 < len(text) <= longest and text.isprintable()):
            raise RanklogError(f"{what} must be 1 to {longest} printable characters, not {text!r}")


def _check_rank(rank: object, world_size: object) -> None:
    if world_size is not None and not (isinstance(world_size, int) and 1 <= world_size <= MOST_RANKS):
        raise RanklogError(f"world_size must be a whole number from 1 to {MOST_RANKS}, not {world_size!r}")
    size = world_size or MOST_RANKS
    if rank is not None and not (isinstance(rank, int) and 0 <= rank < size):
        raise RanklogError(f"rank must be a whole number from 0 to {size - 1}, not {rank!r}")
