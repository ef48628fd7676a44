"""Tells a person of a run's trouble. It shares the keys and the supervisor with backends, and is none."""
