"""W&B, through its SDK."""

from .backend import make

__all__ = ["make"]
