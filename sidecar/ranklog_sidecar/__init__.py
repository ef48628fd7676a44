"""The ranklog daemon and command line. Its modules are internal: use the CLI, the HTTP API or `ranklog`."""
