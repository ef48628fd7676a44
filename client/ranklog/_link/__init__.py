"""How a process reaches a daemon or starts one, and delivers a spool to it."""
