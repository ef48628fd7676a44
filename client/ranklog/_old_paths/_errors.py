"""Pickled exceptions, and media that holds one, name these."""

from ranklog._base.errors import RanklogError, RefusedError, UnloggableError, UnreachableError
