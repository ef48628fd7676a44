"""Comet, through its SDK."""

from .backend import check_key, make

__all__ = ["check_key", "make"]
