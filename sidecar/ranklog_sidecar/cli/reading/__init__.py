"""The commands that tell about runs, and change nothing."""
