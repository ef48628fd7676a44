"""An exporter's environment: nothing of any job's, and every unasked-for connection of the SDKs off."""

import os
import site
from collections.abc import Mapping
from pathlib import Path

from ..backends.owner import OWNERS_HOME, OWNERS_UMASK

_KEPT = {
    "PATH", "LANG", "TZ", "TMPDIR", "LD_LIBRARY_PATH", "SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY",
}  # fmt: skip


def make_files_private() -> None:
    """Set the daemon's umask. Exporters are told the one before, for what they write where the user's others read."""
    os.environ[OWNERS_UMASK] = str(os.umask(0o077))


def for_exporter(home: Path, backends_own: Mapping[str, str]) -> dict[str, str]:
    kept = {
        name: value for name, value in os.environ.items() if name.upper() in _KEPT or name.startswith(("LC_", "PYTHON"))
    }
    kept["PYTHONUTF8"] = "1"  # the SDKs write users' text and file names in the default encoding
    kept[OWNERS_HOME] = os.path.expanduser("~")
    kept[OWNERS_UMASK] = os.environ.get(OWNERS_UMASK, str(0o077))
    # With another HOME, Python would look for `pip install --user` packages elsewhere.
    return {**kept, **backends_own, "HOME": str(home), "PYTHONUSERBASE": site.getuserbase()}
