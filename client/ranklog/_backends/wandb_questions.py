"""What passes between an intercepted W&B script and the backend: questions, their answers, and the run's options."""

from msgspec import Struct

BRANCH = "branch"
"""An option: `fork_from` or `resume_from`, a space, and that argument."""
SHARED = "shared"
"""An option: in W&B's shared mode, the settings that go with it, as JSON."""
FOLDER = "folder"
"""An option: where the script's SDK says that its offline run is."""


class AboutRun(Struct, tag=True):
    """Asks who the key's owner is, and perhaps what W&B has of the run."""

    resumes: bool


class Query(Struct, tag=True):
    """A GraphQL request of the SDK's, with the parts that the server is too old for."""

    text: str
    variables: str
    omit_variables: list[str] = []
    omit_fragments: list[str] = []
    omit_fields: list[str] = []
    rename_fields: dict[str, str] = {}


class RunAtWandb(Struct):
    """A run as W&B has it."""

    name: str | None
    notes: str | None
    tags: list[str]
    config: str
    summary: str
    """These two are JSON, which may hold a NaN."""
    next_step: int


class Known(Struct):
    """The answer to `AboutRun`."""

    entity: str | None
    saves_code: bool
    """The account's default for `save_code`."""
    run: RunAtWandb | None = None
    asked: float = 0.0
    """When, by the daemon's clock."""
