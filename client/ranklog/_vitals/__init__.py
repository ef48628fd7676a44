"""What a rank finds out about its own health: its timers, stack, collectives and memory, and how it crashed."""
