"""Follows the log of the SDK's uploader, which tells nowhere else what became of an upload."""

import re
from collections.abc import Callable
from pathlib import Path

from ..interface import REFUSALS, BackendError, BusyError, RejectedError, explain_status


class SdkLog:
    """Reads on from where it last stopped."""

    def __init__(self, path: Path, leave_out: Callable[[str, str], None]) -> None:
        self.rows = 0
        """How many rows the server has answered with a 200."""
        self.file_trouble: str | None = None
        """Why an upload failed that is worth another try."""
        self._path = path
        self._leave_out = leave_out
        self._offset = self._in_flight = 0

    def read(self) -> BusyError | None:
        """Raise what has ended the upload of rows, and return what the SDK retries."""
        with self._path.open("rb") as file:
            file.seek(self._offset)
            text = file.read().rpartition(b"\n")[0]
        self._offset += len(text)
        trouble = None
        for line in text.decode(errors="replace").splitlines():
            found = re.search(r'(?:"status":|failed to upload: (?:status: )?)"?(\d{3})', line)
            status = int(found[1]) if found else None
            if '"msg":"filestream: sending request"' in line:
                rows = re.search(r'"history_lines":(\d+)', line)
                self._in_flight = int(rows[1]) if rows else 0
            elif '"msg":"filestream: request sent"' in line and status == 200:
                self.rows = self.rows + self._in_flight
                self._in_flight = 0
                trouble = None
            elif "filestream: fatal error" in line:
                message = explain_status("W&B", status) if status else f"W&B's upload stopped: {line[:300]}"
                raise RejectedError(message, can_go_on=False) if status in REFUSALS else BackendError(message)
            elif '"level":"ERROR' in line and "file transfer" in line and "upload" in line:
                message = explain_status("W&B", status) if status else f"W&B refused a file: {line[:300]}"
                if status in REFUSALS:
                    name = re.search(r"Name: (.*?), Url", line)
                    self._leave_out(name[1] if name else "a file", message)
                else:
                    self.file_trouble = f"files must wait: {message}"
            elif "retrying" in line and "file_stream" in line:
                message = explain_status("W&B", status) if status else "W&B does not answer the upload"
                trouble = BusyError(message, throttled=status == 429, retry_after=0.5)
        return trouble


def tells_of_deletion(directory: Path) -> bool:
    """The SDK retries that refusal until its time is up."""
    logs = directory.glob("wandb/run-*/logs/debug-internal.log")
    return any(b"previously created and deleted" in log.read_bytes() for log in logs)
