"""Spares a test's process the parts of its imports that no test needs."""

import atexit
import gc
import sys


class Watcher:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name == "torch":
            gc.set_threshold(1_000_000)
        elif name == "torchmetrics":
            hide_from_lightning("scipy", "transformers", "matplotlib")
        elif name == "catalyst":  # it imports every tracker that it finds
            sys.modules.update(mlflow=None, optuna=None)


def hide_from_lightning(*packages):
    """Its metrics import these wherever they are installed, which doubles its own import."""
    from lightning_utilities.core import imports

    available, requirement_is_met = imports.package_available, imports.RequirementCache.__bool__
    imports.package_available = lambda name: name not in packages and available(name)
    imports.RequirementCache.__bool__ = lambda self: (
        not (self.requirement or "").startswith(packages) and requirement_is_met(self)
    )


# Collecting garbage is a quarter of an import, and much of an exit.
gc.set_threshold(50_000)
atexit.register(gc.freeze)
sys.meta_path.insert(0, Watcher)
