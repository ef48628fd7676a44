"""What the benchmarks share: each tracker as a script's first lines, and stand-in servers for it to talk to."""

from __future__ import annotations

import contextlib
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tests.standins import comet_server, wandb_server
from tests.support.lab import COMET_KEY, NO_EXIT_WAIT, WANDB_KEY, Lab

# Each defines log(data, step=...) and finish(). The SDKs keep their defaults, but for what would
# probe the machine or reach the internet.
OPEN = {
    "ranklog": """
import ranklog
run = ranklog.init("bench", backends=os.environ.get("BACKENDS", "none"), world_size=1)
log, finish = run.log, run.finish
""",
    "wandb": """
import wandb
run = wandb.init(project="bench", settings=wandb.Settings(x_disable_stats=True))
log, finish = run.log, run.finish
""",
    "comet": """
import comet_ml
run = comet_ml.start(project="bench", experiment_config=comet_ml.ExperimentConfig(log_env_details=False))
log, finish = run.log_metrics, run.end
""",
    "trackio": """
import trackio
run = trackio.init(project="bench", auto_log_cpu=False, auto_log_gpu=False)
log, finish = run.log, run.finish
""",
}


@contextlib.contextmanager
def rig() -> Iterator[tuple[Lab, wandb_server.StandIn, comet_server.StandIn]]:
    with (
        tempfile.TemporaryDirectory() as directory,
        wandb_server.StandIn() as wandb,
        comet_server.StandIn(api_key=COMET_KEY) as comet,
    ):
        lab = Lab(Path(directory))
        lab.env |= {"WANDB_BASE_URL": wandb.url, "WANDB_API_KEY": WANDB_KEY}
        lab.env |= {"COMET_URL_OVERRIDE": comet.url, "COMET_API_KEY": COMET_KEY}
        lab.env |= {"HF_HUB_DISABLE_TELEMETRY": "1", "GRADIO_ANALYTICS_ENABLED": "False"}
        lab.env |= {"TRACKIO_DIR": f"{directory}/trackio"} | NO_EXIT_WAIT
        for name in ("RANKLOG_GRACE", "RANKLOG_CAPTURE"):  # the tests' shortcuts; ranklog keeps its defaults too
            del lab.env[name]
        try:
            yield lab, wandb, comet
        finally:
            lab.close()


def peak_megabytes(pid: int) -> float:
    found = re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    assert found
    return int(found[1]) * 1024 / 1e6
