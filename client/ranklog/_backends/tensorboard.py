"""TensorBoard: the directory for its event files."""

import os

from . import carried
from .backend import Backend


class TensorBoard(Backend):
    """The backend `tensorboard`. It has a key only for a bucket, and that holds the job's sign-in."""

    connection = offline_connection = "ranklog_sidecar.backends.tensorboard.connection:TensorBoard"
    url_variable = "RANKLOG_TENSORBOARD_DIR"
    sdk = "tensorboard"
    writes_files = True

    def resolved(self, settings: dict[str, str]) -> dict[str, str]:
        if (url := settings.get("url")) is None:
            return settings | {"directory": os.getcwd()}
        if not is_remote(url):
            return settings | {"url": os.path.abspath(os.path.expanduser(url))}
        return settings | {"key": carried.pack(carried.from_this_job(carried.CLOUDS))}

    def key_for_account(self, key: str) -> None:
        """A lab's daemon writes only to its own directory."""


def is_remote(directory: str) -> bool:
    """As TensorBoard tells it."""
    return "://" in directory
