"""What ranks and the daemon know of a backend without importing its SDK."""

from collections.abc import Mapping

from .._base import Setting, env
from .._contract.protocol import RunSpec


class Backend:
    """Describes one backend. A package names its subclass in the entry point group `ranklog.backends`."""

    connection: str
    """MODULE:CLASS of its `Connection`. Only an exporter imports that, so it may import an SDK."""
    offline_connection: str | None = None
    """The one that builds files for an offline run. With none, such a run waits for `ranklog sync`."""
    answerer: str | None = None
    """MODULE:FUNCTION that puts an intercepted script's questions to the vendor. It runs in the daemon, with no SDK."""
    key_variable: str | None = None
    """Where a job has its API key. With none, the backend needs no key."""
    url_variable: str | None = None
    cloud_urls: tuple[str, ...] = ()
    """Where it sends when no URL is given. A lab's daemon holds these against its allowed URLs."""
    environment: Mapping[str, str] = {}
    """Set before the SDK is imported, such as to switch its telemetry off."""
    unused_modules: tuple[str, ...] = ()
    """What its SDK imports if it can, and its exporter never needs. They are hidden, so that this starts sooner."""
    may_fork: bool = False
    """Importing its connection starts no thread and reads no home, so exporters may be forked after that."""
    sdk: str | None = None
    """The distribution whose version `ranklog doctor` shows."""

    writes_files = False
    """Its `url` is a directory. For an account's run, that is the one in the daemon's own `url_variable`."""
    keeps_file_versions = False
    """Whether a plain file's earlier content is still there once the file has been logged again."""
    takes_any_url = False
    """Its `url` need not be http:// or https://."""

    owner_option: str | None = None
    """Its word for the account or team that a run belongs to, in `init(backends=...)`."""
    stays_disabled = False
    """Whether its own switch beats `mode="online"`."""

    @property
    def variables(self) -> tuple[str, ...]:
        """How the names start that belong to a job, and that a daemon which it starts must not inherit."""
        return tuple(filter(None, (self.key_variable, self.url_variable)))

    def settings(self) -> dict[str, Setting]:
        """This job's `key`, `url`, `owner`, `project` and `mode`, and defaults for the arguments of `init()`."""
        variables = {"key": self.key_variable, "url": self.url_variable}
        return {field: Setting(value, name) for field, name in variables.items() if name and (value := env.text(name))}

    def resolved(self, settings: dict[str, str]) -> dict[str, str]:
        """The last word on the settings, once the arguments of `init()` are among them."""
        return settings

    def note_opened(self) -> None:
        """This process has opened a run with it."""

    def key_for_account(self, key: str) -> str | None:
        """As much of a key as may go to a lab's daemon, which is not the user's own."""
        return key

    def renewed_key(self, stored: str, given: str) -> str:
        """The key to keep when another comes for the same run and URL."""
        return given

    def login_key(self, url: str | None) -> str | None:
        """The key that a login has saved for this server."""

    def url_in_key(self, key: str) -> str | None:
        """The server that a key itself names."""

    def check_id(self, id: Setting) -> None:
        """Raise if the run id from its own settings is none that it would take."""

    def check(self, spec: RunSpec, sources: Mapping[str, str]) -> None:
        """Raise in `init()` for what it would refuse later. `sources` names the variables behind fields."""

    def objection(self, id: str, project: str) -> tuple[str, str] | None:
        """Why it will never take a run under these names, and the option of `ranklog sync` that helps."""

    def offline_folder(self, spec: RunSpec) -> str | None:
        """Where an intercepted script expects its offline files, as they grow."""

    def changes(self, spec: RunSpec) -> list[str]:
        """How its run differs from what the job asked for."""
        return []
