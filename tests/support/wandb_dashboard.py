"""What W&B would show of a run, to compare a script under the real SDK with the same one intercepted."""

import hashlib
import json
import sys

# The real SDK would otherwise ask for a cloud's metadata.
QUIET = {"WANDB_X_DISABLE_STATS": "true", "WANDB__DISABLE_STATS": "true"}

_MADE_UP = "path", "artifact_path", "_latest_artifact_path"
_OF_THE_SDK = "visualize", "mask/", "bounding_box/"


def both_ways(lab, source, *args):
    """The script's first argument is the run's id, "real" and then "ours". Return what it has reported each time."""
    script = lab.unchanged(source)
    real = lab.start(sys.executable, script, "real", *args, WANDB_DATA_DIR=lab.path / "real", **QUIET).wait()
    return real.reports, lab.intercepted(script, "ours", *args, WANDB_DATA_DIR=lab.path / "ours").wait().reports


def dashboard(server, id):
    run = server.runs[id]
    labels = ("project", "entity", "displayName", "tags", "groupName", "jobType", "notes")
    metrics = run.config["_wandb"].get("m", [])
    names = [metric.get("1") or metric["2"] for metric in metrics]
    artifacts = [each for each in server.artifacts if each["runName"] == id and each["artifactTypeName"] != "run_table"]
    alerts = [alert for alert in run.alerts if alert["title"] != "ranklog: non_finite"]
    return {
        "labels": {label: run.fields.get(label) for label in labels},
        "config": {key: value for key, value in run.config.items() if not key.startswith("_")},
        "rows": [values_of(row, run) for row in run.received],
        "summary": values_of({key: value for key, value in run.summary.items() if key != "ranklog/alerts"}, run),
        "metrics": {
            name: (m.get("5") and names[m["5"] - 1], m.get("6"), m.get("7"))
            for name, m in zip(names, metrics, strict=True)
        },
        "charts": {key: value for key, value in run.config["_wandb"].items() if key.startswith(_OF_THE_SDK)},
        "files": {name: run.files.get(name) for name in ("out/log.txt", "model.bin", "unsaved.bin")},
        "artifacts": sorted(map(_artifact, artifacts)),
        "alerts": [(alert["title"], alert["text"], alert["severity"]) for alert in alerts],
        "exit code": run.exit_code,
    }


def values_of(row, run):
    """As JSON, in which True is not 1 and NaN equals itself."""
    kept = {key: value for key, value in row.items() if key == "_step" or not key.startswith("_")}
    return {key: json.dumps(_by_content(value, run), sort_keys=True) for key, value in kept.items()}


def _by_content(value, run):
    """A medium's path is made up, so what has been uploaded there stands for it."""
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if not isinstance(value, dict):
        return value
    found = {key: _by_content(item, run) for key, item in value.items() if key not in _MADE_UP}
    return found | ({"uploaded": hashlib.sha256(run.files[value["path"]]).hexdigest()} if "path" in value else {})


def _artifact(made):
    facts = ("artifactCollectionName", "artifactTypeName", "description", "metadata", "ttlDurationSeconds")
    files = sorted(item for item in made["files"].items() if item[0] != "wandb_manifest.json")
    return *(made.get(fact) for fact in facts), sorted(alias["alias"] for alias in made["aliases"]), files
