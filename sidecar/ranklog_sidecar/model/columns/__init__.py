"""Numbers as arrays. NumPy takes long to load, so the rest of the code imports this only once a run has many."""
