"""Reads stored runs, for notebooks and scripts that have none open."""
