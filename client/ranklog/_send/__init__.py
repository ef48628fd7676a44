"""One live writer, and the thread that keeps its spool flowing."""
