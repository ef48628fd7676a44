"""Says what takes the disk in a home."""

from collections import Counter

from rich.filesize import decimal

from ranklog._base import Home

from ...store import Store, disk_bytes, file_cache

_MOST_NAMED = 3


def describe(home: Home) -> list[str]:
    by_run: Counter[str] = Counter()
    files = 0
    for run in Store(home).own():
        by_run[run.id] += disk_bytes(run.path)
        files += disk_bytes(run.blobs.directory)
    cached = sum(each.size for each in file_cache.contents(home.runs))
    sizes = {
        "journals and exporters' files": by_run.total() - files,
        "media, and files that no backend has confirmed": max(0, files - cached),
        "cached files (RANKLOG_FILE_CACHE)": cached,
        "spools": disk_bytes(home.spools),
    }
    lines = [f"{decimal(size)} in {what}" for what, size in sizes.items() if size]
    if largest := ", ".join(f"{id} ({decimal(size)})" for id, size in by_run.most_common(_MOST_NAMED)):
        lines.append(f"the largest runs: {largest}")
    return lines
