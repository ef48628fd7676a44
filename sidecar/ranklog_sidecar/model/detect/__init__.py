"""What is wrong with a job, as pure functions over its heartbeats and rows. No I/O, and no clock."""
