"""W&B's rules for a run's names. They need no SDK, so the daemon can tell a job before any exporter has started."""

from __future__ import annotations

import hashlib
import shlex

from msgspec import structs

from ranklog._protocol import RunSpec

from ..accounts import LOCAL


def shorten(text: str, most: int) -> str:
    """It ends in a hash, or two texts that start alike would become one."""
    if len(text) <= most:
        return text
    return f"{text[: most - 9]}~{hashlib.sha256(text.encode()).hexdigest()[:8]}"


def fit_for_wandb(spec: RunSpec) -> RunSpec:
    return structs.replace(
        spec,
        group=spec.group and shorten(spec.group, 128),
        job_type=spec.job_type and shorten(spec.job_type, 64),
        tags=tuple(shorten(tag, 64) for tag in spec.tags if tag),
    )


def changes(spec: RunSpec, backend: str) -> list[str]:
    """How the vendor's run differs from what the job asked for."""
    if backend != "wandb":
        return []
    fitted = fit_for_wandb(spec)
    names = [("group", spec.group, fitted.group), ("job type", spec.job_type, fitted.job_type)]
    names += [("tag", old, new) for old, new in zip(filter(None, spec.tags), fitted.tags, strict=True)]
    found = [
        f"W&B takes a {what} of {len(new)} characters at most, so it gets {new!r}"
        for what, old, new in names
        if new and new != old
    ]
    return found + ["W&B takes no empty tag, so it is left out"] * ("" in spec.tags)


def objection(spec: RunSpec, backend: str, user: str) -> str | None:
    """An id or a project is never fitted: the result could name somebody's other run."""
    if backend != "wandb":
        return None
    destination = spec.backends["wandb"]
    id, project = destination.id or spec.id, destination.project or spec.project
    if set(id) & set(":;,#?/'") or id != id.strip():
        rule = "it may have none of :;,#?/' and no space at either end"
        return f"W&B refuses the id {id!r}: {rule}. {how_to_move(user, spec.id, backend, '--id NEW')}"
    if set(project) & set("/\\#?%:") or len(project) > 128:
        rule = "it may have 128 characters, and none of /\\#?%:"
        advice = how_to_move(user, spec.id, backend, "--project NEW")
        return f"W&B refuses the project {project[:200]!r}: {rule}. {advice}"
    return None


def how_to_move(user: str, id: str, backend: str, options: str = "[--id NEW] [--project NEW] [--entity NEW]") -> str:
    who, run = ("run", id) if user == LOCAL.name else ("have the admin run", f"{user}/{id}")
    return f"To send it under another name, {who} `ranklog sync {shlex.quote(run)} --to {backend} {options}`"
