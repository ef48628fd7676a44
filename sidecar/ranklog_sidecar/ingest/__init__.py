"""Reads a writer's batch, and commits what follows from it."""
