"""Gathers the ranks' values at each step, and makes rows of them."""
