"""W&B, through its SDK."""
