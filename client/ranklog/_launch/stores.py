"""The places in which the nodes of a job can agree with no collective. In each, the first offer for a key stands."""

import functools
import importlib
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

from .._base import Home, RanklogError, SharedHome, claims, suppress
from .._base.home import on_cluster_file_system


class LaunchStore(Protocol):
    """A store that has gone, or cannot be written, holds nothing, and takes every offer for the first."""

    name: str
    """For a message."""

    def agree(self, key: str, offer: str) -> str: ...

    def look_up(self, key: str) -> str | None: ...


class TorchStore:
    """One of torch's key-value stores: torchrun's, or by default that of the process group, while there is one."""

    def __init__(self, name: str = "the process group's store", store: Any = None, prefix: str = "ranklog") -> None:
        self.name = name
        self._given = store
        self._prefix = prefix
        self._has_gone = False

    @property
    def is_open(self) -> bool:
        return self._find() is not None

    def agree(self, key: str, offer: str) -> str:
        return self._use(lambda store: store.compare_set(f"{self._prefix}/{key}", "", offer)) or offer

    def look_up(self, key: str) -> str | None:
        key = f"{self._prefix}/{key}"
        return self._use(lambda store: store.check([key]) and store.get(key))

    def _use(self, call: Callable[[Any], bytes | None]) -> str | None:
        try:
            store = None if self._has_gone else self._find()
            found = None if store is None else call(store)
        except RuntimeError:  # with its node, and torch would print a stack at each further try
            self._has_gone = True
            found = None
        return bytes(found).decode() if found else None

    def _find(self) -> Any:
        """The group's store is never kept, or it would hold its port after destroy_process_group()."""
        if self._given is not None:
            return self._given
        with suppress(AttributeError, KeyError, RuntimeError, ValueError):  # not imported, or no group
            return sys.modules["torch.distributed.distributed_c10d"]._get_default_store()
        return None


class RayStore:
    """The key-value store of Ray's head node. Unlike a named actor, it is there already and outlives any worker."""

    name = "Ray's key-value store"

    def __init__(self, job: str) -> None:
        self._values = importlib.import_module("ray.experimental.internal_kv")
        self._job = job

    def agree(self, key: str, offer: str) -> str:
        self._values._internal_kv_put(f"{self._job}/{key}", offer, overwrite=False, namespace="ranklog")
        return self.look_up(key) or offer

    def look_up(self, key: str) -> str | None:
        found = self._values._internal_kv_get(f"{self._job}/{key}", namespace="ranklog")
        return None if found is None else bytes(found).decode()


class FileStore:
    """Owner-only files in the shared home. The other nodes may or may not see them."""

    def __init__(self, scope: str, home: Home | None = None) -> None:
        """Given a `home`, it is for the processes of one host."""
        self._home = home or SharedHome.find()
        self._scope = claims.name_of(scope)
        self.name = f"the files in {self._home.path}" if self._home else "no shared directory"

    @functools.cached_property
    def is_on_cluster_file_system(self) -> bool:
        """Then all nodes are taken to see the same files."""
        return self._home is not None and on_cluster_file_system(self._home.path)

    def is_usable(self) -> bool:
        return self.agree("usable", "yes") == self.look_up("usable")

    def path(self, key: str) -> Path | None:
        return self._home.claims / self._scope / claims.name_of(key) if self._home else None

    def agree(self, key: str, offer: str) -> str:
        if (found := self.look_up(key)) is not None or self._home is None or (path := self.path(key)) is None:
            return offer if found is None else found
        draft = path.with_name(f".{os.urandom(8).hex()}")
        with suppress(OSError, RanklogError):
            if not path.parent.exists():
                self._home.prepare()
                path.parent.mkdir(mode=0o700, exist_ok=True)
            try:
                with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                    file.write(offer.encode())
                os.link(draft, path)  # it appears whole, and only if it is the first, on NFS too
            finally:
                draft.unlink(missing_ok=True)
        return self.look_up(key) or offer

    def look_up(self, key: str) -> str | None:
        if (path := self.path(key)) is None:
            return None
        try:
            # NFS remembers that a name is missing, for up to a minute, unless its directory is opened.
            for directory in (path.parent.parent, path.parent):
                os.close(os.open(directory, os.O_RDONLY))
            return path.read_text(encoding="utf-8")
        except OSError:
            return None
