"""Sends a run to an MLflow tracking server."""
