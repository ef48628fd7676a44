"""Answers questions about runs from their journals, with no daemon."""
