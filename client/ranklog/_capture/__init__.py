"""What a rank records unasked: a description of the job, its console, and its node's load."""
