"""Feeds a run's heartbeats and rows to the detectors, and keeps their alerts."""
