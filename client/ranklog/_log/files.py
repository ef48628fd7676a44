"""`log_file` and `log_artifact`: finds the files under a path, and spools them."""

import itertools
import os
import stat
from collections.abc import Iterator, Mapping, Set
from pathlib import Path
from typing import Any

from .._base import UnloggableError, text
from .._contract import checks
from .._contract.records import Files, OriginalFiles
from . import config
from .encoder import Encoder

_MOST_NAMED = 5

Found = Mapping[str, Path | bytes]


def log_files(
    encoder: Encoder, path: Any, name: str | None, type: str | None, aliases: Any = (), metadata: Any = None
) -> None:
    output = encoder.output
    limits = encoder.output.limits
    left_out: list[str] = []
    try:
        root = Path(path)
        own_name = text.as_text(os.path.basename(os.path.abspath(root)))  # a link's own, and not its target's
        name = text.as_text(name or own_name)
        checks.check_key(name, limits)
        if root.is_dir():
            real = root.resolve()
            prefix = f"{name}/" if type is None else ""
            files = itertools.islice(_walk(root, {real, *real.parents}, left_out), limits.keys_per_call + 1)
            found = {prefix + text.as_text(file.relative_to(root).as_posix()): file for file in files}
        else:
            found = {name if type is None else own_name: root}
        if not 0 < len(found) <= limits.keys_per_call:
            raise UnloggableError(f"{root} must hold 1 to {limits.keys_per_call} files", "too_large")
        _write(encoder, found, name, type, aliases, metadata)
    except Exception as error:  # a file that is missing or unreadable must not end training
        output.refuse(str(path), error)
    if left_out:
        more = f", and {len(left_out) - _MOST_NAMED} more" if len(left_out) > _MOST_NAMED else ""
        output.refuse(f"part of {path}", UnloggableError(", ".join(left_out[:_MOST_NAMED]) + more), len(left_out))


def log_found(encoder: Encoder, found: Found, name: str, type: str | None, **facts: Any) -> None:
    """Files by their names: a version of the artifact `name`, or with no type, plain files."""
    try:
        checks.check_key(name, encoder.output.limits)
        if not 0 < len(found) <= (most := encoder.output.limits.keys_per_call):
            raise UnloggableError(f"it must hold 1 to {most} files", "too_large")
        _write(encoder, found, name, type, **facts)
    except Exception as error:  # a file that is missing or unreadable must not end training
        encoder.output.refuse(name, error)


def log_original(
    encoder: Encoder,
    found: Found,
    name: str,
    original: bytes,
    digest: str,
    staged: Set[Path] = frozenset(),
    **facts: Any,
) -> bool:
    """Files with the record that an intercepted tracker's SDK made of them. Return whether they may now be deleted.

    The `staged` ones are the SDK's own copies.
    """
    output = encoder.output
    try:
        checks.check_key(name, output.limits)
        blobs = [output.store_file(file, inner, is_ours=file in staged) for inner, file in found.items()]
        described = OriginalFiles(output.store(original, "record"), digest)
        facts["metadata"] = encoder.to_setting(facts.get("metadata") or {})
        output.write(Files(*output.stamp(), name, blobs, original=described, **facts))
    except Exception as error:  # a file that is missing or unreadable must not end training
        output.refuse(name, error)
        return False
    return output.wait_for_lent(name, blobs)


def _write(
    encoder: Encoder,
    found: Found,
    name: str,
    type: str | None,
    aliases: Any = (),
    metadata: Any = None,
    description: str | None = None,
) -> None:
    output = encoder.output
    if isinstance(aliases, str):
        aliases = [aliases]
    labels = [text.as_text(str(alias)) for alias in aliases or ()]
    facts = encoder.to_setting(dict(config.as_mapping(metadata) or metadata or {}))
    about = description and text.as_text(description[:16_384])
    blobs = [output.store_file(file, inner) for inner, file in found.items()]
    # An artifact is one record, and a plain folder is one for each file.
    contents = [(blob.name, [blob]) for blob in blobs] if type is None else [(name, blobs)]
    for record_name, content in contents:
        record = Files(*output.stamp(), record_name, content, type, labels, facts)
        record.description = about
        output.write(record)
    output.wait_for_lent(name, blobs)


def _walk(path: Path, above: set[Path], left_out: list[str]) -> Iterator[Path]:
    """The readable files under a directory, through links. `above` holds the real places that the walk is inside."""
    try:
        entries = sorted(path.iterdir())
    except OSError as error:
        left_out.append(f"{path} ({error.strerror})")
        return
    for entry in entries:
        try:
            mode = entry.stat().st_mode
            if stat.S_ISREG(mode):
                entry.open("rb").close()
                yield entry
            elif not stat.S_ISDIR(mode):
                left_out.append(f"{entry} (not a regular file)")
            elif (real := entry.resolve()) in above:
                left_out.append(f"{entry} (a link to a directory that holds it)")
            else:
                yield from _walk(entry, above | {real}, left_out)
        except OSError as error:
            left_out.append(f"{entry} ({'a broken link' if isinstance(error, FileNotFoundError) else error.strerror})")
