"""Writes a run as TensorBoard's event files."""
