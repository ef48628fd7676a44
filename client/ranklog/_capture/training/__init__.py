"""Gathers the evidence for `diverged`, `same_data` and `same_order`. Only `outlet` is imported before torch is."""
