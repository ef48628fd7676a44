"""A checkpoint that holds `run.config` or `run.summary` names these."""

from ranklog._run.mappings import Config, Summary
