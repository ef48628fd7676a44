"""The script keeps W&B's own `Run`. These modules take the place of the service beneath it."""
