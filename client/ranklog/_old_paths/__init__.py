"""Modules that older pickles and running jobs name. Each file here is imported as `ranklog.NAME`, and forwards."""
