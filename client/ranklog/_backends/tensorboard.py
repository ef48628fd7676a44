"""TensorBoard: the directory for its event files."""

import os

from .._base import Setting, env
from .backend import Backend
from .settings_files import Settings


class TensorBoard(Backend):
    """The backend `tensorboard`."""

    connection = offline_connection = "ranklog_sidecar.backends.tensorboard.connection:TensorBoard"
    url_variable = "RANKLOG_TENSORBOARD_DIR"
    sdk = "tensorboard"
    writes_files = True

    def settings(self) -> Settings:
        directory = os.path.expanduser(env.text(self.url_variable) or "tb_logs")
        return {"url": Setting(os.path.abspath(directory), self.url_variable)}
