"""Finds where a rank's time goes, for `ranklog report`: by samples of its stack, and by a few exact marks."""
