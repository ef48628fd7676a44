"""Accounts for a run's time, and says what to try next. No I/O."""
