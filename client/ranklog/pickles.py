"""The names that pickles refer to, beside those of `ranklog` itself. They never change."""

from ._intercept.wandb_run import wandb_attach_id

__all__ = ["wandb_attach_id"]
