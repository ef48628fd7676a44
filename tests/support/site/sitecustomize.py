"""Spares a test's process that imports torch most of its garbage collection: a fifth of its import and its exit."""

import sys


class Watcher:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name == "torch":
            import atexit
            import gc

            gc.set_threshold(1_000_000)
            atexit.register(gc.freeze)


sys.meta_path.insert(0, Watcher)
