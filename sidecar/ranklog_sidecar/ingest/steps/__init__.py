"""Gives each call its step, by ranklog's own rule or by W&B's."""
