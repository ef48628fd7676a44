"""The commands that start a job, and watch it from outside."""
