"""Pure decisions, with no I/O and no clock: reduction, attempts, blame and alerts."""
