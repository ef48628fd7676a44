"""The web page: its files, and the routes that only it uses. They are no public API."""
