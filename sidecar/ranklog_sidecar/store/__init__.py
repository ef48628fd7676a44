"""The daemon's files: each run's journal and directory, snapshots, and the accounts."""
