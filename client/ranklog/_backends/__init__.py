"""What a job knows of each backend: its options, keys and rules. No SDK is imported here."""
