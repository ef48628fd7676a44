"""How the contract suite reads each backend's stand-in, and makes it misbehave.

A new backend needs a class in ADAPTERS, and a fixture of its own name that starts its stand-in and puts the URL and a
key in the lab's environment.
"""

from abc import ABC, abstractmethod

from tests.support.lab import only


class Adapter(ABC):
    exactly_once: bool
    """Otherwise at least once: a page that was taken but not answered arrives again."""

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

    def refuse(self, key):
        """Refuse every request that has a value of this key."""
        self.server.poison = key


class Wandb(Adapter):
    exactly_once = True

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

    def throttle(self, on):
        self.server.fail["file_stream"] = 429 if on else None


class Comet(Adapter):
    exactly_once = False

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

    def throttle(self, on):
        self.server.faults["metric"] = 429 if on else None


class Tiny(Adapter):
    exactly_once = True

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


ADAPTERS = {"wandb": Wandb, "comet": Comet, "tiny": Tiny}
