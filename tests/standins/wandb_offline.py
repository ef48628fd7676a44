"""Read a W&B transaction log (run-<id>.wandb) without starting wandb-core.

Layout: a 7-byte header, then LevelDB-style 32 KiB blocks of checksummed fragments that
join into `Record` protobufs. A torn tail (killed writer) ends the read; a bad checksum raises.
"""

import json
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path

from wandb.proto.wandb_internal_pb2 import Record

BLOCK = 32 * 1024
FRAGMENT = struct.Struct("<IHB")  # crc32, length, kind
FULL, LAST = 1, 4


def read_records(path: str | Path) -> Iterator[Record]:
    """Yield each complete record of a .wandb file, or of the only one under a directory."""
    path = Path(path)
    if path.is_dir():
        (path,) = {p.resolve() for p in path.rglob("run-*.wandb")}
    data = path.read_bytes()
    if data and not data.startswith(b":W&B"):
        raise ValueError(f"{path} is not a W&B transaction log")
    pos, pending = 7, b""
    while True:
        if (room := BLOCK - pos % BLOCK) < FRAGMENT.size:
            pos += room
        if pos + FRAGMENT.size > len(data):
            return
        crc, length, kind = FRAGMENT.unpack_from(data, pos)
        pos += FRAGMENT.size + length
        if pos > len(data):
            return
        body = data[pos - length : pos]
        if zlib.crc32(bytes([kind]) + body) != crc:
            raise ValueError(f"{path}: bad checksum before byte {pos}")
        pending += body
        if kind in (FULL, LAST):
            yield Record.FromString(pending)
            pending = b""


def _merge(target: dict, items) -> dict:
    for item in items:
        *parents, leaf = item.nested_key or [item.key]
        node = target
        for name in parents:
            node = node.setdefault(name, {})
        node[leaf] = json.loads(item.value_json)
    return target


def read_run(path: str | Path) -> dict:
    """Return id, history, config, summary and exit_code (None if the run never finished).

    The summary is rebuilt as "last value wins"; define_metric aggregates and deletions are not applied.
    """
    run = {"id": None, "history": [], "config": {}, "summary": {}, "exit_code": None}
    for record in read_records(path):
        match record.WhichOneof("record_type"):
            case "run":
                run["id"] = record.run.run_id
                _merge(run["config"], record.run.config.update)
            case "config":
                _merge(run["config"], record.config.update)
            case "history":
                run["history"].append(_merge({}, record.history.item))
                _merge(run["summary"], record.history.item)
            case "summary":
                _merge(run["summary"], record.summary.update)
            case "exit":
                run["exit_code"] = record.exit.exit_code
    return run


def read_history(path: str | Path) -> list[dict]:
    """Return the history rows in the order they were committed."""
    return read_run(path)["history"]
