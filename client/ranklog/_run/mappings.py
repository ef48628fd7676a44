"""`run.config` and `run.summary`: dicts whose changes are logged."""

import inspect
from collections.abc import Callable, ItemsView, Iterator, Mapping, MutableMapping
from typing import Any

from .._base import RanklogError, UnreachableError, suppress, warn_once
from .._base.torch_compile import untraced
from .._contract import records
from .._log import config
from .member import Member


class _UnreadError(UnreachableError, KeyError):
    """So that `get()` gives its default, and `in` says no."""


class _Logged(MutableMapping[str, Any]):
    """A dict that writes a record at each change."""

    _kind: type[records.Config] | type[records.Summary]

    def __init__(self, member: Callable[[], Member]) -> None:
        object.__setattr__(self, "_member", member)

    def _items(self) -> dict[str, Any]:
        raise NotImplementedError

    @untraced
    def update(self, other: Any = (), /, **more: Any) -> None:
        """Take a dict, pairs, an argparse.Namespace, a dataclass, a pydantic model or an OmegaConf."""
        more.pop("allow_val_change", None)  # W&B asks for it; here a value may always change
        changes = {str(key): value for key, value in (*fields_of(other).items(), *more.items())}
        member = self._member()
        if not member.ref.disabled:
            member.encoder.write_settings(self._kind, changes)
        self._items().update(changes)

    @untraced
    def __setitem__(self, key: str, value: Any) -> None:
        self.update({key: value})

    def __getitem__(self, key: str) -> Any:
        return self._items()[key]

    def __delitem__(self, key: str) -> None:
        raise RanklogError(f"{key!r} is logged already and cannot be removed; set it to None")

    def __iter__(self) -> Iterator[str]:
        return iter(self.as_dict())

    def __len__(self) -> int:
        return len(self.as_dict())

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self:
            raise AttributeError(f"the {type(self).__name__.lower()} has no {name!r}")
        return self[name]

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value

    def as_dict(self) -> dict[str, Any]:
        return dict(self._items())

    def __reduce__(self) -> tuple[Any, ...]:
        """As an attribute of its handle, so that a checkpoint names no private module."""
        return getattr, (self._member.__self__, type(self).__name__.lower())

    def __repr__(self) -> str:
        return repr(self.as_dict())


class Config(_Logged):
    """The config that this process gave or inherited. Across ranks, the lowest wins."""

    _kind = records.Config

    def _items(self) -> dict[str, Any]:
        member: Member = self._member()
        return member.config


class Summary(_Logged):
    """Values that stand for the whole run, in place of a key's last value."""

    _kind = records.Summary

    def _items(self) -> dict[str, Any]:
        member: Member = self._member()
        return member.summary

    def as_dict(self) -> dict[str, Any]:
        """A guest sees the whole run's. A rank lists only what it has set, since that needs no daemon."""
        member: Member = self._member()
        return (member.reads.detail().summary if member.ref.guest and not member.ref.disabled else {}) | member.summary

    def __getitem__(self, key: str) -> Any:
        """A key that was not set here reads as its last logged value. While the daemon is down, it reads as absent."""
        member: Member = self._member()
        if key in member.summary or member.ref.disabled:
            return member.summary[key]
        try:
            return member.reads.summary_value(key)
        except RanklogError as error:
            warn_once("summary", f"{error}. Meanwhile run.summary holds only what this process has set in it.")
            raise _UnreadError(f"{key!r} cannot be read: {error}") from None


def fields_of(value: Any) -> Mapping[Any, Any]:
    if (fields := config.as_mapping(value)) is not None:
        return fields
    if isinstance(value, list | tuple | Iterator | ItemsView):
        with suppress(TypeError, ValueError):
            return dict(value)
    if hasattr(value, "__dict__"):  # a plain class of constants, or an instance of one
        names = [name for name in dir(value) if not name.startswith("_")]
        found = {name: getattr(value, name, None) for name in names}
        return {name: item for name, item in found.items() if not inspect.isroutine(item)}
    raise RanklogError(f"a config must be a dict or an object with fields, not a {type(value).__name__}")
