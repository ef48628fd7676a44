"""A real gloo job with a planted fault, and no more of ranklog than init(). The tests and a benchmark share it."""

import json
import sys
from pathlib import Path

from tests.support.lab import free_port

SCRIPT = Path(__file__).with_name("planted_job.py")
SOON = {"RANKLOG_STALLED_AFTER": 3, "RANKLOG_SILENT_AFTER": 8}


def variables(fault, rank=1, size=4, **plan):
    plan = {"fault": fault, "rank": rank, "size": size, "step": 40, "steps": 50, "seed": 0} | plan
    return SOON | {"PLAN": json.dumps(plan)}


def start(lab, fault, *, wrapper=(), env=None, **plan):
    meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    return lab.start(*wrapper, sys.executable, SCRIPT, **meeting | variables(fault, **plan) | (env or {}))


def line_of(text):
    number = next(number for number, line in enumerate(SCRIPT.read_text().splitlines(), 1) if text in line)
    return f"{SCRIPT.name}:{number}"
