"""The listeners. Each authenticates a request and hands it to the service."""
