"""The commands that look after a home: its daemon, its accounts and its stored runs."""
