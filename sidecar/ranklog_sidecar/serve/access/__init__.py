"""Who may do what on a shared daemon: sign-ins, quotas, and the tokens of a job's other nodes."""
