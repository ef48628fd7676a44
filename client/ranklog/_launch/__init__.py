"""Which launcher started this process, as which rank, and so which run it belongs to."""
