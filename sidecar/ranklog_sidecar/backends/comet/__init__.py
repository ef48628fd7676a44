"""Comet, through its SDK."""
