"""`python -m ranklog_sidecar` is the `ranklog` command."""

from .cli import main

main()
