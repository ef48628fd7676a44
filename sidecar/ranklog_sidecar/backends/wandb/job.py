"""Makes the W&B run describe the job and its nodes. The SDK's public calls would describe the exporter."""

import json
from pathlib import Path
from typing import Any

from ranklog._contract.records import Console

from ...store.journal import Observation
from . import figures
from .sdk import interface_of, proto, upload_now, write_line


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
    if "os" not in facts:  # the machine is withheld, and the script has only given it another name
        del texts["host"]
    record = proto.EnvironmentRecord(writer_id="ranklog", program=program, args=arguments, **texts)
    if "git_commit" in facts:
        record.git.remote_url = str(facts.get("git_remote", ""))
        record.git.commit = str(facts["git_commit"])
    interface_of(run).publish_environment(record)
    if packages := facts.get("packages"):
        path = Path(run.dir) / "requirements.txt"
        path.write_text("".join(f"{package}\n" for package in packages))
        upload_now(run, [path.name])


def send_observation(run: Any, observation: Observation, *, is_plain: bool) -> None:
    """What is `plain` looks as the SDK itself would have sent it, with no word of its rank or host."""
    if isinstance(observation.record, Console):
        line = observation.record.text if is_plain else f"[rank {observation.rank}] {observation.record.text}"
        write_line(run, line, stderr=observation.record.stderr)
        return
    stats = proto.StatsRecord()
    stats.timestamp.FromMicroseconds(int(observation.record.time * 1e6))
    label = "" if is_plain else f"/l:{observation.host}"  # as W&B's shared mode labels nodes
    for name, value in figures.as_wandb_names_them(observation.record.data).items():
        stats.item.add(key=name + label, value_json=json.dumps(value))
    interface_of(run)._publish(proto.Record(stats=stats))
