"""The daemon: its life, its listeners, the web page, and who may do what."""
