"""A pickled `ranklog.spawn`, or its error, names these."""

from ranklog._run.spawning import UnpicklableError, spawn, why_unpicklable
