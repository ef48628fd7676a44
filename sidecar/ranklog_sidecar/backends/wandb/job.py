"""Makes the W&B run describe the job and its nodes. The SDK's public calls would describe the exporter."""

import json
from pathlib import Path
from typing import Any

from wandb.proto import wandb_internal_pb2

from ranklog._contract.records import Console

from ...store.journal import Note

proto: Any = wandb_internal_pb2  # it picks its classes at run time

_NAMES = {"cpu_percent": "cpu", "memory_percent": "memory_percent"}
_GPU_NAMES = {"percent": "gpu", "memory_bytes": "memoryAllocatedBytes", "watts": "powerWatts", "celsius": "temp"}


def settings(facts: dict[str, Any]) -> dict[str, Any]:
    """Those that W&B stores with the run itself. What the job withheld is blank, not the exporter's own."""
    command = facts.get("command") or ["unknown"]
    found = {"host": facts.get("host", "unknown"), "program": command[0]}
    found |= {"git_commit": facts.get("git_commit"), "git_remote_url": facts.get("git_remote")}
    return {name: str(value) for name, value in found.items() if value}


def publish(run: Any, facts: dict[str, Any]) -> None:
    program, *arguments = map(str, facts.get("command") or [""])
    texts = {name: str(facts.get(name, "")) for name in ("os", "python", "host", "user", "executable")}
    texts["username"] = texts.pop("user")
    record = proto.EnvironmentRecord(writer_id="ranklog", program=program, args=arguments, **texts)
    if "git_commit" in facts:
        record.git.commit, record.git.remote_url = str(facts["git_commit"]), str(facts.get("git_remote", ""))
    run._interface.publish_environment(record)
    if packages := facts.get("packages"):
        path = Path(run.dir) / "requirements.txt"
        path.write_text("".join(f"{package}\n" for package in packages))
        run.save(path, base_path=run.dir, policy="now")


def send_note(run: Any, note: Note) -> None:
    if isinstance(note.record, Console):
        run.write_logs(f"[rank {note.rank}] {note.record.text}")
        return
    stats = proto.StatsRecord()
    stats.timestamp.FromMicroseconds(int(note.record.time * 1e6))
    for name, value in note.record.data.items():
        device, _, figure = name.rpartition(".")
        key = f"{device}.{_GPU_NAMES.get(figure, figure)}" if device else _NAMES.get(name, name)
        stats.item.add(key=f"{key}/l:{note.host}", value_json=json.dumps(value))  # as W&B's shared mode labels nodes
    run._interface._publish(proto.Record(stats=stats))
