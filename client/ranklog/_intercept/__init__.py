"""Runs scripts that were written for W&B, Comet or TensorBoard through the sidecar, unchanged."""
