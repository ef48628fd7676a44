"""A run's files and artifacts as readers see them: each with its version, step and hash."""

import hashlib
import os
from pathlib import Path

import msgspec

from ranklog._base import RefusedError
from ranklog._contract.records import Blob, Files
from ranklog._contract.views import FileView

from ..model import saves
from ..model.roster import Roster
from ..store import RunDir
from ..store.file_cache import Holdings
from ..store.journal import Journal, StoredFiles
from ..store.progress import Progress


def listed(journal: Journal) -> list[StoredFiles]:
    """In the order in which readers see them."""
    return saves.in_call_order(journal.files_after(0))


def of_files(journal: Journal, roster: Roster) -> list[FileView]:
    views = []
    newest: dict[tuple[str, bool, int | None], tuple[int, list[Blob]]] = {}
    items = listed(journal)
    offsets = {msgspec.msgpack.decode(each.value) for each in journal.settings("offset")} if items else set()
    for item in items:
        record = item.record
        name = record.name, record.type is None, item.rank if item.contested else None
        version, content = newest.get(name, (-1, []))
        if content != record.files:
            version += 1
        newest[name] = version, record.files
        view = FileView(
            name=record.name,
            type=record.type,
            rank=item.rank,
            size=sum(blob.size for blob in record.files),
            version=version,
            aliases=record.aliases,
            step=_step(journal, roster, item, offsets),
            sha256=_sha256(record.files),
            metadata=record.metadata,
        )
        views.append(view)
    return views


def find(journal: Journal, roster: Roster, name: str, version: int | str | None) -> list[Blob]:
    """An artifact's files, one file, or the newest of each file under a directory. Of several ranks', the first's."""
    known = [
        (view, item)
        for view, item in zip(of_files(journal, roster), listed(journal), strict=True)
        if not item.contested
    ]
    named = [(view, item) for view, item in known if view.name == name]
    if chosen := [
        item for view, item in named if version in (None, "latest", view.version, f"v{view.version}", *view.aliases)
    ]:
        return chosen[-1].record.files
    if named:
        raise RefusedError(f"{name!r} has no version {version!r}; its newest is {named[-1][0].version}", "not_found")
    inside = {
        view.name: item.record.files[0]
        for view, item in known
        if view.type is None and view.name.startswith(f"{name}/")
    }
    if inside and version is None:
        return list(inside.values())
    names = ", ".join(map(repr, list(dict.fromkeys(view.name for view, _ in known))[:20]))
    raise RefusedError(f"the run has no file {name!r}" + (f"; it has {names}" if names else ""), "not_found")


def content_path(run: RunDir, sha256: str) -> Path:
    _require_content(run, sha256)
    return run.blobs.checked(sha256)


def chunk(run: RunDir, sha256: str, offset: int) -> bytes:
    """Whoever puts the chunks together checks the hash."""
    _require_content(run, sha256)
    with run.blobs.path(sha256).open("rb") as file:
        return os.pread(file.fileno(), 2**21, offset)


def _require_content(run: RunDir, sha256: str) -> None:
    if run.blobs.has(sha256):
        return
    if run.blobs.is_lent(sha256):
        raise RefusedError("there was no room for a copy of that file, and it has been removed since", "not_found")
    if not run.blobs.is_confirmed(sha256):
        raise RefusedError("the run does not hold that file's content", "not_found")
    holders = [each for each in Progress.of_backends(run, run.state()) if each.files_confirmed]
    why = "that file is no longer kept here (RANKLOG_FILE_CACHE)"
    with run.reading() as journal:
        records = [item.record for item in journal.files_after(0)]
    place = ""
    if _is_written_over(records, sha256):
        place = f", under {saves.EARLIER_FILES}/"
        keep_versions = [each for each in holders if Holdings.of(each).keeps_file_versions]
        holders = keep_versions or [each for each in holders if each.gives_files_back]  # their exporters set it aside
        if not holders:
            raise RefusedError(f"{why}, and a later version takes its place at the backends", "not_found")
    sent_to = " and ".join(f"{each.backend} at {each.url}" for each in holders if each.url) or "the backends"
    raise RefusedError(f"{why}. It was sent to {sent_to}; download it from there{place}", "not_found")


def _is_written_over(records: list[Files], sha256: str) -> bool:
    """Whether this content was only saved as plain files, each of whose names has other content by now."""
    newest = {record.name: record for record in records if record.type is None}
    artifacts = [record for record in records if record.type is not None]
    return all(blob.sha256 != sha256 for record in (*artifacts, *newest.values()) for blob in record.content)


def _step(journal: Journal, roster: Roster, item: StoredFiles, offsets: set[int]) -> int | None:
    """A resumed run moves counted steps on by an offset, and the file may have noted its step before the move."""
    step = item.record.step
    if step is None or not any(offsets):
        return step
    writers = [number for number, writer in roster.writers.items() if writer.hello.rank == item.rank]
    found = journal.points_at({step + offset for offset in (0, *offsets)}, writers)
    before = [(point.time, at) for at, points in found for point in points if point.time <= item.record.time]
    return max(before)[1] if before else step


def _sha256(files: list[Blob]) -> str:
    if len(files) == 1:
        return files[0].sha256
    listing = "".join(f"{blob.sha256}  {blob.name}\n" for blob in sorted(files, key=lambda blob: blob.name))
    return hashlib.sha256(listing.encode()).hexdigest()
