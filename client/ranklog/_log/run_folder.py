"""`run.dir`, `save` and `log_code`, as in W&B."""

import glob
import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .._base import suppress
from .encoder import Encoder
from .following import SavedFiles


class RunFolder:
    """All ranks of a run share it."""

    def __init__(self, path: Path, encoder: Encoder) -> None:
        self.path = path
        self.saved = SavedFiles(encoder)

    def save(self, pattern: Any, base_path: Any, policy: str, *, expand: bool) -> list[str]:
        """Link the matching files into the folder, and send them as the policy says."""
        given = os.fsdecode(pattern)
        whole = Path(os.path.abspath(given))
        base = Path(os.path.abspath(base_path or (whole.parent.parent if os.path.isabs(given) else ".")))
        inside = os.path.join(glob.escape(str(self.path)) if expand else self.path, given)
        matches = [*sorted(glob.glob(inside)), *sorted(glob.glob(given))] if expand else [inside, given]
        found = {}
        for file in (Path(os.path.abspath(match)) for match in matches if os.path.isfile(match)):
            root = next((each for each in (self.path, base) if file.is_relative_to(each)), file.parent)
            name = file.relative_to(root).as_posix()
            found[name] = file
            with suppress(OSError):  # it is there already, or the folder cannot be written
                (self.path / name).parent.mkdir(parents=True, exist_ok=True)
                (self.path / name).symlink_to(file)
        for name, file in found.items():
            self.saved.add(name, file, policy)
        return [str(self.path / name) for name in found]


def code_under(root: Any, include: Callable[..., Any] | None, exclude: Callable[..., Any] | None) -> dict[str, Path]:
    """Each function takes a path, and the root too if it can. The trackers' folders and environments are left out."""
    top = os.path.abspath(root)
    found = {}

    def says(function: Callable[..., Any], path: str) -> bool:
        return bool(function(path, top) if len(inspect.signature(function).parameters) > 1 else function(path))

    for folder, inner, names in os.walk(top):
        is_environment = (name for name in inner if os.path.exists(os.path.join(folder, name, "pyvenv.cfg")))
        inner[:] = sorted(set(inner) - {"wandb", ".wandb", *is_environment})
        for path in (os.path.join(folder, name) for name in sorted(names)):
            if says(include or _is_code, path) and not (exclude and says(exclude, path)) and os.path.isfile(path):
                found[os.path.relpath(path, top)] = Path(path)
    return found


def _is_code(path: str) -> bool:
    name = os.path.basename(path)
    return name.endswith(".py") or name.startswith("Dockerfile") or name == "requirements.txt"
