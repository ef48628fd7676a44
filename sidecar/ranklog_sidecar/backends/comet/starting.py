"""Opens a run's experiment with Comet's SDK."""

import os
from typing import Any

import comet_ml

from ..interface import Target
from .keys import experiment_key


def configure_sdk(target: Target) -> None:
    if target.destination.url:
        os.environ["COMET_URL_OVERRIDE"] = target.destination.url
    os.environ["COMET_HTTP_SESSION_RETRY_TOTAL"] = "0"  # it would repeat a POST whose reply was lost


def start(target: Target) -> Any:
    configure_sdk(target)
    # All of these would describe the exporter, and not the job.
    config = comet_ml.ExperimentConfig(
        log_code=False,
        log_graph=False,
        parse_args=False,
        log_git_metadata=False,
        log_git_patch=False,
        log_env_details=False,
        auto_output_logging=False,
        auto_log_co2=False,
        display_summary_level=0,
        offline_directory=str(target.directory),
    )
    experiment = comet_ml.start(
        api_key=target.key,
        workspace=target.destination.owner,
        project=target.project,
        experiment_key=experiment_key(target),
        mode="get_or_create",
        online=not target.destination.offline,
        experiment_config=config,
    )
    experiment._log_metric = lambda *_, **__: None  # end() would log this process's duration as the run's
    return experiment
