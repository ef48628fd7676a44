"""Read a Comet offline archive back (comet_ml 3.59.1), with the standard library only.

`path` is a finished .zip, or the temporary directory that a killed process left.
"""

import json
import zipfile
from pathlib import Path


def _read(path, member):
    if Path(path).is_dir():
        return (Path(path) / member).read_text(encoding="utf-8")
    with zipfile.ZipFile(path) as archive:
        return archive.read(member).decode()


def read_messages(path, kind=None) -> list[dict]:
    """Messages ({"type", "payload"}) in logging order; a torn last line is left out."""
    messages = map(json.loads, _read(path, "messages.json").split("\n")[:-1])
    return [m for m in messages if kind in (None, m["type"])]


def read_metrics(path) -> list[dict]:
    """One dict per point. Non-finite values are the strings "NaN", "Infinity", "-Infinity"."""
    return [
        {
            "name": p["metric"]["metricName"],
            "value": p["metric"]["metricValue"],
            "step": p["metric"].get("step"),
            "epoch": p["metric"].get("epoch"),
            "context": p.get("context"),
            "timestamp_ms": p["local_timestamp"],
        }
        for p in (m["payload"] for m in read_messages(path, "metric_msg"))
    ]


def read_params(path) -> dict:
    """The last value of each parameter, the SDK's own curr_step and curr_epoch included."""
    payloads = (m["payload"] for m in read_messages(path, "parameter_msg"))
    return {p["paramName"]: p["paramValue"] for p in (x.get("param") or x["params"] for x in payloads)}


def read_status(path) -> dict:
    """Key, tags, times, resume strategy and customer_error_*; finished archives only."""
    return json.loads(_read(path, "experiment.json"))
