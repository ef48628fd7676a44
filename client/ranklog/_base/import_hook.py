"""Calls a function when a module is first imported. It imports nothing, since `sitecustomize` loads it by itself."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

_before: dict[str, Callable[[], None]] = {}
_after: dict[str, list[Callable[[Any], None]]] = {}
_searching: set[str] = set()


def when_imported(name: str, after: Callable[[Any], None], before: Callable[[], None] | None = None) -> None:
    """`after` gets the module before its importer does, or at once if it is imported already."""
    if sys.modules.get(name):
        after(sys.modules[name])
        return
    _after.setdefault(name, []).append(after)
    if before:
        _before[name] = before
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)


class _Finder:
    """Lets the other finders find a module that is waited for, and wraps its loader."""

    @staticmethod
    def find_spec(name: str, path: Any = None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in _after or name in _searching:  # other hooks, such as Comet's, ask all finders too
            return None
        _searching.add(name)
        try:
            finders = (finder for finder in list(sys.meta_path) if hasattr(finder, "find_spec"))
            spec = next((spec for finder in finders if (spec := finder.find_spec(name, path, target))), None)
        finally:
            _searching.discard(name)
        if spec and hasattr(spec.loader, "exec_module") and not isinstance(spec.loader, _Loader):
            spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
        return spec


class _Loader:
    """Runs the module with its own loader, and leaves no trace in it."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        name = module.__spec__.name
        module.__loader__ = module.__spec__.loader = self._loader
        if before := _before.pop(name, None):
            before()
        self._loader.exec_module(module)
        for after in _after.pop(name, ()):
            after(sys.modules.get(name, module))
