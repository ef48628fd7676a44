"""An exporter's environment: nothing of any job's, and every unasked-for connection of the SDKs off."""

import os
import site
from pathlib import Path

from ranklog import Backend

_KEPT = {
    "PATH", "LANG", "TZ", "TMPDIR", "LD_LIBRARY_PATH", "SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY",
}  # fmt: skip


def for_exporter(home: Path, backend: Backend) -> dict[str, str]:
    kept = {
        name: value for name, value in os.environ.items() if name.upper() in _KEPT or name.startswith(("LC_", "PYTHON"))
    }
    kept["PYTHONUTF8"] = "1"  # the SDKs write users' text and file names in the default encoding
    # With another HOME, Python would look for `pip install --user` packages elsewhere.
    return {**kept, **backend.environment, "HOME": str(home), "PYTHONUSERBASE": site.getuserbase()}
