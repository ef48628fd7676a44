"""What the client and the daemon must agree on: messages, records and limits."""
