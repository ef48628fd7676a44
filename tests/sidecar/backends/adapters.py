"""How the contract suite reads each backend's stand-in, and makes it misbehave.

A new backend needs a class in ADAPTERS, and a fixture of its own name that starts its stand-in and puts the URL and a
key in the lab's environment.
"""

import tempfile
from abc import ABC, abstractmethod

from tests.support.lab import only


class Adapter(ABC):
    by_step = False
    """It orders a series by step, and not by arrival."""

    def __init__(self, server):
        self.server = server

    @abstractmethod
    def stages(self, route, body):
        """Which of "open", "rows" and "close" a request is."""

    @abstractmethod
    def series(self, key):
        """(step, value) in the order of arrival, with every repeat."""

    @abstractmethod
    def description(self):
        """The run's name and config."""

    @abstractmethod
    def ending(self):
        """The state and the cause of a failure, or None while the run is open."""

    @abstractmethod
    def throttle(self, on):
        """Answer rows with a 429, or stop doing so."""

    def paths(self):
        """Of all that was uploaded."""
        return []

    def refuse(self, key):
        """Refuse every request that has a value of this key."""
        self.server.poison = key


class Wandb(Adapter):
    def stages(self, route, body):
        rows = "wandb-history.jsonl" in body.get("files", {})
        return {"open": route == "UpsertBucket", "rows": rows, "close": body.get("complete")}

    def series(self, key):
        return only(self.server.runs).series(key)

    def description(self):
        run = only(self.server.runs)
        return run.fields["displayName"], run.config

    def ending(self):
        run = only(self.server.runs)
        if run.exit_code:
            return run.summary["ranklog/state"], run.summary["ranklog/failure"]
        return None if run.exit_code is None else ("finished", None)

    def paths(self):
        return [*only(self.server.runs).files, *(path for each in self.server.artifacts for path in each["files"])]

    def throttle(self, on):
        self.server.fail["file_stream"] = 429 if on else None


class Comet(Adapter):
    def stages(self, route, body):
        rows = route == "batch/logger/experiment/metric"
        return {"open": route == "logger/add/run", "rows": rows, "close": body.get("is_alive") is False}

    def series(self, key):
        return only(self.server.experiments).series(key)

    def description(self):
        experiment = only(self.server.experiments)
        return experiment.others["Name"], experiment.params

    def ending(self):
        experiment = only(self.server.experiments)
        if experiment.crashed:
            return experiment.others["ranklog/state"], experiment.error
        told = any("hasCrashed" in body for _, body in experiment.writes)
        return ("finished", None) if told and not experiment.alive else None

    def paths(self):
        return [upload["fileName"] for upload in only(self.server.experiments).uploads if "fileName" in upload]

    def throttle(self, on):
        self.server.faults["metric"] = 429 if on else None


class Mlflow(Adapter):
    def stages(self, route, body):
        return {"open": route == "runs/create", "rows": "metrics" in body, "close": "end_time" in body}

    def series(self, key):
        if numbers := self.server.series(key):
            return numbers
        with tempfile.TemporaryDirectory() as folder:
            texts = {name.removeprefix(f"text/{key}/"): data for name, data in self.server.files(folder).items()}
        return sorted((int(name.removesuffix(".txt")), data.decode()) for name, data in texts.items())

    def description(self):
        run = self.server.run
        return run.info.run_name, run.data.params

    def ending(self):
        run = self.server.run
        state = {"RUNNING": None, "FINISHED": "finished", "FAILED": "failed", "KILLED": "crashed"}[run.info.status]
        return state and (state, None if state == "finished" else run.data.tags["ranklog.failure"])

    def paths(self):
        with tempfile.TemporaryDirectory() as folder:
            return list(self.server.files(folder))

    def throttle(self, on):
        self.server.fail = 429 if on else None


class TensorBoard:
    """It has no server, so nothing throttles it or loses a request. test_tensorboard.py has its refusals and kills."""

    by_step = True

    def __init__(self, files):
        self._files = files

    def series(self, key):
        return self._files.tensors(key) or self._files.texts(f"{key}/text_summary")

    def description(self):
        return self._files.session()

    def ending(self):
        state, _, cause = only(self._files.texts("ranklog/state"))[1].partition(": ")
        return state, cause or None


class Tiny(Adapter):
    def stages(self, route, body):
        return {route: True}

    def series(self, key):
        return only(self.server.runs).series(key)

    def description(self):
        fields = only(self.server.runs).fields
        return fields["name"], fields["config"]

    def ending(self):
        fields = only(self.server.runs).fields
        return (fields["state"], fields["cause"]) if "state" in fields else None

    def throttle(self, on):
        self.server.fail["rows"] = 429 if on else None


ADAPTERS = {"wandb": Wandb, "comet": Comet, "mlflow": Mlflow, "tensorboard": TensorBoard, "tiny": Tiny}
