"""The calls of a W&B run that ranklog's own design has no need of, so that a script written for W&B goes on."""

import os
import re
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, get_args

from msgspec import structs

from .._base import RanklogError, as_text, env, suppress, wandb_compat
from .._base.masking import mask_text
from .._contract.records import Labels, Level, UserAlert
from .._log import files, run_folder, wandb_objects, watching
from .._log.run_folder import RunFolder
from .member import Member
from .roles import RunRef


class WandbCalls:
    """A part of `Run`."""

    _ref: RunRef
    _member: Callable[..., Member]
    log: Callable[..., None]
    log_artifact: Callable[..., Any]

    @property
    def dir(self) -> str:
        """A folder for the run's own files, in which `save` looks too. All ranks get the same."""
        path = self._folder().path
        path.mkdir(parents=True, exist_ok=True)
        return str(path)

    @property
    def step(self) -> int:
        """The step after the highest that this process has logged."""
        return self._member().encoder.next_step

    @property
    def url(self) -> str:
        """The run's page at its first online backend. It is empty until that has opened the run."""
        with suppress(RanklogError):
            views = () if self._ref.disabled else self._member().reads.detail().backends.values()
            return next((view.url for view in views if view.url and not view.offline), "")
        return ""

    def save(self, glob_str: Any, base_path: Any = None, policy: str = "live", glob: bool = True) -> list[str]:
        """Save the files that match with the run: now, at its end, or with the policy "live" as they change."""
        if policy not in ("live", "end", "now"):
            raise RanklogError(f"the policy is {policy!r}; use live, end or now")
        return [] if self._ref.disabled else self._folder().save(glob_str, base_path, policy, expand=glob)

    def log_model(self, path: Any, name: str | None = None, aliases: Iterable[str] | None = None) -> None:
        """Save a file or a directory as an artifact of the type "model"."""
        self.log_artifact(
            path, name or f"run-{self._ref.vendor_id}-{os.path.basename(path)}", "model", aliases=aliases or ()
        )

    def log_code(
        self, root: Any = ".", name: str | None = None, include_fn: Any = None, exclude_fn: Any = None
    ) -> None:
        """Save the Python files under `root` as an artifact of the type "code"."""
        if not self._ref.disabled:
            name = name or re.sub(
                r"[^\w.-]", "_", f"source-{self._ref.spec.project}-{os.path.relpath(sys.argv[0] or '.')}"
            )
            found = run_folder.code_under(root, include_fn, exclude_fn)
            files.log_found(self._member().encoder, found, name[:128], "code")

    def alert(self, title: str, text: str, level: Any = None, wait_duration: Any = None) -> None:
        """Tell the run's backends, and list it in `ranklog show`. A repeat within ten minutes counts as the same."""
        if (level := getattr(level, "value", level) or "INFO") not in get_args(Level):
            raise RanklogError(f"the level is {level!r}; use INFO, WARN or ERROR")
        if not self._ref.disabled:
            output = self._member().output
            output.write(UserAlert(*output.stamp(), as_text(str(title)), as_text(str(text)), level))

    def mark_preempting(self) -> None:
        """Tell W&B that the job is about to be stopped, so that a sweep starts it again."""
        self._member().write_details("preempting", str(os.getpid()), True)

    def watch(self, *args: Any, **kwargs: Any) -> None:
        """On rank 0, log histograms of a model's gradients or parameters. It takes the arguments of `wandb.watch`."""
        self._watch(self.log, *args, **kwargs)

    def _watch(
        self,
        record: watching.Log,
        /,
        models: Any = (),
        criterion: Any = None,
        log: str | None = "gradients",
        log_freq: int = 1000,
        idx: int | None = None,
        log_graph: bool = False,
    ) -> None:
        member = self._member()
        if log_graph:
            member.ignore("watch(log_graph=True)")
        for offset, model in enumerate(models if isinstance(models, list | tuple) else [models]):
            if not hasattr(model, "named_parameters"):
                member.ignore(f"watch({type(model).__name__})")
            elif member.may_be_rank_0 and not self._ref.disabled and id(model) not in member.watching:
                number = len(member.watching) if idx is None else idx + offset
                prefix = f"graph_{number}" if number else ""
                member.watching[id(model)] = watching.watch(model, log, log_freq, prefix, record)
                member.before_closing.append(self.unwatch)

    def unwatch(self, models: Any = None) -> None:
        watched = self._member().watching
        if models is None:
            keys = list(watched)
        elif isinstance(models, list | tuple):
            keys = [id(model) for model in models]
        else:
            keys = [id(models)]
        for key in keys:
            for handle in watched.pop(key, ()):
                handle.remove()

    def use_artifact(self, artifact_or_name: Any, type: str | None = None, **_: Any) -> Any:
        """Fetch an artifact through W&B's own SDK. The run is not recorded as its user."""
        if not isinstance(artifact_or_name, str):
            return self.log_artifact(artifact_or_name) if artifact_or_name.is_draft() else artifact_or_name
        to = self._ref.spec.backends.get("wandb")
        place = {"project": self._ref.spec.project, "entity": to and to.owner, "base_url": to and to.url}
        api = wandb_compat.sdk().Api({name: value for name, value in place.items() if value})
        return api.artifact(artifact_or_name, type=type)

    def _log_wandb_artifact(self, artifact: Any, aliases: Any) -> None:
        encoder = self._member().encoder
        facts = {"aliases": aliases, "metadata": artifact.metadata, "description": artifact.description}
        if found := wandb_objects.files_of(artifact, encoder.ignore):
            files.log_found(encoder, found, artifact.name, artifact.type, **facts)
        wandb_objects.mark_logged(artifact)

    def _relabel(self, field: str, value: Any) -> None:
        """The handle keeps the label too, and may be pickled."""
        if field == "tags":
            tags = [value] if isinstance(value, str) else value or ()
            value = tuple(mask_text(as_text(str(tag)))[:1024] for tag in tags)[:1024]
        else:
            value = mask_text(as_text(str(value or "")))[: 16_384 if field == "notes" else 256]
        if field == "name" and not value:
            return
        self._ref.spec = structs.replace(self._ref.spec, **{field: value})
        if not self._ref.disabled:
            output = self._member().output
            output.write(Labels(*output.stamp(), **{field: value}))

    def _folder(self) -> RunFolder:
        member = self._member()
        if member.folder is None:
            root = Path(self._ref.folder or env.text("WANDB_DIR") or ".").expanduser().absolute()
            name = re.sub(r"[^\w.@-]", "_", self._ref.spec.id)
            member.folder = RunFolder(root / "wandb" / f"run-{name}" / "files", member.encoder)
            member.before_closing.append(member.folder.saved.close)
        return member.folder
