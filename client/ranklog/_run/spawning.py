"""Carries closures to spawned processes, and names what can never be carried."""

import contextlib
import functools
import importlib
import inspect
import io
import pickle
import sys
import types
from collections import ChainMap, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

from .._base import RanklogError, suppress
from . import opening

_MOST_PATHS = 20

_roots: ContextVar[Mapping[str, Any] | None] = ContextVar("ranklog_roots", default=None)
_only_local = ContextVar("ranklog_only_local", default=False)


class UnpicklableError(RanklogError, pickle.PicklingError):
    """Names what `spawn` cannot send to a new process."""


def spawn(
    fn: Callable[..., object],
    args: Sequence[Any] = (),
    nprocs: int = 1,
    join: bool = True,
    daemon: bool = False,
    start_method: str = "spawn",
) -> Any:
    """`torch.multiprocessing.spawn` that also carries nested functions, lambdas and the current run."""
    multiprocessing = importlib.import_module("torch.multiprocessing")
    code = getattr(fn, "__code__", None)
    names = code.co_varnames[1 + hasattr(fn, "__self__") : code.co_argcount] if code else ()
    roots = {names[i] if i < len(names) else f"args[{i}]": value for i, value in enumerate(args)} | {"fn": fn}
    with carrying_closures(roots):
        return multiprocessing.start_processes(_enter, (opening.current, fn, *args), nprocs, join, daemon, start_method)


def why_unpicklable(obj: object, name: str = "obj") -> list[str]:
    """The attribute paths, from `name` on, of what even `ranklog.spawn` cannot carry. Empty if all is well."""
    return [path for path, _ in _culprits({name: obj})]


@contextlib.contextmanager
def carrying_closures(roots: Mapping[str, Any], *, only_local: bool = False) -> Iterator[None]:
    """While it lasts, the processes that this thread starts are pickled our way. `roots` name the paths in an error.

    With `only_local`, all that the script names at its top goes by name, as with plain pickle.
    """
    from multiprocessing import reduction

    if _roots.get() is not None:
        yield
        return
    _pickler_class()
    # Once and for good: threads that patched and restored it side by side would restore each other's patch.
    dump = reduction.dump
    if not isinstance(dump, _Dump):
        reduction.dump = _Dump(dump)
    outer = _roots.set(roots)
    _only_local.set(only_local)
    try:
        yield
    finally:
        _roots.reset(outer)
        _only_local.set(False)


class _Dump:
    """Takes the place of multiprocessing's `dump`, and calls that outside `carrying_closures`."""

    def __init__(self, original: Callable[..., None]) -> None:
        self._original = original

    def __call__(self, obj: Any, file: Any, protocol: int | None = None) -> None:
        if (roots := _roots.get()) is None:
            self._original(obj, file, protocol)
            return
        try:
            _pickler_class()(file, protocol).dump(obj)
        except Exception as error:
            if not (culprits := _culprits(roots)):
                raise
            found = ", ".join(f"{path} (a {type(value).__name__})" for path, value in culprits)
            raise UnpicklableError(f"cannot send {found} to a new process; create it inside the process") from error


def _enter(index: int, run: Any, fn: Callable[..., object], *args: Any) -> None:
    if run is not None:
        opening.current = run
    fn(index, *args)


@functools.cache
def _pickler_class() -> Any:
    from multiprocessing.reduction import ForkingPickler

    try:
        import cloudpickle
    except ImportError:
        raise RanklogError("carrying closures needs cloudpickle: pip install cloudpickle") from None

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        """cloudpickle, with multiprocessing's own reducers."""

        # Tensors, queues and pipes keep the reducers that share them between processes.
        dispatch_table = ChainMap(ForkingPickler._extra_reducers, cloudpickle.Pickler.dispatch_table)  # type: ignore[attr-defined]

        def reducer_override(self, obj: Any) -> Any:
            # cloudpickle would copy all of __main__, which the child imports anyway.
            if isinstance(obj, type | types.FunctionType) and _child_will_have(obj):
                return NotImplemented
            return super().reducer_override(obj)

    return Pickler


def _child_will_have(obj: Any) -> bool:
    """Whether it is defined at the top of the script, outside the `__main__` guard."""
    main: Any = sys.modules["__main__"]
    name = obj.__qualname__.partition(".")[0]
    if obj.__module__ != "__main__":
        return False
    if not _only_local.get() and name not in _top_level_names(getattr(main, "__file__", None)):
        return False
    return functools.reduce(lambda owner, part: getattr(owner, part, None), obj.__qualname__.split("."), main) is obj


@functools.cache
def _top_level_names(script: str | None) -> set[str]:
    import ast

    try:
        with open(script or "", "rb") as file:
            body = ast.parse(file.read()).body
    except (OSError, SyntaxError, ValueError):  # a notebook, or python -c
        return set()
    return {node.name for node in body if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)}


def _culprits(roots: Mapping[str, Any]) -> list[tuple[str, Any]]:
    """Breadth first, so that each is named by its shortest path."""
    queue = deque(roots.items())
    seen = {id(value): value for value in roots.values()}
    found: list[tuple[str, Any]] = []
    while queue and len(found) < _MOST_PATHS:
        path, value = queue.popleft()
        if _pickles(value):
            continue
        failing = [(step, part) for step, part in _parts(value) if not _pickles(part)]
        if not failing:
            found.append((path, value))
        for step, part in failing:
            if id(part) not in seen:
                seen[id(part)] = part
                queue.append((path + step, part))
    return found


def _pickles(value: Any) -> bool:
    class Probe(_pickler_class()):  # type: ignore[misc]
        """Tries whether a value pickles, and moves nothing."""

        def persistent_id(self, obj: Any) -> int | None:
            """Pass over what is shared and not copied: trying would move it, or fail outside a spawn."""
            if (torch := sys.modules.get("torch")) and isinstance(obj, torch.Tensor):
                if obj.requires_grad and not obj.is_leaf:
                    raise pickle.PicklingError
                return 0
            return 0 if type(obj).__module__.startswith(("multiprocessing.", "torch.multiprocessing.")) else None

    try:
        Probe(io.BytesIO()).dump(value)
    except Exception:  # whatever an object raises, it cannot be carried
        return False
    return True


def _parts(value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        yield from ((f"[{key!r}]", item) for key, item in value.items())
    elif isinstance(value, list | tuple | set | frozenset | deque):
        yield from ((f"[{index}]", item) for index, item in enumerate(value))
    elif isinstance(value, types.FunctionType):
        variables = inspect.getclosurevars(value)
        yield from ((f".<uses {name}>", item) for name, item in {**variables.globals, **variables.nonlocals}.items())
        yield ".__defaults__", value.__defaults__
    elif isinstance(value, types.MethodType | functools.partial):
        names = ("__self__", "__func__") if isinstance(value, types.MethodType) else ("func", "args", "keywords")
        yield from ((f".{name}", getattr(value, name)) for name in names)
    elif not isinstance(value, type):
        with suppress(Exception):  # then the object itself is the culprit
            state = value.__reduce_ex__(pickle.HIGHEST_PROTOCOL)[2]
            dict_and_slots = state if isinstance(state, tuple) else [state]
            for fields in dict_and_slots:
                for name, item in (fields or {}).items():
                    if name == "_modules":  # torch keeps submodules apart, and shows them as attributes
                        yield from ((f".{inner}", module) for inner, module in item.items())
                    else:
                        yield f".{name}", item
