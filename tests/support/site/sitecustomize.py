"""Spares a test's process the parts of its imports that no test needs."""

import sys


class Watcher:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name == "torch":
            collect_less_garbage()
        elif name == "torchmetrics":
            hide_from_lightning("scipy", "transformers", "matplotlib")
        elif name == "catalyst":  # it imports every tracker that it finds
            sys.modules.update(mlflow=None, optuna=None)


def collect_less_garbage():
    """That is a fifth of torch's import and of its exit."""
    import atexit
    import gc

    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)


def hide_from_lightning(*packages):
    """Its metrics import these wherever they are installed, which doubles its own import."""
    from lightning_utilities.core import imports

    available, requirement_is_met = imports.package_available, imports.RequirementCache.__bool__
    imports.package_available = lambda name: name not in packages and available(name)
    imports.RequirementCache.__bool__ = lambda self: (
        not (self.requirement or "").startswith(packages) and requirement_is_met(self)
    )


sys.meta_path.insert(0, Watcher)
