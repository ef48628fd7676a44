"""Sends a run to an MLflow server, database or folder, through MLflow's own client."""
