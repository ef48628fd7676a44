"""Spares the frameworks' imports, and Python's exit, most of their garbage collection: a quarter of their time."""

import atexit
import gc

gc.set_threshold(1_000_000)
atexit.register(gc.freeze)
