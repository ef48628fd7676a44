"""The commands that get runs to their backends, and check that they have arrived."""
