"""From what a user passes to `log()`, such as tensors, media, files and configs, to a record."""
