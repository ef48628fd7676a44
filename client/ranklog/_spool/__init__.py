"""Records on disk, where they wait for the daemon."""
